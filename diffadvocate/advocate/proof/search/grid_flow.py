"""A cheap flow on a grid: exact on a coarse one, then refined by primal–dual steps."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import scipy.ndimage

from diffadvocate._util.arrays import Array, namespace, run_compiled
from diffadvocate._util.lapack import unbatched_on_cpu
from diffadvocate._util.progress import heed
from diffadvocate.advocate.exact.knots import ruler_of
from diffadvocate.advocate.proof.costs import outflow, padded
from diffadvocate.advocate.proof.flows import GridFlow
from diffadvocate.advocate.proof.space import Space
from diffadvocate.events.survey import MOST_CATEGORIES, Distribution
from diffadvocate.solvers.interior_point.mehrotra import Lattice, solve_on_lattice

MOST_KNOTS_ON_AN_AXIS = 2**16
# Up to this many knots × bandwidth², or along one axis, the interior-point method is quick.
EXACT_OPERATIONS, EXACT_KNOTS = 5e7, 2**14
# Its duality gap, where its flow is the last, and where it only starts finer grids.
FINAL_GAP, STARTING_GAP = 1e-9, 1e-5
# Steps on the finest grid; each coarser one takes twice as many, up to the second number.
STEPS, MOST_STEPS = 100, 400
# A flow's step, as a share of its knots' mass, falls from the first to the second.
FIRST_PACE, LAST_PACE = 0.03, 0.003
OVER_RELAXATION = 1.8

State = tuple[Array, list[Array]]
"""w at the knots, and the flows along each axis."""

_solve_lines = jnp.vectorize(
    unbatched_on_cpu(jax.lax.linalg.tridiagonal_solve), signature="(n),(n),(n),(n,1)->(n,1)"
)


def lay_out_grid(
    points: np.ndarray,
    masses: np.ndarray,
    span: float,
    sizes: Sequence[tuple[float, float]],
    is_whole: bool,
) -> GridFlow | None:
    """Knots placed so that rounding costs little; None if no grid will do.

    Args:
        sizes: rising numbers of knots, each with the cost of rounding that ends the growth there.
        is_whole: whether the points are all that the grid will meet, and not a share of them.
    """
    knots: dict[int, np.ndarray] = {}
    rulers = {}
    for axis, values in enumerate(points):
        order = np.argsort(values)
        ordered = values.take(order)
        distinct = ordered[np.diff(ordered, prepend=np.nan) != 0]
        knots[axis] = distinct
        if len(distinct) > (MOST_CATEGORIES if len(points) > 1 else EXACT_KNOTS):
            spread = Distribution(
                ordered[0], ordered[-1], None, len(order), ordered, masses.take(order)
            )
            rulers[axis] = ruler_of(spread, span)
    fixed = math.prod(len(knots[axis]) for axis in knots if axis not in rulers)
    if (
        len(rulers) > 3
        or len(points) > 6
        or fixed * 8 ** len(rulers) > max(sizes[-1][0], EXACT_KNOTS)
    ):
        return None
    counts = dict.fromkeys(rulers, 2)
    # Values make the best knots, unless further events will bring others.
    needed = {
        a: len(knots[a]) if is_whole or 2 * len(knots[a]) < len(masses) else math.inf
        for a in rulers
    }
    most = MOST_KNOTS_ON_AN_AXIS if len(points) > 1 else EXACT_KNOTS
    # Powers of two let different problems share their compiled programs.
    for size, enough in sizes:
        while 2 * fixed * math.prod(counts.values()) <= size or len(points) == 1:
            if not (axes := [a for a in rulers if counts[a] < min(most, needed[a])]):
                break
            counts[max(axes, key=lambda axis: rulers[axis].extent / counts[axis])] *= 2
        if masses.sum() * sum(rulers[axis].extent / counts[axis] / 4 for axis in rulers) <= enough:
            break
    for axis, count in counts.items():
        if count < needed[axis]:
            knots[axis] = rulers[axis].knots(count - 1)
    return GridFlow(tuple(knots.values()), ())


def with_flows(grid: GridFlow, space: Space, tally: np.ndarray) -> GridFlow:
    positive, negative = grid.masses(tally)
    net = positive - negative
    w, flows = _solved(grid.knots, net, positive + negative, space, STEPS)
    if not _is_small(grid.shape):
        flows = _balanced(grid.knots, net, w, flows, space)
    pairs = list(zip(flows, grid.gaps, strict=True))
    # Single precision halves the saved size, where what it leaves over is worth next to nothing.
    left_over = np.finfo(np.float32).eps * space.span * sum(np.abs(flow).sum() for flow in flows)
    is_harmless = left_over < 1e-4 * sum((np.abs(flow) * gap).sum() for flow, gap in pairs)
    kind = np.float32 if is_harmless and not _is_small(grid.shape) else np.float64
    return GridFlow(grid.knots, tuple(flow.astype(kind) for flow in flows))


def _is_small(shape: Sequence[int]) -> bool:
    size = math.prod(shape)
    return size <= EXACT_KNOTS and size * (size / max(shape)) ** 2 <= EXACT_OPERATIONS


def _solved(
    knots: Sequence[np.ndarray], net: np.ndarray, mass: np.ndarray, space: Space, steps: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The w that makes Σ net·w largest, and the flows that show it."""
    gaps = list(np.ix_(*map(np.diff, knots)))
    if _is_small(net.shape):
        return _exactly(gaps, net, space, FINAL_GAP if steps == STEPS else STARTING_GAP)
    widths = np.array([np.median(gap) if gap.size else np.inf for gap in gaps])
    halved = np.flatnonzero(widths <= 3 * widths.min()).tolist()
    coarse = list(knots), net, mass
    for axis in halved:
        coarse = _halved(*coarse, axis)
    w, flows = _solved(*coarse, space, min(2 * steps, MOST_STEPS))
    for axis in halved:
        w, flows = doubled(w, flows, coarse[0][axis], knots[axis], axis)
    heed()
    # Near its mean and in units of a cell, w keeps its precision however gentle the slopes are.
    centre, unit = np.average(w, weights=mass + 1e-300), widths.min()
    scale = mass.mean() or 1.0
    ends = (np.array([space.low, space.high]) - centre) / unit
    lengths = [np.where(gap < space.span, gap / unit, 0).clip(max=1e30) for gap in gaps]
    nearby = scipy.ndimage.uniform_filter(np.float32(mass / scale), 5).clip(min=0) + 0.01
    arguments = net / scale, nearby, lengths, ends, (w - centre) / unit, [f / scale for f in flows]
    with jax.enable_x64(False):
        w, flows = _primal_dual(*jax.tree.map(lambda a: a.astype(np.float32), arguments), steps)
    return centre + unit * np.asarray(w, float), [scale * np.asarray(f, float) for f in flows]


