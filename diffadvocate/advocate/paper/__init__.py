"""The DL Advocate as published (Algorithm 1), on arrays. See docs/topics/paper-recipe.md."""

import functools
import warnings
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from diffadvocate._util.keys import as_key
from diffadvocate._util.precise import dot
from diffadvocate._util.progress import Progress
from diffadvocate._util.settings import COUNT, POSITIVE, one_of
from diffadvocate.advocate.h_matrix import efficiency_weights
from diffadvocate.advocate.lp import LPSolution, LPStatus, solve_lp
from diffadvocate.advocate.paper import passes
from diffadvocate.errors import InfeasibleError, InputError
from diffadvocate.nn.networks import MLP
from diffadvocate.nn.training import train

__all__ = ["PaperRecipe", "PaperSolution", "sweep_paper", "train_paper"]

_OPTIMISERS = {"adam": optax.adam, "sgd": optax.sgd}
_PRETRAINING_BATCH = 1024
_PRETRAINING_RATE = 1e-2


@dataclass(frozen=True)
class PaperRecipe:
    """The settings of Algorithm 1. The first four defaults are the published ones.

    Attributes:
        hidden: the widths of the softplus layers. One output for each channel follows them.
        penalty: p of Eq. 17, the slope of h in standardised features at which the gradient
            penalty sets in. None switches it off.
        learning_rate: η, the size of the optimiser's steps.
        iterations: each solves the LP and takes one step on all events.
        optimiser: "adam", or "sgd" for the plain descent of line 23.
        pretraining_steps: minibatch steps as a classifier.
        penalty_events: take the penalty on so many events, drawn anew in each iteration as in
            Eq. 17. None takes all, as Algorithm 1 does.
    """

    hidden: tuple[int, ...] = (20, 20, 20)
    penalty: float | None = 0.5
    learning_rate: float = 1e-4
    iterations: int = 1000
    optimiser: Literal["adam", "sgd"] = "adam"
    pretraining_steps: int = 2000
    penalty_events: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", tuple(self.hidden))
        one_of("optimiser", self.optimiser, _OPTIMISERS)
        POSITIVE.check_fields(self, "penalty", "learning_rate")
        COUNT.check_fields(self, "iterations", "pretraining_steps", "penalty_events")

    def network(self, channels: int) -> MLP:
        """Return the network whose softmax gives one score h for each of so many channels."""
        return MLP((*self.hidden, channels))


class History(NamedTuple):
    """One entry for each iteration, taken before its step."""

    objective: Array
    """cost·e; NaN where the LP failed."""
    loss: Array
    """The objective, plus the log-det term and the penalty."""
    status: Array
    """The `LPStatus`."""
    stepped: Array
    """False where the step was not finite, and so was not taken."""


class Iterate(NamedTuple):
    """A network with its LP's optimum. The fields are those of `PaperSolution`."""

    params: Any
    alpha: Array
    objective: Array
    efficiencies: Array


class PaperSolution(NamedTuple):
    """The best iterate of the paper's recipe. It is a pytree, and `save_model` saves it.

    From `sweep_paper`, every array has the points as a first axis.

    Attributes:
        params: of `recipe.network(channels)`, whose softmax gives the scores h.
        alpha: the coefficients α of the mismodelling w = Σ_j α_j h_j.
        centre: the network takes (features − centre) / scale.
        scale: see `centre`.
        objective: cost·e on the training events, which flatters a flexible w.
        efficiencies: e, each channel's true over simulated efficiency on the training events.
        history: how each iteration went.
        last: the last iterate whose LP had an optimum.
    """

    params: Any
    alpha: Array
    centre: Array
    scale: Array
    objective: Array
    efficiencies: Array
    history: History
    last: Iterate

    def __repr__(self) -> str:
        return f"PaperSolution(objective={self.objective!s}, efficiencies={self.efficiencies!s})"

    def w(self, features: ArrayLike) -> Array:
        """Return each event's w, from (events, features) in the units that training was given."""
        features = jnp.asarray(features)
        if self.alpha.ndim != 1:
            raise InputError("This is a whole sweep. Choose one solution with .point(index).")
        if features.shape[-1:] != self.centre.shape:
            raise InputError(
                f"features must have shape (events, {len(self.centre)}), not {features.shape}."
            )
        layers = self.params["params"]
        network = MLP([len(layers[f"Dense_{depth}"]["bias"]) for depth in range(len(layers))])
        logits: Any = network.apply(self.params, (features - self.centre) / self.scale)
        return efficiency_weights(jax.nn.softmax(logits), self.alpha)

    def at_last_iterate(self) -> "PaperSolution":
        """Return the last iterate, as line 29 does. The best may predate the penalty's hold."""
        return self._replace(**self.last._asdict())

    def point(self, index: int) -> "PaperSolution":
        """Return the solution at one point of a sweep."""
        return jax.tree.map(lambda array: array[index], self)


