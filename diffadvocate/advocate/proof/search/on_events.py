"""The saddle point with a node for each event, from the one on a grid.

In several features a grid misses how w can follow the noise of single events. Its multipliers are
then not those that make the limit least, which a tight proof and its gradient both need. So they
take primal–dual steps along with w and the flow, on arcs between the events themselves.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from diffadvocate.advocate.proof.certificate import Lemma, Support
from diffadvocate.advocate.proof.ledger import Ledger
from diffadvocate.advocate.proof.search.anchors import has_few_points
from diffadvocate.advocate.proof.search.arc_steps import Forms, State, stepped
from diffadvocate.advocate.proof.search.arcs import Arcs, joined, outflows
from diffadvocate.advocate.proof.search.node_maps import Nodes
from diffadvocate.advocate.proof.search.pair_flow import pair_flow
from diffadvocate.advocate.proof.search.trees import grow_tree
from diffadvocate.advocate.proof.tree import Tree
from diffadvocate.advocate.proof.view import View
from diffadvocate.advocate.sequential_lp import SMALLEST_DENOMINATOR, Maximum
from diffadvocate.events.sums import sum_slopes, sums_at_zero
from diffadvocate.problem.weighting import Shape, Shapes

# With more nodes, at an effort of 1, the steps take long and gain only a percent or two. With more
# sums × nodes they take too much memory.
MOST_NODES, MOST_SHARES = 50_000, 1e8
# That of a scan, whose figures are set beside a result's and must not lack this gain.
LEAST_EFFORT = 1 / 4
# Each round's pace.
PACES = np.geomspace(0.15, 0.015, 24)
# A ratio's pivot lies this share above its value, so that the proof has no excess. If it has, the
# margin is raised and the last rounds are repeated, so many of them and so often.
MARGIN, REPEATED, RETRIES = 0.004, 6, 3
MENDING_EFFORT = 1 / 16


class OnEvents(NamedTuple):
    """For a target that has been turned to point upwards."""

    lemma: Lemma
    denominator: float
    multipliers: np.ndarray
    """As those of a `Saddle`."""
    shapes: Shapes
    nets: dict[str, np.ndarray]
    """Each node's weight in the Lagrangian."""


def is_refinable(view: View, effort: float) -> bool:
    """A grid in one feature misses nothing, and few events have had their own nodes already."""
    sample, spaces = view.sample, view.spaces
    nodes = sum(view.point_count(name) * 2 ** len(s.gridded) for name, s in spaces.items())
    return (
        effort >= LEAST_EFFORT
        and sample.is_fractional
        and any(len(s.axes) > max(len(s.gridded), 1) for s in spaces.values())
        and not has_few_points(view, effort)
        and all(map(sample.is_small, view.channels))
        and nodes <= min(MOST_NODES * effort, MOST_SHARES / len(sample.sum_channels))
    )


