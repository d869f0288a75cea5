"""From a certificate and the events to the limit."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from diffadvocate._util.arrays import gathered, namespace
from diffadvocate.advocate.proof.certificate import Certificate, Lemma, Support
from diffadvocate.advocate.proof.envelope import envelope
from diffadvocate.advocate.proof.remainder import Anchors
from diffadvocate.advocate.proof.space import product_range
from diffadvocate.advocate.proof.statement import (
    Ratio,
    Statement,
    held_channels,
    is_bounded_by_lines,
)
from diffadvocate.advocate.proof.support import Expansion
from diffadvocate.advocate.proof.view import View
from diffadvocate.events.chunk import Chunk
from diffadvocate.events.reducer import Entry
from diffadvocate.events.sample import Sample


class Claim(NamedTuple):
    """Something to bound from above: `ratio`, wherever all `rows` are zero or less."""

    ratio: Ratio
    rows: scipy.sparse.csr_array

    def lagrangian(self, pivot: float, multipliers: np.ndarray) -> np.ndarray:
        """A form that is at least N − pivot·D wherever the rows hold."""
        above, below = self.ratio
        return above - pivot * below - np.maximum(multipliers, 0) @ self.rows

    def floor(self) -> "Claim":
        one = np.eye(1, len(self.ratio.numerator), len(self.ratio.numerator) - 1)[0]
        return Claim(Ratio(-self.ratio.denominator, one), self.rows)


class Line(NamedTuple):
    """The target, times its direction's sign, with a line for its denominator."""

    claim: Claim
    is_under: bool
    is_over: bool

    def implied(self, bound: float, lemma: Lemma | None = None) -> float:
        """A line under the denominator bounds only a positive value; one over it, a negative."""
        if self.is_under and self.is_over:
            return bound
        if self.is_over:
            return bound if bound <= 0 else math.inf
        return max(bound, 0.0) if lemma is None or lemma.pivot >= 0 else math.inf


class Ledger:
    """What has been proved so far: the ranges of the statement's ratios."""

    def __init__(self, view: View, anchors: Mapping[str, Anchors]) -> None:
        self.view, self.anchors = view, anchors
        self.statement = Statement(view.sample, len(view.factors))
        self.ranges = np.array([self.ratio_range(r) for r in self.statement.ratios]).reshape(-1, 2)
        for number, name in enumerate(view.factors):
            self.ranges[number] = self._envelopes[name] @ anchors[name].shares

    @property
    def box(self) -> np.ndarray:
        return self.ranges[: len(self.view.factors)]

    def may_turn_negative(self) -> list[int]:
        """Among the statement's `positives`. Negative weights can take a yield below zero."""
        ratios = self.statement.positives
        return [n for n in ratios if not self.ranges[n, 0] >= -1e-12 * abs(self.ranges[n, 1])]

    def narrowing(self, ratio: int, sign: int) -> Claim:
        above, below = self.statement.ratios[ratio]
        return self.claim(Ratio(sign * above, below))

    def claim(self, ratio: Ratio) -> Claim:
        return Claim(ratio, self._rows(self.ranges))

    def narrow(self, ratio: int, sign: int, bound: float) -> None:
        end = int(sign > 0)
        self.ranges[ratio, end] = sign * min(sign * self.ranges[ratio, end], bound)

    def target_lines(self, sign: int, ratio: int | None, piece: np.ndarray) -> list[Line]:
        """Where that ratio lies within the piece."""
        ranges = self.ranges.copy()
        if ratio is not None:
            ranges[ratio] = piece.clip(*ranges[ratio])
        (numerator, under, over), _ = self.statement.lines(0, ranges)
        rows = self._rows(ranges)
        is_exact = 0 not in self.statement.ratios_of
        kinds = [(each, True, is_exact) for each in under]
        kinds += [(each, False, True) for each in over if not is_exact]
        return [Line(Claim(Ratio(sign * numerator[0], d[0]), rows), *kind) for d, *kind in kinds]

    def shift(self, sign: int, bound: float) -> float:
        """The target's, from a bound on its lines."""
        return float(sign * bound - self.statement.lines(0, self.ranges)[1][0])

    def bound(self, claim: Claim, lemma: Lemma | None) -> float:
        if not np.isfinite(claim.ratio).all():
            return math.inf
        if lemma is None:
            return self.ratio_range(claim.ratio)[1]
        excess = self.support(claim.lagrangian(lemma.pivot, lemma.multipliers), lemma.support)
        floor = -self.bound(claim.floor(), lemma.floor) if lemma.floor else 0.0
        return self.beyond(claim, lemma.pivot, excess, floor)

    def beyond(self, claim: Claim, pivot: float, excess: float, floor: float) -> float:
        """The bound on N/D, given that N − pivot·D ≤ excess and that D ≥ floor."""
        low, high = self.form_range(claim.ratio.denominator)
        divisor = high if excess <= 0 else max(low, floor)
        return pivot + excess / divisor if divisor > 0 else math.inf

    def support(self, form: np.ndarray, support: Support) -> float:
        if not (np.all(self.box > 0) and np.all(support.levels > 0)):
            return math.inf
        expansion = self.expansion(form, support.levels)
        return expansion.bound(support, expansion.tally(support.flows, support.drains))

    def expansion(self, form: np.ndarray, levels: np.ndarray) -> Expansion:
        reaches, spreads = {}, {}
        for name, (lowest, highest) in zip(self.view.factors, self.box, strict=True):
            low, high = self._envelopes[name]
            by_slopes = self.anchors[name].reach(self.view.spaces[name].span)
            reaches[name] = np.minimum(by_slopes, np.maximum(high - lowest, highest - low)).clip(0)
            spreads[name] = self._spread(name, form, (lowest, highest))
        return Expansion(self.view, self.anchors, self.box, form, levels, reaches, spreads)

    def _spread(self, name: str, form: np.ndarray, levels: tuple[float, float]) -> float:
        """The largest |Σ c·(w − level)| of the events that meet this map alone, by their sums."""
        view, sample = self.view, self.view.sample
        is_own = view.sums_of((name,))
        own, others = (np.where(each, form[: len(each)], 0) for each in (is_own, ~is_own))
        if any((name,) in sample.patterns[channel] for channel in view.felt_channels(others)):
            return math.inf
        ends = self.form_range(np.r_[own, np.zeros(len(form) - len(own))])
        return abs(
            np.subtract.outer(ends, np.multiply(levels, own @ sample.unit_sums["all"]))
        ).max()

    @cached_property
    def pinned(self) -> np.ndarray:
        return self.statement.pinned()

    @cached_property
    def _envelopes(self) -> dict[str, np.ndarray]:
        return {n: envelope(self.view, n, self.anchors[n], self.pinned) for n in self.view.factors}

    def form_range(self, form: np.ndarray) -> tuple[float, float]:
        """From the maps' ranges, and the checks on single sums."""
        if not form[:-1].any():
            return form[-1], form[-1]
        ends = form * self._extremes
        return float(ends.min(axis=0).sum()), float(ends.max(axis=0).sum())

    def ratio_range(self, ratio: Ratio) -> tuple[float, float]:
        above, below = map(self.form_range, ratio)
        if not below[0] > 0:
            return -math.inf, math.inf
        corners = np.divide.outer(above, below)
        return float(corners.min()), float(corners.max())

    def _rows(self, ranges: np.ndarray) -> scipy.sparse.csr_array:
        """The checks' rows, then those for the ranges of the levels and of the target's ratios."""
        statement = self.statement
        known = [*range(len(self.box)), *np.ravel(statement.ratios_of.get(0, []))]
        blocks = [statement.within(ratio, ranges[ratio]) for ratio in known]
        return scipy.sparse.vstack([statement.rows(ranges), *blocks], format="csr")

    @cached_property
    def _extremes(self) -> np.ndarray:
        """The (2, form) lowest and highest of what a form multiplies."""
        view, sample = self.view, self.view.sample
        ranges = {p: product_range([view.spaces[n] for n in p]) for p in view.patterns}
        near = {name: (self.anchors[name].tree, ends) for name, ends in self._envelopes.items()}
        sizes = dict.fromkeys(("low", "high"), len(sample.sum_channels))
        is_pinned = np.isfinite(self.pinned).any()
        sums = view.tally(sizes, _extreme_entries, view, ranges, near if is_pinned else {})
        levels = [(view.spaces[name].low, view.spaces[name].high) for name in view.factors]
        extremes = np.stack(list(sums.values())) / sample.total_weights["all"]
        extremes = self.pinned.clip(*extremes)
        return np.concatenate([extremes, np.transpose([*levels, (1, 1)])], axis=1)