class Task(NamedTuple):
    """Standardised events, and the LP: minimise cost·e subject to rows·e ≤ bounds."""

    chunks: passes.Chunks
    cost: Array
    rows: Array
    bounds: Array


_PUBLISHED = PaperRecipe()


def train_paper(
    key: Array | int | None,
    features_by_channel: Sequence[ArrayLike],
    weights_by_channel: Sequence[ArrayLike | None] | None,
    cost: ArrayLike,
    rows: ArrayLike,
    bounds: ArrayLike,
    recipe: PaperRecipe = _PUBLISHED,
    progress: Progress | None = None,
    *,
    checkpoint: str | PathLike[str] | None = None,
) -> PaperSolution:
    """Train the paper's network to minimise cost·e subject to rows·e ≤ bounds.

    e holds each channel's true over simulated efficiency under the network's mismodelling w.

    Args:
        key: a JAX key or a seed.
        features_by_channel: one (events, features) array for each channel, of any lengths.
        weights_by_channel: one (events,) array or None for each channel. They may be negative.
        cost: of shape (channels,). Its negative gives the other direction.
        rows: the checks, of shape (checks, channels). e_a/e_b ≤ r is the row e_a − r·e_b ≤ 0.
        bounds: of shape (checks,).
        recipe: the settings; by default the published ones.
        progress: called as `progress(label, done, total)`.
        checkpoint: a folder from which the same call resumes after an interruption.

    Returns:
        The `PaperSolution` with the lowest cost·e of all the iterations.

    Raises:
        InputError: for bad arguments, or if no iteration's LP had an optimum. If only some
            iterations fail, there is a warning, and `history` says which.

    >>> signal, control = np.random.default_rng(0).normal([[[1.0]], [[0.0]]], size=(2, 2000, 1))
    >>> within_3_percent = np.array([[0, 1], [0, -1]]), np.array([1.03, -0.97])
    >>> solution = train_paper(
    ...     jax.random.key(0), [signal, control], None, np.array([1, 0]), *within_3_percent
    ... )
    >>> round(float(solution.w(control).mean()), 3)
    0.97
    """
    point = features_by_channel, weights_by_channel
    return _run(key, [point], cost, rows, bounds, recipe, progress, checkpoint).point(0)


def sweep_paper(
    key: Array | int | None,
    features_by_channel: Sequence[ArrayLike],
    weights_by_channel: Sequence[ArrayLike | None] | None,
    cost: ArrayLike,
    rows: ArrayLike,
    bounds: ArrayLike,
    recipe: PaperRecipe = _PUBLISHED,
    progress: Progress | None = None,
    *,
    checkpoint: str | PathLike[str] | None = None,
) -> PaperSolution:
    """Run `train_paper` at several points, such as masses, as one `vmap` with the same key.

    A channel that changes has features of shape (points, events, features), and may have weights
    of shape (points, events). The others are given as for `train_paper`.

    Returns:
        A `PaperSolution` with the points along the first axis. Its `point(index)` picks one.
    """
    features = [np.asarray(channel) for channel in features_by_channel]
    weights: list[Any] = [None] * len(features)
    if weights_by_channel is not None:
        weights = [None if u is None else np.asarray(u) for u in weights_by_channel]
    lengths = {len(x) for x in features if x.ndim == 3}
    lengths |= {len(u) for u in weights if np.ndim(u) == 2}
    if len(lengths) != 1 or 0 in lengths:
        raise InputError(
            "A sweep needs channels of shape (points, events, features), all with the same number "
            f"of points, but the numbers of points are {sorted(lengths)}."
        )
    points = [
        (
            [x[index] if x.ndim == 3 else x for x in features],
            [u[index] if np.ndim(u) == 2 else u for u in weights],
        )
        for index in range(lengths.pop())
    ]
    return _run(key, points, cost, rows, bounds, recipe, progress, checkpoint)


