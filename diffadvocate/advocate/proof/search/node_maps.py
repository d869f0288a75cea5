"""Maps by their values at the prover's nodes, for features too many for a grid."""

from dataclasses import dataclass

import numpy as np

from diffadvocate._util.arrays import Array
from diffadvocate._util.pytrees import Pytree
from diffadvocate.advocate.proof.search.anchors import find_anchors
from diffadvocate.advocate.proof.search.surrogate import OnNodes
from diffadvocate.advocate.proof.space import Space
from diffadvocate.advocate.proof.tree import Tree
from diffadvocate.advocate.proof.view import View
from diffadvocate.advocate.sequential_lp import Program
from diffadvocate.problem.bases import Corners
from diffadvocate.problem.weighting import Shape, Shapes
from diffadvocate.solvers.interior_point.mehrotra import Solution, solve_on_lattice


@dataclass(frozen=True, eq=False)
class Nodes(Pytree):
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


class NodeMaps:
    """The family of maps on the prover's nodes, which are the events themselves if they are few."""

    def __init__(self, view: View) -> None:
        anchors = find_anchors(view, 1)
        self.surrogate = OnNodes(view, anchors)
        self.along = {name: Nodes(view.spaces[name], each.tree) for name, each in anchors.items()}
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
