"""One training step of the neural advocate, as a pure function.

A step estimates H on a minibatch, solves the linear program for α, and follows the gradient of its
optimum, the checks' rows included. With so few α that program's own multipliers jump between zero
and very large values, and a network that follows them can collapse. So its cost carries running
multipliers (an augmented Lagrangian), and its own make up only the remainder.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from diffadvocate._util.precise import dot
from diffadvocate.advocate.lp import solve_lp
from diffadvocate.advocate.neural.basis import Architecture
from diffadvocate.events.readout import Readout
from diffadvocate.events.terms import Terms

# Shares of the steps.
PRETRAINING, SHARPENING = 0.08, 0.8
# In the rows' units: the pull of a broken check, and how fast the multipliers take it over.
STIFFNESS, MULTIPLIER_RATE, USUAL_MULTIPLIER = 15.0, 0.03, 1.5
# The program may move α this share of the range inwards, or break the checks at this cost.
ALPHA_FREEDOM, BREAKING_COST = 0.03, 0.05
# Pretraining lets go of events whose w is within this share of the range from the end it wants.
SATURATED = 0.02

_ADAM = optax.scale_by_adam(b2=0.99)
_Outputs = list[list[tuple[jax.Array, jax.Array]]]
"""h₁ and the logit, for each application in each channel."""


class Batch(NamedTuple):
    """One channel's events; in a block, each array has the steps along its first axis."""

    inputs: tuple[jax.Array, ...]
    """Each application's standardised (features, events)."""
    present: tuple[jax.Array, ...]
    """For each application, whether each event has its object."""
    positions: jax.Array
    amounts: jax.Array
    """u·f over the number of events, as (the channel's `Sum`s, events)."""


class Anchor(NamedTuple):
    """The maps at the start of a block, measured on a whole half of the events.

    A minibatch then has to estimate only the change since, which has far less noise.
    """

    parameters: tuple[dict, ...]
    sharpness: Any
    sums: Any
    h_matrix: Any
    nominal_sums: Any


class Data(NamedTuple):
    sign: Any
    limits: tuple[dict, ...]
    ranges: Any
    """(maps, 2)."""
    intervals: Any
    units: Any
    """For each row, the shift that a typical change of w can cause."""
    anchor: Anchor
    batches: tuple[Batch, ...]


class State(NamedTuple):
    count: Any
    parameters: tuple[dict, ...]
    moments: Any
    multipliers: Any
    """(2, rows of the checks), in the rows' units."""
    failures: Any
    """The steps that were skipped, since their gradient was not finite."""


@jax.jit
@jax.vmap
def initial_states(parameters: tuple[dict, ...], intervals: jax.Array) -> State:
    zero = jnp.int32(0)
    return State(zero, parameters, _ADAM.init(parameters), jnp.zeros_like(intervals), zero)


