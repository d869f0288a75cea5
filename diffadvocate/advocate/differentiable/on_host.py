"""The saddle point of any problem that has a limit, from the prover on the host."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from diffadvocate._util.arrays import Array
from diffadvocate._util.inputs import is_traced
from diffadvocate._util.parallel import single_threaded_blas
from diffadvocate._util.pytrees import Pytree
from diffadvocate.advocate.differentiable.envelope import Saddle
from diffadvocate.advocate.differentiable.traced import TracedProblem, whole
from diffadvocate.advocate.exact.far_ends import far_ends, notes_on
from diffadvocate.advocate.exact.multigrid import prepare
from diffadvocate.advocate.exact.optimum import PRECISION
from diffadvocate.advocate.exact.settings import ExactSettings
from diffadvocate.advocate.proof.flows import TreeFlow
from diffadvocate.advocate.proof.search.anchors import find_anchors, has_few_points
from diffadvocate.advocate.proof.search.surrogate import OnNodes
from diffadvocate.advocate.proof.space import Space
from diffadvocate.advocate.proof.statement import held_channels
from diffadvocate.advocate.proof.tree import Tree
from diffadvocate.advocate.proof.view import View
from diffadvocate.advocate.sequential_lp import Maximum, Program, SequentialLP
from diffadvocate.errors import InputError
from diffadvocate.problem.bases import Corners
from diffadvocate.problem.problem import Problem
from diffadvocate.problem.weighting import Shape, Shapes
from diffadvocate.solvers.interior_point.mehrotra import Solution, solve_on_lattice


def saddle_by_callback(traced: TracedProblem, sign: int) -> Saddle:
    """What is not traced stays on the host, in its own precision."""
    leaves, structure = jax.tree.flatten(traced.problem)
    if not is_traced(leaves):
        return saddle_on_host(traced.problem, list(traced.channels), sign)
    fixed = [None if is_traced(leaf) else leaf for leaf in leaves]
    names, kind = list(traced.channels), jnp.result_type(float)
    features = [channel.features for channel in traced.channels.values()]
    shapes = Saddle(
        jax.ShapeDtypeStruct((), kind),
        jax.ShapeDtypeStruct(traced.intervals.shape, kind),
        jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[:1], kind), features),
        jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, kind), features),
        [jax.ShapeDtypeStruct((2 + len(m.slopes),), kind) for m in traced.problem.allowed.values()],
    )

    def solved(*given: Array) -> Saddle:
        rest = iter(given)
        own = jax.device_get([next(rest) if leaf is None else leaf for leaf in fixed])
        try:
            problem = structure.unflatten(
                a.item() if np.ndim(a) == 0 else a for a in map(np.asarray, own)
            )
            # These copies run the checks that traced numbers have escaped.
            problem = problem.with_maps(lambda each: each.restated())
            saddle = saddle_on_host(problem, names, sign)
        except InputError:
            return jax.tree.map(lambda each: np.full(each.shape, np.nan, kind), shapes)
        return jax.tree.map(lambda each: np.asarray(each, kind), saddle)

    given = jax.lax.stop_gradient(list(filter(is_traced, leaves)))
    if not is_traced(given):  # Under `grad` alone.
        return solved(*given)
    return jax.pure_callback(solved, shapes, *given, vmap_method="sequential")


@single_threaded_blas()
def saddle_on_host(problem: Problem, channels: list[str], sign: int) -> Saddle:
    """The limit is the one that `bound` proves. The rest is that of the best explicit w."""
    sample, multigrid = prepare(problem)
    (end,) = far_ends(sample, multigrid, [sign], ExactSettings())
    if end.proved is None:
        raise InputError(notes_on(sample, None)[0].partition(" What was found")[0])
    view, lemma = View(sample, held_channels(sample)), end.proved.certificate.cases[0].lemma
    proved = lemma.support.flows.items() if lemma else ()
    pairs = {name: flow for name, flow in proved if isinstance(flow, TreeFlow)}
    family: Any
    if multigrid and end.optimum and not (pairs and has_few_points(view, 1)):
        family, maximum = multigrid.family(len(end.optimum.knots) - 1), end.optimum.maximum
    else:
        family = _NodeMaps(view)
        slp = SequentialLP(sample, "all", family)
        maximum = slp.maximise(sign, sample.intervals, family.unchanged, PRECISION)
    shapes = family.shapes(maximum.point.x)

    def gradient(name: str, x: np.ndarray) -> np.ndarray:
        if name in pairs and not (view.factors or view.spaces[name].gridded):
            return _pulls(pairs[name], view.spaces[name], x)
        steps = 1e-3 * np.diag([spread.width for spread in sample.features[name]])
        changes = [shapes[name](x + step) - shapes[name](x - step) for step in steps]
        return np.transpose(changes) / (2 * np.diag(steps))

    inputs = []
    for name in channels:
        events = whole(problem, name)
        uses = ((use, problem.allowed[use.map].features) for use in problem.applications(name))
        inputs.append([(u.map, np.stack([events[u.column(f)] for f in fs], 1)) for u, fs in uses])
    slack = sign * (end.proved.limit - maximum.reach)
    return Saddle(
        np.float64(sign * end.proved.limit),
        maximum.multipliers,
        [[shapes[name](x) for name, x in each] for each in inputs],
        [[gradient(name, x) for name, x in each] for each in inputs],
        _by_assumptions(problem, family, maximum, slack),
    )


def _by_assumptions(
    problem: Problem, family: Any, maximum: Maximum, slack: float
) -> list[np.ndarray]:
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
    return list(derivatives.values())


def _pulls(flow: TreeFlow, space: Space, features: np.ndarray) -> np.ndarray:
    """The gradient of w at each event: as steep as it may be, along the arcs that meet there."""
    tree, gradients = flow.tree, np.zeros(features.shape)
    ends, amounts = np.r_[flow.tails, flow.heads], np.tile(flow.flows, 2)
    nodes = tree.locate(space.place(features))
    moved = np.bincount(ends, abs(amounts), tree.size)
    for axis, places in zip(space.axes, tree.nodes, strict=True):
        ways = np.tile(np.sign(places[flow.tails] - places[flow.heads]), 2)
        means = np.bincount(ends, amounts * ways, tree.size) / np.where(moved > 0, moved, 1)
        gradients[:, axis] = space.slopes[axis] * means[nodes]
    return gradients


@dataclass(frozen=True, eq=False)
class _Nodes(Pytree):
    """The basis of maps that take their nearest node's value."""

    space: Space
    tree: Tree

    leaves = ("space", "tree")

    @property
    def size(self) -> int:
        return self.tree.size

    def points(self) -> np.ndarray:
        return self.space.features_at(self.tree.nodes)

    def matrix(self, features: Array) -> Corners:
        corners = self.space.spread(features)
        nodes = [self.tree.locate(points) for points, _ in corners]
        return Corners(nodes, [share + 0 * features[:, 0] for _, share in corners], self.size)


class _NodeMaps:
    """The family of maps on the prover's nodes, which are the events themselves if they are few."""

    def __init__(self, view: View) -> None:
        anchors = find_anchors(view, 1)
        self.surrogate = OnNodes(view, anchors)
        self.along = {name: _Nodes(view.spaces[name], each.tree) for name, each in anchors.items()}
        self.unchanged = self.surrogate.unchanged

    def shapes(self, x: np.ndarray) -> Shapes:
        blocks = self.surrogate.blocks.items()
        return {name: Shape(terms=((self.along[name], x[block]),)) for name, block in blocks}

    def solve(self, program: Program) -> Solution:
        solution = self.surrogate.solve(program.cost, np.asarray(program.rows), program.bounds)
        self.lattice = self.surrogate.lattice
        if len(solution.flows) == len(self.lattice.steps):
            return solution
        # Arcs were added after the last solve.
        return solve_on_lattice(self.lattice, program.cost, program.rows, program.bounds)
