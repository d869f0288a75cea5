"""A certificate for each direction of one problem."""

import itertools
import math
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse

from diffadvocate._util.progress import announce
from diffadvocate.advocate.exact.multigrid import Multigrid
from diffadvocate.advocate.proof.certificate import Case, Certificate, Step
from diffadvocate.advocate.proof.ledger import Ledger
from diffadvocate.advocate.proof.search.anchors import find_anchors, has_few_points
from diffadvocate.advocate.proof.search.cases import cut_up, settled_cases
from diffadvocate.advocate.proof.search.lemmas import LemmaSearch
from diffadvocate.advocate.proof.search.multipliers import Guess
from diffadvocate.advocate.proof.search.on_events import OnEvents
from diffadvocate.advocate.proof.search.surrogate import OnNodes, Surrogate, on_grids
from diffadvocate.advocate.proof.statement import Ratio, held_channels
from diffadvocate.advocate.proof.view import View
from diffadvocate.advocate.sequential_lp import Maximum, violations
from diffadvocate.events.sample import Sample

# At an effort of 1, the checks' lines get proved ranges if they depend on no more ratios than this.
MOST_RATIOS = 24
# An end is worth a lemma if it can cut this share off its range.
NARROWING = 0.05
# With few events, a limit this close to the grid's optimum spares the program on single events.
# That program mostly gains about 1%, at 30 times the cost, so less effort widens the share quickly.
CLOSE = 0.01
# A level whose range is this narrow gains too little from the checks on other maps.
NARROW_LEVEL = 0.04
# Such a lemma costs as much as the target's own, so it must move the level's end by this share.
LEVEL_GAIN = 0.06


class Proved(NamedTuple):
    limit: float
    certificate: Certificate
    attained: float | None = None
    """The shift of an explicit w that passes the checks on all events, if the search met one."""
    saddle: OnEvents | None = None
    """Where steps on the single events have reached one."""