def _extreme_entries(
    chunk: Chunk, view: View, ranges: Mapping[Any, Any], envelopes: Mapping[str, Any]
) -> Iterator[Entry]:
    terms, xp = chunk.amounts * chunk.weights[:, None], namespace(chunk.weights)
    w = ranges[pattern := view.pattern(chunk)]
    if len(pattern) > 1 and envelopes:
        w = xp.ones((2, len(terms), 1))
        for name, features in view.features(chunk):
            space, (tree, (low, high)) = view.spaces[name], envelopes[name]
            nodes, distances = tree.rounded(space.place(features), space.span)
            own = xp.stack([gathered(low, nodes) - distances, gathered(high, nodes) + distances])
            w *= own.clip(space.low, space.high)[..., None]
    ends = [(end * terms).ravel() for end in w]
    yield "low", chunk.positions.ravel(), xp.minimum(*ends)
    yield "high", chunk.positions.ravel(), xp.maximum(*ends)


def pieces(cuts: np.ndarray) -> np.ndarray:
    """(pieces, 2), covering all numbers."""
    edges = np.r_[-np.inf, np.sort(cuts), np.inf]
    return np.stack([edges[:-1], edges[1:]], axis=1)


def proved_limit(sample: Sample, certificate: Certificate) -> float:
    """The shift of the target that no allowed mismodelling exceeds on the sample's events."""
    if not is_bounded_by_lines(sample, 0):
        raise ValueError("the target cannot be bounded")
    ledger = Ledger(View(sample, held_channels(sample), certificate.joint), certificate.anchors)
    for step in certificate.steps:
        sign = 1 if step.sign > 0 else -1
        ledger.narrow(
            step.ratio, sign, ledger.bound(ledger.narrowing(step.ratio, sign), step.lemma)
        )
    if ledger.may_turn_negative():
        return certificate.sign * math.inf
    bounds = []
    for piece, case in zip(pieces(certificate.cuts), certificate.cases, strict=True):
        line = ledger.target_lines(certificate.sign, certificate.ratio, piece)[case.line]
        bounds.append(line.implied(ledger.bound(line.claim, case.lemma), case.lemma))
    return ledger.shift(certificate.sign, float(np.max(bounds)))
