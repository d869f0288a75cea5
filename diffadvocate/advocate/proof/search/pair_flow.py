"""A cheap flow between single nodes: exact transport, in blocks of neighbours if they are many."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from diffadvocate._util.parallel import threaded_map
from diffadvocate._util.progress import heed
from diffadvocate.advocate.proof.flows import TreeFlow
from diffadvocate.advocate.proof.search.trees import grow_tree
from diffadvocate.advocate.proof.tree import Tree
from diffadvocate.solvers.network_simplex import network_simplex

EXACT_NODES, COARSE_NODES = 5000, 3000
# A sweep costs nodes × block size. Blocks shrink as far as the second size to keep within this.
SWEEP_WORK, BLOCK_SIZES = 4e7, (100, 400)
# Sweeps end once one gains under this share of the cost, at an effort of 1.
LEAST_GAIN, MOST_SWEEPS = 0.01, 20
# In L1 many plans cost the same. Those of short arcs keep to fewer arcs, and to fewer blocks.
BEND = 0.02
# Of the mass in one solve: less than this on an arc is rounding, and stays where it is.
SLIVER = 1e-11


class Plan(NamedTuple):
    """Masses that move from tails to heads. A mass with −1 at one end stays at the other."""

    tails: np.ndarray
    heads: np.ndarray
    masses: np.ndarray


def pair_flow(tree: Tree, net: np.ndarray, span: float, effort: float) -> TreeFlow:
    points = np.ascontiguousarray(tree.nodes.T)
    plan = _at_rest(net)
    if len(plan.masses) <= EXACT_NODES * max(effort, 1) ** (1 / 3):
        plan = _transported(points, plan, span)
    else:
        rng = np.random.default_rng(0)
        size = int(np.clip(SWEEP_WORK * min(effort, 1) / len(plan.masses), *BLOCK_SIZES))
        size = int(size * max(effort, 1) ** 0.5)
        plan = _start(tree, net, span)
        cost = _cost(points, plan, span)
        for _ in range(MOST_SWEEPS):
            plan = _swept(points, plan, span, size, rng)
            before, cost = cost, _cost(points, plan, span)
            if before - cost < LEAST_GAIN / effort**0.5 * _cost(points, _moving(plan), span):
                break
    tails, heads, masses = _moving(plan)
    return TreeFlow(tree, tails.astype(np.int32), heads.astype(np.int32), masses)


def _at_rest(net: np.ndarray) -> Plan:
    nodes = np.flatnonzero(net)
    is_source = net[nodes] > 0
    return Plan(np.where(is_source, nodes, -1), np.where(is_source, -1, nodes), np.abs(net[nodes]))


def _moving(plan: Plan) -> Plan:
    return Plan(*(each[(plan.tails >= 0) & (plan.heads >= 0)] for each in plan))


def _cost(points: np.ndarray, plan: Plan, span: float) -> float:
    lengths = np.abs(points[plan.tails] - points[plan.heads]).sum(axis=1).clip(max=span)
    return float(plan.masses @ np.where((plan.tails < 0) | (plan.heads < 0), span / 2, lengths))


def _transported(points: np.ndarray, plan: Plan, span: float, bend: float = 0.0) -> Plan:
    """The best plan for the same masses at the same nodes. A `bend` breaks ties by the squares."""
    heed()
    ends = []
    for nodes in (plan.tails, plan.heads):
        distinct, which = np.unique(nodes[nodes >= 0], return_inverse=True)
        ends.append((distinct, np.bincount(which, plan.masses[nodes >= 0], len(distinct))))
    (sources, supplies), (sinks, demands) = ends
    if not (supplies.size and demands.size):
        return plan
    # A last row and column take the surplus, which stays where it is at a price that is fixed.
    costs = np.zeros((len(sources) + 1, len(sinks) + 1))
    costs[:-1, :-1] = cdist(points[sources], points[sinks], "cityblock").clip(max=span)
    surplus = supplies.sum() - demands.sum()
    supplies, demands = np.append(supplies, max(-surplus, 0)), np.append(demands, max(surplus, 0))
    total, solve = supplies.sum(), network_simplex()
    scaled = costs / (costs.max() or 1)
    masses = total * solve(supplies / total, demands / total, scaled * (1 + bend * scaled))
    rows, columns = np.nonzero(masses > SLIVER * total)
    tails, heads = np.append(sources, -1)[rows], np.append(sinks, -1)[columns]
    masses, is_far = masses[rows, columns], costs[rows, columns] >= span
    nowhere = np.full(is_far.sum(), -1)
    return Plan(
        np.concatenate([tails, nowhere]),
        np.concatenate([np.where(is_far, -1, heads), heads[is_far]]),
        np.concatenate([masses, masses[is_far]]),
    )


def _swept(
    points: np.ndarray, plan: Plan, span: float, size: int, rng: np.random.Generator
) -> Plan:
    """Solved again in blocks of arcs whose middles are neighbours."""
    tails, heads, _ = plan
    middles = points[np.where(tails < 0, heads, tails)] + points[np.where(heads < 0, tails, heads)]
    blocks = list(_blocks(middles, size, span, rng))

    def solved(first: int) -> list[Plan]:
        parts = (Plan(*(each[rows] for each in plan)) for rows in blocks[first : first + 32])
        return [_transported(points, part, span, BEND) for part in parts]

    plans = (each for some in threaded_map(solved, range(0, len(blocks), 32)) for each in some)
    return Plan(*map(np.concatenate, zip(*plans, strict=True)))


def _blocks(
    points: np.ndarray, size: int, span: float, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Groups of neighbours, with other borders at each call."""
    waiting = [np.arange(len(points))]
    while waiting:
        rows = waiting.pop()
        if (parts := -(-len(rows) // size)) <= 1:
            yield rows
            continue
        some = points[rows[:: max(len(rows) // 64, 1)]]
        spreads = np.abs(some - some[len(some) // 2]).clip(max=2 * span).sum(axis=0)
        axis = np.argmax(spreads * rng.uniform(0.5, 1, len(spreads)))
        cut = len(rows) * min(max(round(parts * rng.uniform(0.3, 0.7)), 1), parts - 1) // parts
        order = np.argpartition(points[rows, axis], cut)
        waiting += [rows[order[:cut]], rows[order[cut:]]]


def _start(tree: Tree, net: np.ndarray, span: float) -> Plan:
    """It follows the exact plan between coarse cells. Sweeps mend only what is wrong nearby."""
    nodes = np.flatnonzero(net)
    points, net = tree.nodes[:, nodes], net[nodes]
    coarse = grow_tree(points, np.abs(net), span, min(COARSE_NODES, len(net) // 8))
    cells = coarse.locate(points)
    supply, demand = (np.bincount(cells, (s * net).clip(min=0), coarse.size) for s in (1, -1))
    between = _transported(coarse.nodes.T, _at_rest(supply - demand), span)
    own = np.arange(coarse.size)
    plan = Plan(*map(np.append, between, (own, own, np.minimum(supply, demand))))
    for end, sign in enumerate((1, -1)):
        members = np.flatnonzero(sign * net > 0)
        members = members[np.argsort(cells[members], kind="stable")]
        plan = _shared_out(plan, end, members, np.abs(net[members]))
    numbered = np.append(nodes, -1)
    return Plan(numbered[plan.tails], numbered[plan.heads], plan.masses)


def _shared_out(plan: Plan, end: int, members: np.ndarray, masses: np.ndarray) -> Plan:
    """With one end's masses, in the order of that end's numbers, dealt to the members in turn."""
    has_end = plan[end] >= 0
    if not (has_end.any() and members.size):
        return Plan(*(each[~has_end] for each in plan))
    order = np.flatnonzero(has_end)[np.argsort(plan[end][has_end], kind="stable")]
    given, taken = np.cumsum(plan.masses[order]), np.cumsum(masses)
    # Sums that should be equal differ by rounding, which would leave slivers between far nodes.
    marks = np.union1d(given.clip(max=taken[-1]), taken)
    marks = np.r_[0, marks[np.diff(marks, append=np.inf) > 1e-13 * taken[-1]]]
    middles = (marks[1:] + marks[:-1]) / 2
    ends = [plan[1 - end][order.take(np.searchsorted(given, middles), mode="clip")]]
    ends.insert(end, members.take(np.searchsorted(taken, middles), mode="clip"))
    return Plan(*map(np.append, (*ends, np.diff(marks)), (each[~has_end] for each in plan)))