class Prover:
    """It proves at once what both directions need. They can then be proved side by side."""

    def __init__(
        self, sample: Sample, multigrid: Multigrid | None, effort: float, joint: bool
    ) -> None:
        self.sample, self.multigrid, self.effort = sample, multigrid, effort
        self.view = view = View(sample, held_channels(sample), joint)
        self._anchors = find_anchors(view, effort) if view.factors else None
        self.ledger = Ledger(view, {name: (self._anchors or {})[name] for name in view.factors})
        self.steps: list[Step] = []
        self.reach = self.ledger.ranges.copy()
        """As the ledger's ranges, but what the surrogate can reach."""
        self.is_possible = bool(np.all(self.ledger.box > 0))
        """A product is expanded about its levels, so no range in it may start at 0."""
        if self.is_possible and view.spaces:
            self._narrow_all()

    def prove(self, sign: int, maximum: Maximum | None = None) -> Proved | None:
        """`maximum` is the optimum on a grid of all the events, if that is known."""
        if not self.is_possible or self.ledger.may_turn_negative():
            return None
        if not self.view.spaces:
            return self._unmoved(sign)
        proved = None
        if maximum is not None and self.sample.is_fractional:
            proved = self._from_maximum(sign, maximum)
            near = CLOSE * abs(maximum.reach) / min(self.effort, 1) ** 2
            is_close = proved and abs(proved.limit - maximum.reach) <= near
            if is_close or not has_few_points(self.view, self.effort):
                return proved
        other = self._by_cases(sign)
        if not (proved and other):
            return proved or other
        return min(proved, other, key=lambda p: sign * p.limit)._replace(attained=other.attained)

    def highest(self, index: int, sign: int) -> float:
        """A bound on `sign` times the shift of a check that is one ratio of linear forms."""
        if not (self.is_possible and self.view.spaces):
            return math.inf
        (numerator, (denominator,), _), _ = self.ledger.statement.lines(index, np.empty(0))
        claim = self.ledger.claim(Ratio(sign * numerator[0], denominator[0]))
        search = self._search()
        return search.bounded(claim, search.guess(claim)).bound

    @property
    def swing(self) -> float:
        """How far all but one of a product's factors typically lie from their levels, together."""
        if not self.is_possible:
            return math.inf
        swings = {
            name: each.shares @ each.reach(self.view.spaces[name].span) / lowest
            for (name, each), (lowest, _) in zip(
                self.ledger.anchors.items(), self.ledger.box, strict=True
            )
        }
        return max(sum(sorted(swings[name] for name in each)[1:]) for each in self.view.products)

    @cached_property
    def _surrogate(self) -> Surrogate:
        view, multigrid = self.view, self.multigrid
        if (
            multigrid is None
            or view.joint
            or self.sample.problem.nonlinear
            or has_few_points(view, self.effort)
        ):
            return OnNodes(view, self._anchors or find_anchors(view, self.effort))
        level = multigrid.grids.middling if self.effort <= 1 else multigrid.grids.top
        return on_grids(view, multigrid, level, self.ledger.anchors)

    def _search(self) -> LemmaSearch:
        return LemmaSearch(self.ledger, cache(lambda: self._surrogate.forked()), self.effort)

    def _narrow_all(self) -> None:
        statement, search = self.ledger.statement, self._search().aside
        levels = list(range(len(self.view.factors)))
        own = list(np.unique(statement.ratios_of.get(0, [])).astype(int))
        others = [r for r in range(len(levels), statement.positives[0]) if r not in own]
        if len(others) > MOST_RATIOS * self.effort**0.5:
            others = []
        # A level's bound rests on the levels' ranges, and the target's on the curved checks' lines.
        is_shared = len(set(self.view.patterns) - {()}) > 1
        for level, sign in itertools.product(levels, (-1, 1)):
            if (rows := self._own_rows(level)) is not None:
                announce("Bounding levels", level, len(levels))
                self._narrow(search, level, sign, rows=rows)
        levels = [level for level in levels if np.ptp(self.ledger.ranges[level]) > NARROW_LEVEL]
        steps = len(self.steps)
        for _ in range(1 + is_shared):
            for level, sign in itertools.product(levels, (-1, 1)):
                announce("Bounding levels", level, len(self.view.factors))
                # Where a map has several patterns, they pay in proportion to its level's range.
                is_lone = sum(self.view.factors[level] in p for p in self.view.patterns) == 1
                self._narrow(search, level, sign, least_gain=LEVEL_GAIN * is_lone)
            if len(self.steps) == steps:
                break
        order = [*own, *others, *own * bool(others)]
        for done, ratio in enumerate(order):
            announce("Bounding ratios", done, len(order))
            for sign in (-1, 1):
                self._narrow(search, int(ratio), sign)
        for ratio in self.ledger.may_turn_negative():
            self._narrow(search, ratio, -1, is_needed=True)

    def _own_rows(self, level: int) -> scipy.sparse.csr_array | None:
        """With only those left that concern this map alone, as a table's do. They are quick."""
        rows = self.ledger.narrowing(level, 1).rows
        is_own = self.view.sums_of((self.view.factors[level],))
        sizes = abs(rows[:, : len(is_own)])
        is_kept = (sizes @ is_own > 0) & (sizes @ ~is_own == 0)
        return scipy.sparse.diags_array(1.0 * is_kept).tocsr() @ rows if is_kept.any() else None

    def _narrow(
        self,
        search: LemmaSearch,
        ratio: int,
        sign: int,
        is_needed: bool = False,
        rows: scipy.sparse.csr_array | None = None,
        least_gain: float = 0.0,
    ) -> None:
        ledger, end = self.ledger, int(sign > 0)
        claim = ledger.narrowing(ratio, sign)
        claim = claim if rows is None else claim._replace(rows=rows)
        guess, known = search.guess(claim), sign * ledger.ranges[ratio, end]
        self.reach[ratio, end] = sign * min(guess.pivot, known)
        width = np.ptp(ledger.ranges[ratio])
        gain = max(NARROWING * width, least_gain * abs(known)) if math.isfinite(width) else 0
        if is_needed or guess.pivot < known - gain:
            bound, lemma = search.bounded(claim, guess)
            if lemma is not None and bound < known:
                self.steps.append(Step(ratio, sign, lemma))
                ledger.narrow(ratio, sign, bound)

    def _unmoved(self, sign: int) -> Proved | None:
        """No map reaches the target or a check, so every range is a single value."""
        lines = self.ledger.target_lines(sign, None, np.empty(0))
        bounds = [each.implied(self.ledger.bound(each.claim, None)) for each in lines]
        return self._proved(sign, min(bounds), None, [], (Case(int(np.argmin(bounds)), None),))

    def _from_maximum(self, sign: int, maximum: Maximum) -> Proved | None:
        (line,) = self.ledger.target_lines(sign, None, np.empty(0))
        denominators = maximum.point.reading.denominator.clip(min=1e-3)
        # A maximum's multipliers are prices of shifts, and a claim's rows are their numerators.
        by_end = maximum.multipliers * denominators[0] / denominators[self.sample.check_rows]
        blocks = [by_end[:, rows.start - 1 : rows.stop - 1] for rows in self.sample.rows[1:]]
        multipliers = np.concatenate([np.empty(0), *map(np.ravel, blocks)])
        is_ratio = line.claim.ratio.denominator[:-1].any()
        pivot, nothing = sign * (maximum.pivot if is_ratio else maximum.reach), np.empty(0)
        guess = Guess(pivot, multipliers, nothing, nothing, float(denominators[0]), maximum.point.x)
        guess = Guess(*self.sample.reducer.agreed("choosing multipliers", guess))
        bound, lemma = self._search().bounded(line.claim, guess)
        return self._proved(sign, bound, None, [], (Case(0, lemma),))

    def _by_cases(self, sign: int) -> Proved | None:
        search, ratio = self._search(), None
        if (own := self.ledger.statement.ratios_of.get(0)) is not None:
            low, high = self.reach[own.ravel()].T
            with np.errstate(invalid="ignore"):
                ratio = int(own.ravel()[np.argmax((high - low) / (high + low))])
        pieces = cut_up(search, sign, ratio, np.empty(0) if ratio is None else self.reach[ratio])
        bound, cases = settled_cases(search, pieces)
        proved = self._proved(sign, bound, ratio, [each.ends[0] for each in pieces[1:]], cases)
        surrogate = search.surrogate()
        if proved and isinstance(surrogate, OnNodes) and surrogate.is_exact:
            x = max(pieces, key=lambda each: each.hope).options[0].guess.x
            return proved._replace(attained=self._attained(surrogate, x))
        return proved

    def _attained(self, surrogate: OnNodes, x: np.ndarray) -> float | None:
        """On the way from a solution to no mismodelling, the first map that passes the checks."""
        sample, x = self.sample, surrogate.within_slopes(x)
        if len(self.ledger.statement.held) <= len(sample.problem.checks):
            return None
        for share in (0, *np.geomspace(1e-6, 0.5, 20)):
            values = surrogate.at(x + share * (surrogate.unchanged - x)).values
            shifts = sample.read_shifts("all", values[: len(sample.sum_channels)]).shifts
            if not violations(sample, shifts, sample.intervals).any():
                return float(shifts[0])
        return None

    def _proved(
        self, sign: int, bound: float, ratio: int | None, cuts: list[float], cases: tuple[Case, ...]
    ) -> Proved | None:
        if not math.isfinite(bound):
            return None
        ledger, steps = self.ledger, tuple(self.steps)
        certificate = Certificate(
            sign, self.view.joint, ledger.anchors, steps, ratio, np.array(cuts, float), cases
        )
        return Proved(ledger.shift(sign, bound), certificate)