def _exactly(
    gaps: Sequence[np.ndarray], net: np.ndarray, space: Space, gap: float
) -> tuple[np.ndarray, list[np.ndarray]]:
    numbers = np.arange(net.size).reshape(net.shape)
    tails = [np.delete(numbers, -1, axis) for axis in range(net.ndim)]
    heads = [np.delete(numbers, 0, axis) for axis in range(net.ndim)]
    lengths = [np.broadcast_to(own, each.shape) for own, each in zip(gaps, tails, strict=True)]
    edges = [np.concatenate([each.ravel() for each in part]) for part in (heads, tails, lengths)]
    binds = edges[2] < space.span
    ends = (np.full(net.size, end) for end in (space.low, space.high))
    lattice = Lattice(*ends, *(each[binds] for each in edges))
    solution = solve_on_lattice(lattice, -net.ravel(), np.empty((0, net.size)), np.empty(0), gap)
    flows = np.zeros(len(binds))
    flows[binds] = -solution.flows
    by_axis = np.split(flows, np.cumsum([each.size for each in tails])[:-1])
    shaped = [flow.reshape(each.shape) for flow, each in zip(by_axis, tails, strict=True)]
    return solution.x.reshape(net.shape), shaped


def _halved(
    knots: list[np.ndarray], net: np.ndarray, mass: np.ndarray, axis: int
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """With the knots along an axis joined in pairs."""
    firsts = np.arange(0, net.shape[axis], 2)
    middles = (knots[axis][firsts] + knots[axis].take(firsts + 1, mode="clip")) / 2
    net, mass = (np.add.reduceat(each, firsts, axis) for each in (net, mass))
    return [*knots[:axis], middles, *knots[axis + 1 :]], net, mass


def doubled(w: Array, flows: Sequence[Array], coarse: Array, fine: Array, axis: int) -> State:
    """On a grid whose knots along an axis are split in two, in NumPy or in JAX."""

    def between(values: Array, places: Array) -> Array:
        below = places.astype(int)
        lower, upper = (values.take(below + n, axis, mode="clip") for n in (0, 1))
        return lower + (upper - lower) * (places - below).reshape(-1, *[1] * (w.ndim - 1 - axis))

    pairs = np.arange(len(fine)) // 2
    shares = (1 / np.bincount(pairs))[pairs].reshape(-1, *[1] * (w.ndim - 1 - axis))
    finer = [
        between(padded(flow, axis, 1, 1), np.arange(1, len(fine)) / 2)
        if along == axis
        else flow.take(pairs, axis) * shares
        for along, flow in enumerate(flows)
    ]
    return between(w, namespace(w).interp(fine, coarse, np.arange(len(coarse)))), finer


@jax.jit
def _primal_dual(
    net: Array,
    mass: Array,
    lengths: Sequence[Array],
    ends: Array,
    w: Array,
    flows: list[Array],
    steps: int,
) -> State:
    step, _ = stepper(mass, lengths, ends)
    flows = [jnp.where(length > 0, flow, 0) for flow, length in zip(flows, lengths, strict=True)]
    return jax.lax.fori_loop(0, steps, lambda n, at: step(net, pace_at(n / steps), at), (w, flows))


def pace_at(progress: Array) -> Array:
    return FIRST_PACE * (LAST_PACE / FIRST_PACE) ** progress


def stepper(
    mass: Array, lengths: Sequence[Array], ends: Array
) -> tuple[Callable[[Array, Array, State], State], Array]:
    """An over-relaxed, diagonally preconditioned step (Pock and Chambolle) towards the best flow.

    With it comes each knot's softness: how far a unit of weight moves w at a pace of 1. The flow
    along an edge whose length is given as 0 stays as it is.
    """
    conductances = [
        jnp.where(
            length > 0, (jnp.delete(mass, 0, axis) + jnp.delete(mass, -1, axis)) / 2 / length, 0
        )
        for axis, length in enumerate(lengths)
    ]
    around = sum(
        padded(c, axis, 1, 0) + padded(c, axis, 0, 1) for axis, c in enumerate(conductances)
    )
    softness = 1 / (2 * around + 1e-12)

    def step(net: Array, pace: Array, state: State) -> State:
        w, flows = state
        change = jnp.clip(w + softness / pace * (net - outflow(flows)), ends[0], ends[1]) - w
        ahead, moved = w + 2 * change, []
        for axis, (flow, conductance) in enumerate(zip(flows, conductances, strict=True)):
            pushed = flow - pace * conductance * jnp.diff(ahead, axis=axis)
            friction = pace * conductance * lengths[axis]
            moved.append(
                flow + OVER_RELAXATION * (pushed - jnp.clip(pushed, -friction, friction) - flow)
            )
        return w + OVER_RELAXATION * change, moved

    return step, OVER_RELAXATION * softness


def _balanced(
    knots: Sequence[np.ndarray],
    net: np.ndarray,
    w: np.ndarray,
    flows: list[np.ndarray],
    space: Space,
) -> list[np.ndarray]:
    """With the weight that unfinished steps leave over carried off, as a current would be."""
    gaps = list(map(np.diff, knots))
    usual = min(np.median(gap) for gap in gaps if gap.size)
    conductances = [np.where(gap < space.span, 1 / (gap / usual).clip(min=1), 0) for gap in gaps]
    longest = int(np.argmax(net.shape))
    others = [each for axis, each in enumerate(conductances) if axis != longest]
    modes = [scipy.linalg.eigh_tridiagonal(np.r_[0, c] + np.r_[c, 0], -c) for c in others]
    arguments = net, w, flows, space.low, space.high, conductances, modes, longest
    return jax.device_get(run_compiled(with_currents, *arguments))


def with_currents(
    net: Array,
    w: Array,
    flows: list[Array],
    low: Array,
    high: Array,
    conductances: Sequence[Array],
    modes: Sequence[tuple[Array, Array]],
    longest: int,
) -> list[Array]:
    """Poisson's equation is tridiagonal along the longest axis, in the other axes' `modes`."""
    left, near = net - outflow(flows), 1e-4 * jnp.minimum(jnp.ptp(w), high - low)
    is_at_an_end = ((w > high - near) & (left > 0)) | ((w < low + near) & (left < 0))
    values, along = (
        jnp.moveaxis(jnp.where(is_at_an_end, 0, left), longest, -1),
        conductances[longest],
    )
    for axis, (_, vectors) in enumerate(modes):
        values = jnp.moveaxis(jnp.tensordot(vectors, values, (0, axis)), 0, axis)
    # A slight leak takes what no flow can: the net weight of a part that no edge leaves.
    rates = jnp.asarray(sum(jnp.ix_(*(rate for rate, _ in modes)))).clip(min=0) + 1e-11
    below, above = padded(along, 0, 1, 0), padded(along, 0, 0, 1)
    lower, middle, upper = jnp.broadcast_arrays(-below, rates[..., None] + below + above, -above)
    values = _solve_lines(lower, middle, upper, values[..., None])[..., 0]
    for axis, (_, vectors) in enumerate(modes):
        values = jnp.moveaxis(jnp.tensordot(vectors, values, (1, axis)), 0, axis)
    potential = jnp.moveaxis(values, -1, longest)
    pairs = enumerate(zip(flows, jnp.ix_(*conductances), strict=True))
    return [flow - c * jnp.diff(potential, axis=axis) for axis, (flow, c) in pairs]
