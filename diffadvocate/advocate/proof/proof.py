"""What a result holds of its limit."""

from dataclasses import dataclass, field

from diffadvocate.advocate.proof.certificate import Certificate
from diffadvocate.advocate.proof.ledger import proved_limit
from diffadvocate.errors import InputError
from diffadvocate.events.sample import Sample
from diffadvocate.events.stand_ins import StandIns
from diffadvocate.problem.problem import Problem


@dataclass(frozen=True, eq=False)
class Proof:
    """The true worst case on the simulated events lies between `attained` and `proved`."""

    proved: float
    """The limit: the cost of the certificate."""
    attained: float | None
    """The largest shift by an explicit w that passes every check on the same events."""
    certificate: Certificate = field(repr=False)
    knots: tuple[int, ...] = field(default=(), repr=False)
    """The number of knots of each grid on which such a w was looked for, coarsest first."""
    optima: tuple[float, ...] = field(default=(), repr=False)
    """The best shift on each."""
    problem: Problem | None = field(default=None, repr=False, metadata={"stored": False})
    """The one that it was made for. It is not saved, sent or pickled with the proof."""
    stand_ins: StandIns | None = field(default=None, repr=False)
    """The hard checks that it holds in place of the problem's statistical ones."""

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"problem": None}

    @property
    def slack(self) -> float | None:
        """The most by which the limit can lie beyond the true worst case."""
        return None if self.attained is None else abs(self.proved - self.attained)

    def verify(self, problem: Problem | None = None) -> float:
        """Return the limit, added up afresh. A proof from a file must be given its `problem`."""
        if (problem := problem or self.problem) is None:
            raise InputError("A saved proof holds no events. Pass its problem: verify(problem).")
        return verified(Sample(problem), self)


def verified(sample: Sample, proof: Proof) -> float:
    try:
        if proof.stand_ins and not proof.stand_ins.are_wide_enough(sample.observed):
            raise ValueError("the errors of the statistical checks are larger than it allows for")
        if not proof.stand_ins and sample.observed.rows.size:
            raise ValueError("it has no statistical checks")
        return proved_limit(sample.holding(proof.stand_ins), proof.certificate)
    except (IndexError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            "The proof does not fit this problem: it was made for other maps, measurements or "
            f"checks ({error})."
        ) from error