def make_task(
    features_by_channel: Sequence[ArrayLike],
    weights_by_channel: Sequence[ArrayLike | None] | None,
    cost: ArrayLike,
    rows: ArrayLike,
    bounds: ArrayLike,
) -> tuple[Task, Array, Array]:
    """Check the arguments of `train_paper`. Return the task, and the features' centre and scale."""
    features = [np.asarray(channel, float) for channel in features_by_channel]
    shapes = [channel.shape for channel in features]
    if len(shapes) < 2 or any(len(s) != 2 or s[1:] != shapes[0][1:] or not s[1] for s in shapes):
        raise InputError(
            "The recipe needs two or more channels, each an (events, features) array with the "
            f"same features, but the shapes are {shapes}."
        )
    weights = [None] * len(features) if weights_by_channel is None else weights_by_channel
    if len(weights) != len(features):
        raise InputError(f"There are {len(features)} channels, but weights for {len(weights)}.")
    shares = [_shares(i, x, u) for i, (x, u) in enumerate(zip(features, weights, strict=True))]
    pooled = np.concatenate(features)
    centre, spread = pooled.mean(axis=0), pooled.std(axis=0)
    scale = np.where(np.ptp(pooled, axis=0) > 0, spread, 1.0)
    chunks = passes.in_chunks([(channel - centre) / scale for channel in features], shares)
    task = Task(chunks, *_program(cost, rows, bounds, len(features)))
    return task, jnp.asarray(centre, float), jnp.asarray(scale, float)


def _shares(index: int, features: np.ndarray, weights: ArrayLike | None) -> np.ndarray:
    """u/Σu."""
    if not len(features):
        raise InputError(f"Channel {index} has no events.")
    weights = np.ones(len(features)) if weights is None else np.asarray(weights, float)
    if weights.shape != features.shape[:1]:
        raise InputError(
            f"Channel {index} has {len(features)} events, but weights of shape {weights.shape}."
        )
    if not (np.isfinite(features).all() and np.isfinite(weights).all()):
        raise InputError(f"Channel {index} has NaN or infinite values. Cut those events away.")
    if weights.sum() <= 0:
        raise InputError(f"The weights of channel {index} must have a positive sum.")
    return weights / weights.sum()


def _program(cost: Any, rows: Any, bounds: Any, channels: int) -> tuple[Array, Array, Array]:
    cost, rows, bounds = (jnp.asarray(array, float) for array in (cost, rows, bounds))
    if cost.shape != (channels,) or bounds.ndim != 1 or rows.shape != (len(bounds), channels):
        raise InputError(
            f"cost, rows and bounds must have the shapes ({channels},), (checks, {channels}) and "
            f"(checks,), not {cost.shape}, {rows.shape} and {bounds.shape}."
        )
    if not (np.isfinite(cost).all() and np.isfinite(rows).all()) or np.isnan(bounds).any():
        raise InputError("cost and rows must be finite, and no bound may be NaN.")
    return cost, rows, bounds


class Evaluation(NamedTuple):
    """Lines 4 to 22 of Algorithm 1, at one set of parameters."""

    h_matrix: Array
    lp: LPSolution
    loss: Array
    gradient: Any


