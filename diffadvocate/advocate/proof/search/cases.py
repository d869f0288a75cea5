"""Cutting a ratio's range into pieces, on each of which a line follows a curved target closely."""

import math
from typing import NamedTuple

import numpy as np

from diffadvocate.advocate.proof.certificate import Case
from diffadvocate.advocate.proof.ledger import Line
from diffadvocate.advocate.proof.search.lemmas import LemmaSearch
from diffadvocate.advocate.proof.search.multipliers import Guess

MOST_CUTS = 5


class Option(NamedTuple):
    """One line on one piece, with the surrogate's optimum."""

    hope: float
    number: int
    line: Line
    guess: Guess


class Piece(NamedTuple):
    ends: np.ndarray
    options: list[Option]
    """The most hopeful first."""

    @property
    def hope(self) -> float:
        return self.options[0].hope if self.options else math.inf


def least_pivot(line: Line) -> float:
    return -math.inf if line.is_over else 0.0


def cut_up(search: LemmaSearch, sign: int, ratio: int | None, reach: np.ndarray) -> list[Piece]:
    """In rising order. Cuts lie within `reach`, so that the checks can pass on every piece."""
    statement, sample = search.ledger.statement, search.ledger.view.sample

    def piece(low: float, high: float) -> Piece:
        options: list[Option] = []
        lines = search.ledger.target_lines(sign, ratio, np.array([low, high]))
        for number, line in enumerate(lines):
            is_positive = line.claim.ratio.numerator @ statement.nominal > 0
            if np.isfinite(line.claim.ratio).all() and (line.is_under or not is_positive):
                guess = search.guess(line.claim, least_pivot(line))
                options.append(Option(line.implied(guess.pivot), number, line, guess))
        return Piece(np.array([low, high]), sorted(options, key=lambda each: each.hope))

    pieces = [piece(-math.inf, math.inf)]
    while ratio is not None and len(pieces) <= MOST_CUTS * search.effort**0.25:
        worst = max(pieces, key=lambda each: each.hope)
        low, high = worst.ends.clip(*reach)
        if not np.isfinite([low, high]).all():
            break
        cut = (low + high) / 2
        if math.isfinite(worst.hope):
            values = search.surrogate().at(worst.options[0].guess.x).values
            shift = search.ledger.shift(sign, worst.hope)
            true = sample.read_shifts("all", values[: len(sample.sum_channels)]).shifts[0]
            if search.is_negligible(sign * (shift - true), abs(shift)):
                break
            with np.errstate(divide="ignore", invalid="ignore"):
                at_optimum = np.divide(*(form @ values for form in statement.ratios[ratio]))
            cut = np.clip(at_optimum, 0.8 * low + 0.2 * high, 0.2 * low + 0.8 * high)
        if not low < cut < high:
            break
        halves = [piece(worst.ends[0], cut), piece(cut, worst.ends[1])]
        # In a product the surrogate is itself off, so only its gain tells what a cut is worth.
        if search.ledger.view.products and math.isfinite(worst.hope):
            gain = worst.hope - max(each.hope for each in halves)
            if search.is_negligible(gain, abs(search.ledger.shift(sign, worst.hope))):
                break
        pieces = [each for each in pieces if each is not worst] + halves
    return sorted(pieces, key=lambda each: each.ends[0])


def settled_cases(search: LemmaSearch, pieces: list[Piece]) -> tuple[float, tuple[Case, ...]]:
    """The bound over all pieces. One that a rough lemma keeps under the worst gets no better."""
    cases: dict[int, Case] = {}
    worst = -math.inf
    for index in sorted(range(len(pieces)), key=lambda index: -pieces[index].hope):
        bound, case = math.inf, Case(0, None)
        # A rough lemma wastes more than the first did, so it needs a piece with room for that.
        lead = max(each.hope for each in pieces) - pieces[index].hope
        has_room = cases and lead > (worst - lead - pieces[index].hope) / 2
        for each in (search.aside, search) if has_room else (search,):
            if bound > worst:
                found = _first_finite(each, pieces[index])
                bound, case = min((bound, case), found, key=lambda pair: pair[0])
        cases[index], worst = case, max(worst, bound)
        if worst == math.inf:
            return worst, ()
    return worst, tuple(cases[index] for index in range(len(pieces)))


def _first_finite(search: LemmaSearch, piece: Piece) -> tuple[float, Case]:
    for _, number, line, guess in piece.options:
        bound, lemma = search.bounded(line.claim, guess, least_pivot(line))
        if (bound := line.implied(bound, lemma)) < math.inf:
            return bound, Case(number, lemma)
    return math.inf, Case(0, None)