def on_events(view: View, sign: int, start: Shapes, maximum: Maximum) -> OnEvents | None:
    """None if the target's denominator vanishes on the way. `start` is the maximum's w."""
    sample, ledger, none = view.sample, Ledger(view, {}), np.empty(0)
    claim, once = ledger.target_lines(sign, None, none)[0].claim, sample.reducer.once
    bases = {name: _nodes(view, name) for name in view.spaces}
    cuts = np.cumsum([each.size for each in bases.values()])[:-1]
    ends = np.hstack([np.tile([[b.space.low], [b.space.high]], b.size) for b in bases.values()])
    by_sums = scipy.sparse.vstack([np.array(claim.ratio), claim.rows], "csr")
    shares = map(scipy.sparse.csr_array, sum_slopes(sample, "all", None, bases).values())
    forms = Forms(
        by_sums[:, :-1] @ scipy.sparse.hstack(list(shares), "csr"),
        by_sums @ np.r_[sums_at_zero(sample, "all"), 1],
    )
    order = _claim_order(sample.rows[1 : 1 + len(sample.problem.checks)])
    denominators, rng = maximum.point.reading.denominator, np.random.default_rng(0)
    prices = maximum.multipliers / denominators[sample.check_rows].clip(min=SMALLEST_DENOMINATOR)

    def first() -> State:
        state = State(
            np.concatenate([start[name](each.points()) for name, each in bases.items()]),
            [Arcs.around(each.tree) for each in bases.values()],
            sign * maximum.reach,
            denominators[0] * prices.ravel()[order],
        )
        return state._replace(graphs=_mended(state, forms, bases))

    def advanced(state: State, paces: np.ndarray, extra: float) -> tuple[State, Lemma] | None:
        for pace in paces:
            above, below = forms.at(state.w)[:2]
            if not below > SMALLEST_DENOMINATOR:
                return None
            pairs = zip(state.graphs, np.split(state.w, cuts), strict=True)
            graphs = [each.renewed(w, rng) for each, w in pairs]
            pivot = (above + MARGIN * abs(above) + extra) / below
            state = stepped(state._replace(graphs=graphs, pivot=pivot), forms, ends, pace)
        mended = zip(bases, _mended(state, forms, bases), strict=True)
        support = Support({name: each.flow for name, each in mended}, none, none, ())
        return state, Lemma(float(state.pivot), state.multipliers, support)

    state, paces, extra = _received(*once("linking the events", first)), PACES, 0.0
    for _ in range(1 + RETRIES):
        if not (reached := once("refining the flows", partial(advanced, state, paces, extra))):
            return None
        state, lemma = _received(*reached[0]), reached[1]
        excess = ledger.support(claim.lagrangian(lemma.pivot, lemma.multipliers), lemma.support)
        excess = sample.reducer.agreed("pricing", excess)
        if excess <= 0 or not claim.ratio.denominator[:-1].any():
            break
        paces, extra = PACES[-REPEATED:], extra + 2 * excess
    below = forms.at(state.w)[1]
    multipliers = state.multipliers[np.argsort(order)].reshape(prices.shape) / below
    nets = dict(zip(bases, np.split(state.prices @ forms.slopes, cuts), strict=True))
    values = zip(bases.items(), np.split(state.w, cuts), strict=True)
    shapes = {name: Shape(terms=((basis, w),)) for (name, basis), w in values}
    return OnEvents(lemma, below, multipliers, shapes, nets)


def _received(w: np.ndarray, graphs: Sequence[Any], *others: Any) -> State:
    """Named tuples come from another process as plain ones."""
    return State(w, [Arcs(*each) for each in graphs], *others)


def _nodes(view: View, name: str) -> Nodes:
    space = view.spaces[name]
    uses = (
        use for chunk in view.sample.chunks("all", view.channels) for use in view.features(chunk)
    )

    def grown(parts: list[np.ndarray]) -> Tree:
        points = np.hstack(parts)
        return grow_tree(points, np.ones(points.shape[1]), space.span, points.shape[1])

    own = (points for used, x in uses if used == name for points, _ in space.spread(x))
    return Nodes(space, view.sample.reducer.merged("giving each event a node", own, grown))


def _claim_order(checks: Sequence[slice]) -> np.ndarray:
    """The places of a claim's rows in the flattened (2, rows of the checks)."""
    places = np.arange(2 * sum(each.stop - each.start for each in checks)).reshape(2, -1)
    blocks = (places[:, each.start - 1 : each.stop - 1].ravel() for each in checks)
    return np.concatenate([np.empty(0, int), *blocks])


def _mended(state: State, forms: Forms, bases: Mapping[str, Nodes]) -> list[Arcs]:
    """The graphs, with further arcs that carry off what their flows leave over."""
    left, graphs = state.prices @ forms.slopes, []
    for graph, basis in zip(state.graphs, bases.values(), strict=True):
        net, left = np.split(left, [basis.size])
        net -= outflows([graph.flow]) @ graph.flow.flows
        further = pair_flow(basis.tree, net, basis.space.span, MENDING_EFFORT)
        graphs.append(graph._replace(flow=joined(graph.flow, further)))
    return graphs
