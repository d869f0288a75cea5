"""The saddle point of any problem that has a limit, from the prover on the host."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from diffadvocate._util.arrays import Array
from diffadvocate._util.parallel import single_threaded_blas
from diffadvocate.advocate.differentiable.envelope import Saddle
from diffadvocate.advocate.differentiable.traced import whole
from diffadvocate.advocate.exact.far_ends import far_ends, notes_on
from diffadvocate.advocate.exact.multigrid import Multigrid, prepare
from diffadvocate.advocate.exact.optimum import PRECISION, GridOptimum
from diffadvocate.advocate.exact.settings import ExactSettings
from diffadvocate.advocate.proof.flows import TreeFlow
from diffadvocate.advocate.proof.search.anchors import has_few_points
from diffadvocate.advocate.proof.search.arcs import outflows
from diffadvocate.advocate.proof.search.node_maps import NodeMaps, Nodes
from diffadvocate.advocate.proof.search.on_events import OnEvents
from diffadvocate.advocate.proof.search.prover import Proved
from diffadvocate.advocate.proof.space import Space
from diffadvocate.advocate.proof.statement import held_channels
from diffadvocate.advocate.proof.tree import Tree
from diffadvocate.advocate.proof.view import View
from diffadvocate.advocate.sequential_lp import SMALLEST_DENOMINATOR, Maximum, SequentialLP
from diffadvocate.errors import InputError
from diffadvocate.events.chunk import Chunk
from diffadvocate.events.reducer import Entry
from diffadvocate.events.sample import Sample
from diffadvocate.events.survey import Distribution
from diffadvocate.problem.problem import Problem
from diffadvocate.problem.weighting import Shape

Inputs = list[list[tuple[str, np.ndarray]]]
"""For each channel and each of its applications, the map and the events' features."""


@single_threaded_blas()
def proved_on_host(
    sample: Sample, multigrid: Multigrid | None, sign: int
) -> tuple[Proved, GridOptimum | None]:
    """The limit is the one that `bound` proves."""
    (end,) = far_ends(sample, multigrid, [sign], ExactSettings())
    if end.proved is None:
        raise InputError(notes_on(sample, None)[0].partition(" What was found")[0])
    return end.proved, end.optimum


@single_threaded_blas()
def saddle_on_host(problem: Problem, channels: list[str], sign: int) -> Saddle:
    sample, multigrid = prepare(problem)
    proved, optimum = proved_on_host(sample, multigrid, sign)
    view, lemma = View(sample, held_channels(sample)), proved.certificate.cases[0].lemma
    flows = lemma.support.flows.items() if lemma else ()
    pairs = {name: flow for name, flow in flows if isinstance(flow, TreeFlow)}
    inputs = []
    for name in channels:
        events = whole(problem, name)
        uses = ((use, problem.allowed[use.map].features) for use in problem.applications(name))
        inputs.append([(u.map, np.stack([events[u.column(f)] for f in fs], 1)) for u, fs in uses])
    highest = sign * proved.limit
    if proved.saddle:
        return _saddle_of(highest, proved.saddle, view, inputs)
    family: Any
    if multigrid and optimum and not (pairs and has_few_points(view, 1)):
        family, maximum = multigrid.family(optimum.level), optimum.maximum
        # A flow between many events is unfinished, and pulls them more weakly than w does.
        pairs = {}
    else:
        family = NodeMaps(view)
        slp = SequentialLP(sample, "all", family)
        maximum = slp.maximise(sign, sample.intervals, family.unchanged, PRECISION)
    shapes, reading = family.shapes(maximum.point.x), maximum.point.reading
    slack = sign * (proved.limit - maximum.reach)
    by_assumptions = _by_assumptions(problem, family, maximum, slack)
    # Pairs of events follow the noise that an explicit w misses, so they say more where they can.
    pairs = {n: f for n, f in pairs.items() if not (view.factors or view.spaces[n].gridded)}
    nets = dict.fromkeys(pairs, np.zeros(1))
    if pairs and sample.is_fractional:
        prices = np.r_[sign, maximum.multipliers[0] - maximum.multipliers[1]]
        form = reading.denominator[0] * prices @ reading.shift_slope
        trees = {name: flow.tree for name, flow in pairs.items()}
        nets = view.tally({n: t.size for n, t in trees.items()}, _at_nodes, view, trees, form)
        for name, flow in pairs.items():
            places = view.spaces[name].features_at(flow.tree.nodes)
            lengths = abs(places[flow.heads] - places[flow.tails])
            by_assumptions[name][2:] = abs(flow.flows) @ lengths / reading.denominator[0]

    def gradient(name: str, x: np.ndarray) -> np.ndarray:
        if name in pairs:
            return _pulls(pairs[name], nets[name], view.spaces[name], x)
        return _differences(shapes[name], sample.features[name], x)

    return Saddle(
        np.float64(highest),
        reading.denominator[0],
        maximum.multipliers / reading.denominator[1:].clip(min=SMALLEST_DENOMINATOR),
        [[shapes[name](x) for name, x in each] for each in inputs],
        [[gradient(name, x) for name, x in each] for each in inputs],
        list(by_assumptions.values()),
    )