@dataclass(frozen=True)
class Step:
    """Holds all that the compiled code depends on; problems that share it train as one batch."""

    architectures: tuple[Architecture, ...]
    applied: tuple[tuple[int, ...], ...]
    """For each channel, the map of each application."""
    binned: tuple[tuple[bool, ...], ...]
    """For each channel, whether each of its `Sum`s has bins."""
    readout: Readout
    steps: int
    learning_rate: float

    def sharpness(self, count: Any) -> Any:
        return (count / (SHARPENING * self.steps)).clip(max=1)

    def __call__(self, state: State, data: Data) -> tuple[State, jax.Array]:
        data = data._replace(
            batches=jax.tree.map(lambda block: block[state.count % len(block)], data.batches)
        )
        anchor, progress = data.anchor, state.count / self.steps
        pretraining = progress < PRETRAINING
        before = self._h_matrix(self._outputs(anchor.parameters, data, anchor.sharpness), data)

        def loss(parameters: tuple[dict, ...]) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
            outputs = self._outputs(parameters, data, self.sharpness(state.count))
            change = self._h_matrix(outputs, data) - before
            sums, h_matrix = anchor.sums + change[:, 0], anchor.h_matrix + change[:, 1:]
            value, report = self._optimum(sums, h_matrix, state.multipliers, data)
            return jnp.where(pretraining, self._cross_entropy(outputs, data), value), report

        gradient, (shift, pull) = jax.grad(loss, has_aux=True)(state.parameters)
        sound = jnp.isfinite(optax.tree.sum(gradient))
        gradient = jax.tree.map(lambda each: jnp.where(sound, each, 0), gradient)
        direction, moments = _ADAM.update(gradient, state.moments)
        rate = self.learning_rate * (0.01 + 0.99 * jnp.cos(jnp.pi / 2 * progress) ** 2)
        moved = optax.tree.add_scale(state.parameters, -rate, direction)
        parameters = tuple(
            architecture.network.project(*each)
            for architecture, *each in zip(self.architectures, moved, data.limits, strict=True)
        )
        drift = jnp.where(sound & ~pretraining, pull - state.multipliers, 0)
        multipliers = state.multipliers + MULTIPLIER_RATE * drift
        failures = state.failures + ~sound
        return State(state.count + 1, parameters, moments, multipliers, failures), shift

    def _outputs(self, parameters: tuple[dict, ...], data: Data, sharpness: jax.Array) -> _Outputs:
        """Each map's network runs once, on all its applications together."""
        outputs: list[list[Any]] = [[None] * len(maps) for maps in self.applied]
        for index, architecture in enumerate(self.architectures):
            uses = [
                (channel, application)
                for channel, maps in enumerate(self.applied)
                for application, used in enumerate(maps)
                if used == index
            ]
            if uses:
                inputs = jnp.concatenate([data.batches[c].inputs[a] for c, a in uses], axis=1)
                both = architecture(parameters[index], data.limits[index], inputs, sharpness)
                shares, logits = (each.reshape(len(uses), -1) for each in both)
                for (channel, application), share, logit in zip(uses, shares, logits, strict=True):
                    outputs[channel][application] = share, logit
        return outputs

    def _h_matrix(self, outputs: _Outputs, data: Data) -> jax.Array:
        """The minibatch's sums with α at the ends of the ranges, then their derivatives by α."""
        total = jnp.zeros((len(data.anchor.sums), 1 + data.ranges.size))
        channels = zip(self.applied, self.binned, outputs, data.batches, strict=True)
        for maps, binned, uses, batch in channels:
            shares = [share for share, _ in uses]
            arguments = (data.ranges, maps, shares, batch)
            slopes = jax.jacfwd(_product)(*arguments).reshape(-1, data.ranges.size)
            columns = jnp.concatenate([_product(*arguments)[:, None], slopes], axis=1)
            terms = Terms(
                weights=jnp.ones(len(columns)),
                positions=batch.positions.T,
                amounts=batch.amounts.T,
                sum_count=len(total),
                binned=binned,
            )
            total += terms.sums(functions=columns)
        return total

    def _standing(self, sums: jax.Array, data: Data) -> jax.Array:
        """In the rows' units: the cost, then how far each low and each high end is overstepped."""
        numerator, denominator = self.readout.fractions(sums, data.anchor.nominal_sums)
        cost = -data.sign * numerator[:1] / jnp.maximum(denominator[:1], 1e-3) / data.units[0]
        finite = jnp.isfinite(data.intervals)
        beyond = numerator[1:] - jnp.where(finite, data.intervals, 0) * denominator[1:]
        excess = jnp.where(finite, jnp.array([[-1], [1]]) * beyond / data.units[1:], -1)
        return jnp.concatenate([cost, excess.ravel()])

    def _optimum(
        self, sums: jax.Array, h_matrix: jax.Array, multipliers: jax.Array, data: Data
    ) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        """The optimum of the program for α; also the target's shift, and the checks' pull."""
        standing = self._standing(sums, data)
        excess = standing[1:]
        # Nearly parallel checks have large multipliers, which must move faster to settle in time.
        stiffness = STIFFNESS * jnp.clip(multipliers.max(initial=0) / USUAL_MULTIPLIER, 1, 10)
        pull = jax.lax.stop_gradient(jnp.maximum(multipliers.ravel() + stiffness * excess, 0))
        # The variables: how far each α moves inwards from its end, and the worst breakage.
        inwards = (jnp.diff(data.ranges) * jnp.array([1, -1])).ravel()
        by_sums = jax.jacfwd(self._standing)(jax.lax.stop_gradient(sums), data)
        response = dot(by_sums, h_matrix * inwards)
        freedom = jnp.eye(len(inwards), len(inwards) + 1)
        solution = solve_lp(
            jnp.append(response[0] + (pull[:, None] * response[1:]).sum(axis=0), BREAKING_COST),
            jnp.concatenate([jnp.c_[response[1:], -jnp.ones_like(excess)], freedom]),
            jnp.concatenate([-excess, jnp.full(len(inwards), ALPHA_FREEDOM)]),
        )
        value = standing[0] + (pull * excess).sum() + solution.value
        return value, (-data.sign * standing[0] * data.units[0], pull.reshape(multipliers.shape))

    def _cross_entropy(self, outputs: _Outputs, data: Data) -> jax.Array:
        """Between the events whose w the target wants raised, and all the others."""
        cost_slope = jax.grad(lambda s: self._standing(s, data)[0])(data.anchor.nominal_sums)
        wishes, shares, logits = [], [], []
        present: list[jax.Array] = []
        for uses, batch in zip(outputs, data.batches, strict=True):
            of_event = -(cost_slope[batch.positions] * batch.amounts).sum(axis=0)
            wishes += [of_event * each for each in batch.present]
            present += batch.present
            shares += [share for share, _ in uses]
            logits += [logit for _, logit in uses]
        wish, is_there = jnp.concatenate(wishes), jnp.concatenate(present)
        wish -= is_there * wish.sum() / is_there.sum().clip(min=1)
        # Pushed far beyond an end of the range, events would have no gradient to be called back by.
        room = jnp.where(wish > 0, 1 - jnp.concatenate(shares), jnp.concatenate(shares))
        wish *= room > SATURATED
        return (jnp.abs(wish) * jax.nn.softplus(-jnp.sign(wish) * jnp.concatenate(logits))).sum()


def _product(alpha: jax.Array, maps: tuple[int, ...], shares: list, batch: Batch) -> jax.Array:
    w = jnp.ones(batch.amounts.shape[1])
    for index, share, present in zip(maps, shares, batch.present, strict=True):
        w *= jnp.where(present, alpha[index, 0] * (1 - share) + alpha[index, 1] * share, 1)
    return w
