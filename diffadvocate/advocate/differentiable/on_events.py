"""The saddle point with a node for each event, from the one on a grid.

In several features a grid misses how w can follow the noise of single events. Its multipliers are
then not those that make the limit least, and the envelope theorem does not hold for them. So they
take primal–dual steps along with w and the flow, on arcs between the events themselves.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from diffadvocate.advocate.differentiable.arc_steps import Forms, State, stepped
from diffadvocate.advocate.differentiable.arcs import Arcs, joined, outflows
from diffadvocate.advocate.proof.certificate import Support
from diffadvocate.advocate.proof.flows import TreeFlow
from diffadvocate.advocate.proof.ledger import Ledger
from diffadvocate.advocate.proof.search.anchors import has_few_points
from diffadvocate.advocate.proof.search.node_maps import Nodes
from diffadvocate.advocate.proof.search.pair_flow import pair_flow
from diffadvocate.advocate.proof.search.trees import grow_tree
from diffadvocate.advocate.proof.view import View
from diffadvocate.advocate.sequential_lp import SMALLEST_DENOMINATOR, Maximum
from diffadvocate.events.sums import sum_slopes, sums_at_zero
from diffadvocate.problem.weighting import Shape, Shapes

# With more nodes the steps take too long, and with more sums × nodes too much memory.
MOST_NODES, MOST_SHARES = 150_000, 1e8
# Each round's pace.
PACES = np.geomspace(0.15, 0.015, 24)
# A ratio's pivot lies this share above its value, so that the proof has no excess. If it has, the
# margin is raised and the last rounds are repeated, so many of them and so often.
MARGIN, REPEATED, RETRIES = 0.004, 6, 3
MENDING_EFFORT = 1 / 16


class OnEvents(NamedTuple):
    """For a target that has been turned to point upwards."""

    limit: float
    denominator: float
    multipliers: np.ndarray
    """As those of a `Saddle`."""
    shapes: Shapes
    flows: dict[str, TreeFlow]
    nets: dict[str, np.ndarray]
    """Each node's weight in the Lagrangian."""


def is_refinable(view: View) -> bool:
    """A grid in one feature misses nothing, and few events have had their own nodes already."""
    sample, spaces = view.sample, view.spaces
    nodes = sum(view.point_count(name) * 2 ** len(s.gridded) for name, s in spaces.items())
    return (
        sample.is_fractional
        and any(len(s.axes) > max(len(s.gridded), 1) for s in spaces.values())
        and not has_few_points(view, 1)
        and all(map(sample.is_small, view.channels))
        and nodes <= min(MOST_NODES, MOST_SHARES / len(sample.sum_channels))
    )


def on_events(view: View, sign: int, start: Shapes, maximum: Maximum) -> OnEvents | None:
    """None if the target's denominator vanishes on the way. `start` is the maximum's w."""
    sample, ledger, none = view.sample, Ledger(view, {}), np.empty(0)
    claim = ledger.target_lines(sign, None, none)[0].claim
    bases = {name: _nodes(view, name) for name in view.spaces}
    cuts = np.cumsum([each.size for each in bases.values()])[:-1]
    ends = np.hstack([np.tile([[b.space.low], [b.space.high]], b.size) for b in bases.values()])
    by_sums = scipy.sparse.vstack([np.array(claim.ratio), claim.rows], "csr")
    shares = map(scipy.sparse.csr_array, sum_slopes(sample, "all", None, bases).values())
    forms = Forms(
        by_sums[:, :-1] @ scipy.sparse.hstack(list(shares), "csr"),
        by_sums @ np.r_[sums_at_zero(sample, "all"), 1],
    )
    order, denominators = _claim_order(sample.rows[1:]), maximum.point.reading.denominator
    prices = maximum.multipliers / denominators[sample.check_rows].clip(min=SMALLEST_DENOMINATOR)
    state = State(
        np.concatenate([start[name](each.points()) for name, each in bases.items()]),
        [Arcs.around(each.tree) for each in bases.values()],
        sign * maximum.reach,
        denominators[0] * prices.ravel()[order],
    )
    state = state._replace(graphs=_mended(state, forms, bases))
    rng, paces, extra = np.random.default_rng(0), PACES, 0.0
    for _ in range(1 + RETRIES):
        for pace in paces:
            above, below = forms.at(state.w)[:2]
            if not below > SMALLEST_DENOMINATOR:
                return None
            pairs = zip(state.graphs, np.split(state.w, cuts), strict=True)
            graphs = [each.renewed(w, rng) for each, w in pairs]
            pivot = (above + MARGIN * abs(above) + extra) / below
            state = stepped(state._replace(graphs=graphs, pivot=pivot), forms, ends, pace)
        flows = {n: each.flow for n, each in zip(bases, _mended(state, forms, bases), strict=True)}
        form = claim.lagrangian(state.pivot, state.multipliers)
        excess = ledger.support(form, Support(flows, none, none, ()))
        if excess <= 0 or not claim.ratio.denominator[:-1].any():
            break
        paces, extra = PACES[-REPEATED:], extra + 2 * excess
    limit = sign * ledger.shift(sign, ledger.beyond(claim, state.pivot, excess, 0.0))
    multipliers = state.multipliers[np.argsort(order)].reshape(prices.shape) / below
    nets = dict(zip(bases, np.split(state.prices @ forms.slopes, cuts), strict=True))
    values = zip(bases.items(), np.split(state.w, cuts), strict=True)
    shapes = {name: Shape(terms=((basis, w),)) for (name, basis), w in values}
    return OnEvents(limit, below, multipliers, shapes, flows, nets)


def _nodes(view: View, name: str) -> Nodes:
    space = view.spaces[name]
    uses = (
        use for chunk in view.sample.chunks("all", view.channels) for use in view.features(chunk)
    )
    points = np.hstack([p for own, x in uses if own == name for p, _ in space.spread(x)])
    return Nodes(space, grow_tree(points, np.ones(points.shape[1]), space.span, points.shape[1]))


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