def _saddle_of(limit: float, refined: OnEvents, view: View, inputs: Inputs) -> Saddle:
    """The limit is the cost of the flows, so they give its derivatives by all but the weights."""
    lemma, denominator, multipliers, shapes, nets = refined
    flows: Mapping[str, Any] = lemma.support.flows
    by_assumptions = {
        n: np.zeros(2 + len(m.slopes)) for n, m in view.sample.problem.allowed.items()
    }
    pulls = {}
    for name, flow in flows.items():
        space, leaving = view.spaces[name], outflows([flow])
        ways = leaving.T @ space.features_at(flow.tree.nodes)
        left = nets[name] - leaving @ flow.flows
        costs = left.clip(max=0).sum(), left.clip(min=0).sum(), *(abs(flow.flows) @ abs(ways))
        by_assumptions[name] = np.array(costs) / denominator
        forces = leaving @ (abs(flow.flows)[:, None] * np.sign(ways)) * space.slopes
        pulls[name] = forces / np.where(nets[name], nets[name], np.inf)[:, None]

    def gradient(name: str, x: np.ndarray) -> np.ndarray:
        space, corners = view.spaces[name], Nodes(view.spaces[name], flows[name].tree).matrix(x)
        gradients = np.transpose([corners @ each for each in pulls[name].T])
        # Along a feature with a resolution, an event moves between nodes that stay where they are.
        if space.gridded:
            between = _differences(shapes[name], view.sample.features[name], x)
            gradients[:, space.gridded] = between[:, space.gridded]
        return gradients

    return Saddle(
        np.float64(limit),
        denominator,
        multipliers,
        [[shapes[name](x) for name, x in each] for each in inputs],
        [[gradient(name, x) for name, x in each] for each in inputs],
        list(by_assumptions.values()),
    )


def _differences(shape: Shape, spreads: Sequence[Distribution], x: np.ndarray) -> np.ndarray:
    steps = 1e-3 * np.diag([spread.width for spread in spreads])
    return np.transpose([shape(x + step) - shape(x - step) for step in steps]) / (
        2 * np.diag(steps)
    )


def _by_assumptions(
    problem: Problem, family: Any, maximum: Maximum, slack: float
) -> dict[str, np.ndarray]:
    """From the program's duals. The slack counts as transport, which grows with the slopes."""
    solution: Any = maximum.optimum
    lattice = family.lattice
    program, denominator = maximum.program, maximum.point.reading.denominator[0]
    left = program.cost + solution.multipliers @ program.rows + solution.flows @ lattice.differences
    left, flows = -left / denominator, abs(solution.flows) / denominator
    transport = flows @ lattice.steps
    flows *= 1 + slack / transport if transport > 1e-3 * abs(slack) else 1
    derivatives = {name: np.zeros(2 + len(m.slopes)) for name, m in problem.allowed.items()}
    start = 0
    for name, basis in family.along.items():
        own, points = left[start : start + basis.size], basis.points()
        arcs = (start <= lattice.heads) & (lattice.heads < start + basis.size)
        lengths = abs(points[lattice.heads[arcs] - start] - points[lattice.tails[arcs] - start])
        derivatives[name] = np.r_[own.clip(max=0).sum(), own.clip(0).sum(), flows[arcs] @ lengths]
        start += basis.size
    return derivatives


def _at_nodes(chunk: Chunk, view: View, trees: dict[str, Tree], form: Array) -> Iterator[Entry]:
    """The events' weights in the Lagrangian."""
    for name, features in view.features(chunk):
        if name in trees:
            nodes = trees[name].locate(view.spaces[name].place(features))
            yield name, nodes, view.weights(chunk, form)


def _pulls(flow: TreeFlow, nets: np.ndarray, space: Space, features: np.ndarray) -> np.ndarray:
    """The gradient of w at each event, along its node's arcs. Weight that stays feels none."""
    tree, gradients = flow.tree, np.zeros(features.shape)
    ends, amounts = np.r_[flow.tails, flow.heads], np.tile(flow.flows, 2)
    nodes = tree.locate(space.place(features))
    moved = np.maximum(np.bincount(ends, abs(amounts), tree.size), abs(nets))
    for axis, places in zip(space.axes, tree.nodes, strict=True):
        ways = np.tile(np.sign(places[flow.tails] - places[flow.heads]), 2)
        means = np.bincount(ends, amounts * ways, tree.size) / np.where(moved > 0, moved, 1)
        gradients[:, axis] = space.slopes[axis] * means[nodes]
    return gradients