def evaluate(recipe: PaperRecipe, params: Any, task: Task, key: Array) -> Evaluation:
    """Return H, the LP's optimum α, and the loss with its gradient at that fixed α."""
    network, onset = recipe.network(len(task.cost)), recipe.penalty
    h = passes.chunked_h_matrix(network, params, task.chunks)
    lp = solve_lp(dot(task.cost, h), dot(task.rows, h), task.bounds)
    # Without an α the log-det term goes on alone. It parts the channels, which may cure the LP.
    alpha = jnp.where(lp.status == LPStatus.OPTIMAL, lp.x, 0.0)
    inverse = jnp.linalg.inv(h)
    # Where H is singular up to rounding, a finite inverse would be noise.
    inverse = jnp.where(jnp.abs(inverse).max() * jnp.finfo(h.dtype).eps < 0.1, inverse, jnp.nan)
    loss_slope = jnp.outer(task.cost, alpha) - inverse.T  # Eq. 15 and 16
    if onset is None or recipe.penalty_events is None:
        penalty, gradient = passes.loss_gradient(network, params, task.chunks, loss_slope, onset)
    else:
        _, gradient = passes.loss_gradient(network, params, task.chunks, loss_slope, None)
        penalty, penalty_gradient = passes.sampled_penalty(
            network, params, task.chunks, onset, key, recipe.penalty_events
        )
        gradient = jax.tree.map(jnp.add, gradient, penalty_gradient)
    return Evaluation(h, lp, lp.value - jnp.linalg.slogdet(h)[1] + penalty, gradient)


class _Learner(NamedTuple):
    params: Any
    optimiser_state: Any
    key_data: Array
    """Unlike a key, a checkpoint can hold it."""

    def split_key(self) -> tuple[Array, Array]:
        kept, draw = jax.random.split(jax.random.wrap_key_data(self.key_data))
        return jax.random.key_data(kept), draw

    def stepped(self, optimiser: Any, gradient: Any, key: Array) -> "_Learner":
        updates, optimiser_state = optimiser.update(gradient, self.optimiser_state)
        return _Learner(optax.apply_updates(self.params, updates), optimiser_state, key)


class _State(NamedTuple):
    learner: _Learner
    best: Iterate
    last: Iterate


def _point_by_point(step: Callable[..., Any]) -> Callable[..., Any]:
    """On a CPU, have `vmap` take the points in turn: together they would overflow the cache."""
    return jax.custom_batching.sequential_vmap(step) if jax.default_backend() == "cpu" else step


def _where(condition: Array, chosen: Any, otherwise: Any) -> Any:
    return jax.tree.map(functools.partial(jnp.where, condition), chosen, otherwise)


@dataclass(frozen=True)
class _Pretraining:
    """Line 2: a step on the cross-entropy, with every channel given the same total weight."""

    network: MLP
    steps: int

    @property
    def optimiser(self) -> Any:
        return optax.adam(optax.cosine_decay_schedule(_PRETRAINING_RATE, self.steps))

    def start(self, key: Array, chunks: passes.Chunks) -> _Learner:
        first, key = jax.random.split(key)
        # flax starts in float32, even where the gradients will be float64.
        params = optax.tree.cast(self.network.init(first, chunks.columns[0].T), chunks.shares.dtype)
        return _Learner(params, self.optimiser.init(params), jax.random.key_data(key))

    def __call__(self, learner: _Learner, chunks: passes.Chunks) -> tuple[_Learner, Array]:
        key, draw = learner.split_key()
        columns, shares, labels = passes.draw_events(draw, chunks, _PRETRAINING_BATCH)
        # With negative weights the cross-entropy would have no minimum.
        targets = labels * jnp.maximum(shares, 0.0) * chunks.shares.size / _PRETRAINING_BATCH

        def cross_entropy(params: Any) -> Array:
            logits = self.network.on_columns(params, columns)
            return -jnp.sum(targets * jax.nn.log_softmax(logits, axis=0))

        loss, gradient = jax.value_and_grad(cross_entropy)(learner.params)
        return learner.stepped(self.optimiser, gradient, key), loss


