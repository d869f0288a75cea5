"""Primal–dual steps (Pock and Chambolle) for w, the flows on its arcs, and the multipliers."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from diffadvocate.advocate.proof.search.arcs import Arcs, outflows
from diffadvocate.advocate.proof.search.primal_dual import OVER_RELAXATION

STEPS = 30
# The share of each node's step that the rows may use; the arcs have the rest.
FOR_THE_ROWS = 0.2
# No node counts as lighter than this share of the mean, and no arc as shorter than this of theirs.
LEAST_MASS, LEAST_LENGTH = 0.05, 0.1


class Forms(NamedTuple):
    """A target's numerator and denominator, and rows that must not exceed 0, as functions of w."""

    slopes: scipy.sparse.csr_array
    constants: np.ndarray

    def at(self, w: np.ndarray) -> np.ndarray:
        return self.slopes @ w + self.constants


class State(NamedTuple):
    w: np.ndarray
    """At the nodes of one map after another."""
    graphs: list[Arcs]
    pivot: float
    multipliers: np.ndarray

    @property
    def prices(self) -> np.ndarray:
        """Of the forms, in the Lagrangian."""
        return np.r_[1, -self.pivot, -self.multipliers]


def stepped(state: State, forms: Forms, ends: np.ndarray, pace: float) -> State:
    """After one round, with the pivot and the arcs held fixed.

    Args:
        ends: the (2, nodes) range of w.
        pace: a flow's step, as a share of its nodes' mass.
    """
    own = [each.flow for each in state.graphs]
    gather = outflows(own)
    across, sizes, rows = gather.T, abs(gather), forms.slopes[2:]
    lengths = np.concatenate([f.tree.lengths(f.heads, f.tails) for f in own])
    masses = abs(state.prices @ forms.slopes)
    masses += LEAST_MASS * (masses.mean() or 1)
    conductances = pace / 2 * (masses @ sizes) / (lengths + LEAST_LENGTH * np.median(lengths))
    softness = (1 - FOR_THE_ROWS) / 2 / (sizes @ conductances).clip(min=pace * masses)
    # The most that a step can move each row, by Gershgorin's theorem.
    overlaps = abs(rows.multiply(softness) @ rows.T)
    norms = np.sqrt(overlaps.diagonal()).clip(min=1e-100)
    gains = FOR_THE_ROWS / (norms * (overlaps @ (1 / norms))).clip(min=1e-100)

    w, flows, multipliers = state.w, np.concatenate([f.flows for f in own]), state.multipliers
    target, by_rows = state.prices[:2] @ forms.slopes[:2], rows.T
    most = conductances * lengths
    least = -most
    for step in range(STEPS):
        moved = (w + softness * (target - by_rows @ multipliers - gather @ flows)).clip(*ends)
        ahead = 2 * moved - w
        pushed = conductances * (across @ ahead)
        # An arc's flow changes by its push, less the friction of its length.
        pushed -= np.maximum(np.minimum(flows + pushed, most), least)
        raised = (multipliers + gains * (rows @ ahead + forms.constants[2:])).clip(min=0)
        # A plain last step leaves w in its range, and the multipliers at 0 or above.
        share = OVER_RELAXATION if step < STEPS - 1 else 1.0
        w, multipliers = w + share * (moved - w), multipliers + share * (raised - multipliers)
        pushed *= share
        flows += pushed
    flows[abs(flows) < 1e-9 * most] = 0
    parts = np.split(flows, np.cumsum([len(f.flows) for f in own])[:-1])
    graphs = [each.carrying(part) for each, part in zip(state.graphs, parts, strict=True)]
    return State(w, graphs, state.pivot, multipliers.clip(min=0))
