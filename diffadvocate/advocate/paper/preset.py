"""The paper's recipe as an advocate: trained as published, then judged like any other."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from diffadvocate._util.progress import Progress
from diffadvocate._util.pytrees import Pytree
from diffadvocate._util.sizes import row_by_row
from diffadvocate.advocate.found import settle
from diffadvocate.advocate.paper import PaperRecipe, train_paper
from diffadvocate.advocate.result import Side
from diffadvocate.advocate.sequential_lp import Point, linearised
from diffadvocate.errors import InputError
from diffadvocate.events.sample import Sample
from diffadvocate.nn.networks import MLP
from diffadvocate.problem.weighting import Shape


@dataclass(frozen=True, eq=False)
class SoftmaxBasis(Pytree):
    """The paper's h: one softmax output for each channel."""

    widths: tuple[int, ...]
    parameters: dict
    centre: np.ndarray
    scale: np.ndarray

    leaves = ("parameters", "centre", "scale")

    @property
    def size(self) -> int:
        return self.widths[-1]

    def matrix(self, features: Any) -> Any:
        of_rows = partial(_softmax, MLP(self.widths), self.parameters)
        scores = row_by_row(of_rows, (features - self.centre) / self.scale)
        return scores if isinstance(features, jax.Array) else np.asarray(scores, float)


@partial(jax.jit, static_argnums=0)
def _softmax(network: MLP, parameters: dict, inputs: jax.Array) -> jax.Array:
    return jax.nn.softmax(jnp.asarray(network.apply(parameters, inputs)))


def paper_side(
    sample: Sample,
    sign: int,
    key: jax.Array,
    recipe: PaperRecipe,
    progress: Progress | None,
    checkpoint: Path | None,
) -> Side:
    """Train on the training half, and return what the held-out half shows in one direction."""
    problem, sums = sample.problem, sample.nominal_sums["training"]
    if any(map(problem.for_each, sample.channels)):
        raise InputError("The paper's recipe takes no `each`. Use the neural or the exact method.")
    reading = sample.read("training", sums)
    plain = all(term.of is None and not term.bins for term in sample.starts)
    once = all(len(problem.applications(name)) == 1 for name in sample.channels)
    if not (plain and once and len(problem.maps) == 1 and sample.is_fractional):
        raise InputError(
            "The paper's recipe takes one map, applied once, and only whole channels' efficiencies "
            "or their ratios. Use the neural or the exact method."
        )
    if reading.denominator_slope[0].any():
        raise InputError("The paper's recipe takes no ratio as its target. Use another method.")
    # Here the sums are the channels' efficiencies, and the program is linear in them.
    program = linearised(
        sample, Point(sums, reading, lambda: np.eye(len(sums))), sign, sample.intervals
    )
    chunks = [
        [
            each.taken(np.flatnonzero(np.asarray(each.weights)))
            for each in sample.chunks("training", [name])
        ]
        for name in sample.channels
    ]
    solution = train_paper(
        key,
        [np.concatenate([chunk.features[0] for chunk in each]) for each in chunks],
        [np.concatenate([chunk.weights for chunk in each]) for each in chunks],
        program.cost,
        np.asarray(program.rows),
        program.bounds,
        recipe,
        progress,
        checkpoint=checkpoint,
    )
    solution = jax.device_get(solution)
    widths = (*recipe.hidden, len(chunks))
    basis = SoftmaxBasis(widths, solution.params, solution.centre, solution.scale)
    shape = Shape(terms=((basis, np.asarray(solution.alpha, float)),))
    side = settle(sample, sign, [dict.fromkeys(problem.maps, shape)])
    return replace(side, history=-sign * (solution.history.objective + program.constant))