@dataclass(frozen=True)
class _Iteration:
    """Lines 4 to 23, and the record of the best iterate."""

    recipe: PaperRecipe

    @property
    def optimiser(self) -> Any:
        return _OPTIMISERS[self.recipe.optimiser](self.recipe.learning_rate)

    def start(self, learner: _Learner, task: Task) -> _State:
        unknown = jnp.full_like(task.cost, jnp.nan)
        none = Iterate(learner.params, unknown, jnp.full((), jnp.inf, unknown.dtype), unknown)
        learner = learner._replace(optimiser_state=self.optimiser.init(learner.params))
        return _State(learner, none, none)

    def __call__(self, state: _State, task: Task) -> tuple[_State, History]:
        return _point_by_point(self._step)(state, task)

    def _step(self, state: _State, task: Task) -> tuple[_State, History]:
        learner, best, last = state
        key, draw = learner.split_key()
        h, lp, loss, gradient = evaluate(self.recipe, learner.params, task, draw)
        current = Iterate(learner.params, lp.x, lp.value, dot(h, lp.x))
        last = _where(lp.status == LPStatus.OPTIMAL, current, last)
        best = _where(last.objective < best.objective, last, best)
        moved = learner.stepped(self.optimiser, gradient, key)
        numbers = jax.tree.leaves((moved.params, moved.optimiser_state))
        finite = jnp.isfinite(jnp.concatenate([array.ravel() for array in numbers])).all()
        learner = _where(finite, moved, learner._replace(key_data=key))
        return _State(learner, best, last), History(lp.value, loss, lp.status, finite)


@functools.partial(jax.jit, static_argnums=0)
def _start_pretraining(step: _Pretraining, key: Array, chunks: passes.Chunks) -> _Learner:
    return jax.vmap(step.start, in_axes=(None, 0))(key, chunks)


def _run(
    key: Array | int | None,
    points: Sequence[tuple[Sequence[ArrayLike], Sequence[ArrayLike | None] | None]],
    cost: ArrayLike,
    rows: ArrayLike,
    bounds: ArrayLike,
    recipe: PaperRecipe,
    progress: Progress | None,
    checkpoint: str | PathLike[str] | None,
) -> PaperSolution:
    prepared = [make_task(*point, cost, rows, bounds) for point in points]
    task, centre, scale = jax.tree.map(lambda *arrays: jnp.asarray(np.stack(arrays)), *prepared)

    def run(*arguments: Any, label: str, **options: Any) -> Any:
        # A checkpoint's fingerprint covers the events and the key, but not the recipe.
        name = f"{label}-{zlib.crc32(repr(recipe).encode()):08x}.msgpack"
        options["checkpoint"] = None if checkpoint is None else Path(checkpoint, name)
        return train(*arguments, batched=True, progress=progress, label=label, **options)

    pretraining = _Pretraining(recipe.network(task.cost.shape[1]), recipe.pretraining_steps)
    learner = _start_pretraining(pretraining, as_key(key), task.chunks)
    learner = run(
        pretraining, learner, task.chunks, steps=pretraining.steps, block=500, label="pretraining"
    ).state

    iteration = _Iteration(recipe)
    state = jax.vmap(iteration.start)(learner, task)
    training = run(iteration, state, task, steps=recipe.iterations, block=10, label="advocate")
    (_, best, last), history = training.state, jax.tree.map(np.transpose, training.history)
    _report_failures(history)
    return PaperSolution(**best._asdict(), centre=centre, scale=scale, history=history, last=last)


def _report_failures(history: History) -> None:
    for point, (status, stepped) in enumerate(zip(history.status, history.stepped, strict=True)):
        where = f"Point {point} of the sweep: " if len(history.status) > 1 else ""
        failed = status != LPStatus.OPTIMAL
        causes = ", ".join(LPStatus(code).name for code in np.unique(status[failed]))
        if (status == LPStatus.INFEASIBLE).all():
            raise InfeasibleError(f"{where}No iterate passes every check. Widen the intervals.")
        if failed.all():
            raise InputError(
                f"{where}No iteration's LP had an optimum ({causes}). "
                "Does a check bound some channel's efficiency from above?"
            )
        if failed.any():
            warnings.warn(
                f"{where}The LP failed in {failed.sum()} of {len(failed)} iterations ({causes}). "
                "The solution is the best of the others.",
                stacklevel=4,
            )
        if not stepped.all():
            warnings.warn(
                f"{where}{(~stepped).sum()} of {len(stepped)} steps were not finite and were left "
                "out, so the shift may be too small. Do two channels hold the same events?",
                stacklevel=4,
            )
