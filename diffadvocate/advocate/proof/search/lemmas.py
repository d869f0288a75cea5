"""From a claim to a lemma that bounds it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from diffadvocate.advocate.proof.certificate import Lemma
from diffadvocate.advocate.proof.flows import GridFlow
from diffadvocate.advocate.proof.ledger import Claim, Ledger
from diffadvocate.advocate.proof.search.multipliers import Guess, guess_for
from diffadvocate.advocate.proof.search.supports import find_support, remainders
from diffadvocate.advocate.proof.search.surrogate import Surrogate
from diffadvocate.advocate.proof.support import Expansion
from diffadvocate.advocate.proof.view import Pattern

# Lemmas that only serve others get this share of the effort.
SIDE_EFFORT = 1 / 32
# Further work is worth it for this share of a shift, at an effort of 1.
WORTHWHILE, WORTHWHILE_IN_A_PRODUCT = 0.005, 0.03
# Flows waste about this share of a shift. In a product, allowing for it spares a second attempt.
USUAL_WASTE = 0.04
# Further attempts at a ratio, and by how much each allows for the last one's excess in a product.
RETRIES, OVERSHOOT = 2, 2.0
# A denominator gets a lemma if that could raise its floor by this factor.
FLOOR_GAIN = 1.1
# Flows between single events are tried after those on a grid if these leave open this share of the
# shift: in two features, and in more.
OPEN_IN_A_PLANE, OPEN_IN_SPACE = 0.2, 0.1
# With more points than these, at an effort of 1, they take far longer and gain little.
POINTS_IN_A_PLANE, POINTS_IN_SPACE = 150_000, 700_000


class Bounded(NamedTuple):
    bound: float
    lemma: Lemma | None
    """None where the ranges alone do as well."""


@dataclass(frozen=True)
class LemmaSearch:
    ledger: Ledger
    surrogate: Callable[[], Surrogate]
    """It is made only if it is needed."""
    effort: float

    @property
    def aside(self) -> "LemmaSearch":
        return replace(self, effort=SIDE_EFFORT * self.effort)

    def guess(
        self,
        claim: Claim,
        least_pivot: float = -math.inf,
        start: np.ndarray | None = None,
        waste: Mapping[Pattern, float] | None = None,
    ) -> Guess:
        solved = partial(guess_for, claim, self.surrogate(), start, waste, least_pivot)
        found = Guess(*self.ledger.view.sample.reducer.once("finding multipliers", solved))
        # It only sets scales, and at the optimum of a poor line it can be zero.
        return found if found.denominator > 0 else found._replace(denominator=1.0)

    def bounded(self, claim: Claim, guess: Guess, least_pivot: float = -math.inf) -> Bounded:
        """The best of a few attempts, which start from the guess."""
        ledger, is_ratio = self.ledger, claim.ratio.denominator[:-1].any()
        fitted = ledger.view.sample.fitted_sums
        centre = np.r_[fitted, ledger.statement.nominal[len(fitted) :]]
        above, below = (form @ centre for form in claim.ratio)
        nominal = above / below if below > 0 else 0.0
        waste: dict[Pattern, float] = {}
        if ledger.view.products and is_ratio and math.isfinite(guess.pivot):
            waste = remainders(self._expansion(claim, guess), self.aside.effort)
            waste[()] = USUAL_WASTE * abs(guess.pivot - nominal) * guess.denominator
            if all(map(math.isfinite, waste.values())):
                guess = self.guess(claim, least_pivot, guess.x, waste)
        if not (math.isfinite(guess.pivot) and np.isfinite(guess.multipliers).all()):
            return Bounded(ledger.bound(claim, None), None)
        shift = abs(guess.pivot - nominal)
        best, excess = self._attempt(claim, guess, shift, False)
        assert best.lemma is not None
        in_pairs = self._is_worth_pairs(best.lemma, (best.bound - guess.pivot) / (shift or 1))
        if in_pairs:
            other = self._attempt(claim, guess, shift, True)
            if in_pairs := other[0].bound < best.bound:
                best, excess = other
        # What the flows waste is divided by the least denominator. In the pivot it costs less.
        # With products it peaks at other levels than the optimum's, so the pivot must overshoot.
        overshoot = OVERSHOOT if ledger.view.products else 1.0
        for _ in range(RETRIES if is_ratio and math.isfinite(excess) else 0):
            loss = best.bound - guess.pivot - excess / guess.denominator
            if excess <= 0 or self.is_negligible(loss, shift):
                break
            waste[()] = waste.get((), 0) + overshoot * excess
            guess = self.guess(claim, least_pivot, None, waste)
            if not math.isfinite(guess.pivot):
                break
            again, left = self._attempt(claim, guess, shift, in_pairs)
            best = min(best, again, key=lambda each: each.bound)
            if not left < excess:
                break
            excess = left
        # The ranges alone cost a pass, and seldom do better.
        is_cheap = all(map(ledger.view.sample.is_small, ledger.view.patterns))
        if is_cheap or not best.bound - guess.pivot < 0.1 * shift or ledger.view.products:
            best = min(best, Bounded(ledger.bound(claim, None), None), key=lambda each: each.bound)
        return best

    def _attempt(
        self, claim: Claim, guess: Guess, shift: float, in_pairs: bool
    ) -> tuple[Bounded, float]:
        """Also the excess of the Lagrangian."""
        expansion = self._expansion(claim, guess)
        stake = shift * guess.denominator
        support, excess = find_support(expansion, guess.drains, self.effort, in_pairs, stake)
        lemma = Lemma(float(guess.pivot), guess.multipliers, support)
        bound = self.ledger.beyond(claim, lemma.pivot, excess, 0.0)
        hoped = guess.pivot + excess / guess.denominator
        if 0 < excess < math.inf and not self.is_negligible(bound - hoped, shift):
            below = claim.floor()
            least = self.guess(below)
            known = self.ledger.form_range(claim.ratio.denominator)[0]
            # With products, a floor at the lowest levels gains nothing on the ranges.
            is_lowest = np.any(least.levels < 1.02 * self.ledger.box[:, 0])
            if -least.pivot > FLOOR_GAIN * known and not is_lowest:
                lowest, floor = self.aside.bounded(below, least)
                lemma = replace(lemma, floor=floor)
                bound = self.ledger.beyond(claim, lemma.pivot, excess, -lowest if floor else 0.0)
        return Bounded(bound, lemma), excess

    def _is_worth_pairs(self, lemma: Lemma, open_share: float) -> bool:
        flows = lemma.support.flows.items()
        grids = {n: len(f.knots) for n, f in flows if isinstance(f, GridFlow) and len(f.knots) > 1}
        if not grids:
            return False
        is_plane = max(grids.values()) == 2
        least = OPEN_IN_A_PLANE if is_plane else OPEN_IN_SPACE
        most = (POINTS_IN_A_PLANE if is_plane else POINTS_IN_SPACE) * self.effort
        points = max(map(self.ledger.view.point_count, grids))
        return open_share * self.effort**0.5 > least and points <= most

    def is_negligible(self, loss: float, shift: float) -> bool:
        share = WORTHWHILE_IN_A_PRODUCT if self.ledger.view.products else WORTHWHILE
        return loss <= share * shift / self.effort**0.5 + 1e-12

    def _expansion(self, claim: Claim, guess: Guess) -> Expansion:
        ledger, form = self.ledger, claim.lagrangian(guess.pivot, guess.multipliers)
        return Expansion(ledger.view, ledger.anchors, ledger.box, form, guess.levels)
