"""A classifier whose score has one shape for several signals, trained against an adversary."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import entr
from jax.typing import ArrayLike

from diffadvocate._util.keys import as_key
from diffadvocate._util.precise import dot
from diffadvocate._util.progress import Progress
from diffadvocate.errors import InputError
from diffadvocate.ml.classifiers.balancing import evened, repeats
from diffadvocate.ml.classifiers.classifier import (
    batch_cross_entropy,
    classification_loss,
    cross_entropy,
    labelled_events,
)
from diffadvocate.ml.training.fitting import Context, Evaluation, FitSettings, fit, split_events
from diffadvocate.ml.training.model import Model, initial_variables, run_network
from diffadvocate.ml.training.signal_inputs import binary_labels, entries_of
from diffadvocate.ml.training.trained import trains_ensembles
from diffadvocate.nn.networks import MLP

FEWEST_EVENTS = 50
# A process with fewer effective events than these counts for less. The second is the larger,
# since the noise of a small process's few validation events, times α, would choose the epoch.
_ENOUGH_TO_TRAIN, _ENOUGH_TO_VALIDATE = 1000, 3000
_WIDTH = 32
# The adversary's parameters are stored divided by this, so Adam moves them that much faster.
_PACE = 3.0
# With Adam's usual 0.9 the two networks overshoot, and circle each other without settling.
_MOMENTUM = 0.5
_SCORE_BINS = 8
_QUANTILE_EVENTS = 1024


def adversarial_loss(
    logits: ArrayLike,
    hidden: ArrayLike,
    adversary: Callable[[Array], Array],
    labels: ArrayLike,
    processes: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    strength: ArrayLike,
) -> Array:
    """Compute the adversarial loss, for a loop in which one optimiser descends both networks.

    L_C is the classifier's cross-entropy, and L_A is that of the adversary, which guesses each
    signal event's process. The classifier's parameters get the gradient of L, and the adversary's
    that of L_A. `logits`, `labels` and `weights` are those of `classification_loss`.

    Args:
        hidden: the classifier's last hidden layer, as (events, units).
        adversary: maps that layer, standardised on the signal, to one logit for each process.
        processes: 0, 1, … for the signal, or else the loss is NaN. The background's are not read.
        strength: α.

    Returns:
        L = L_C − α·L_A.
    """
    classifier = classification_loss(logits, labels, weights)
    signal, hidden = jnp.asarray(labels) == 1, jnp.asarray(hidden, float)
    if hidden.ndim != 2 or not hidden.shape[:1] == np.shape(processes) == signal.shape:
        raise InputError(
            f"Give a row of hidden and a process for each of {len(signal)} events, "
            f"not shapes {hidden.shape} and {np.shape(processes)}."
        )
    weights = signal * jnp.asarray(1 if weights is None else weights, float)
    guesses = adversary(_adversary_input(hidden.T, signal, strength).T)
    total = weights.sum()
    numbers = jnp.where(signal, jnp.asarray(processes), 0)
    whole = (numbers >= 0) & (numbers % 1 == 0)
    losses = weights * cross_entropy(guesses, numbers) * jnp.where(whole, 1, jnp.nan)
    return _game(classifier, losses.sum() / jnp.where(total > 0, total, jnp.inf), strength)


def _adversary_input(columns: Array, signal: Array, strength: ArrayLike) -> Array:
    """Standardised, since a classifier could otherwise hide the process by shrinking a unit."""
    columns = _with_gradient_times(columns, -jnp.asarray(strength, columns.dtype))
    share = signal.astype(columns.dtype) / jnp.maximum(signal.sum(), 1)
    centred = columns - dot(columns, share)[:, None]
    variance = dot(centred**2, share)
    return centred * lax.rsqrt(variance + 1e-3 * variance.mean() + 1e-10)[:, None]


def _process_losses(guesses: Array, processes: Array) -> Array:
    """`cross_entropy` for (processes, events), which a CPU vectorises far better."""
    truth = jax.nn.one_hot(processes, len(guesses), axis=0, dtype=guesses.dtype)
    return -(truth * jax.nn.log_softmax(guesses, axis=0)).sum(axis=0)


def _with_gradient_times(values: Array, factor: Array) -> Array:
    fixed = lax.stop_gradient(values)
    return fixed + factor * (values - fixed)


def _game(classifier: Array, adversary: Array, strength: ArrayLike) -> Array:
    """The value of L_C − α·L_A. The gradient is that of L_C + L_A: the input reverses it."""
    fixed = lax.stop_gradient(adversary)
    return classifier - strength * fixed + (adversary - fixed)


def _best_guess_loss(logits: Array, batch: dict[str, Array], processes: int) -> Array:
    """L_A of the best adversary that knows the score's bin. It is exact, and so cannot lag."""
    rows = jnp.flatnonzero(batch["labels"], size=_QUANTILE_EVENTS, fill_value=len(logits))
    sample = logits.at[rows].get(mode="fill", fill_value=jnp.nan)
    edges = jnp.nanquantile(sample, jnp.arange(1, _SCORE_BINS) / _SCORE_BINS)
    cell = jnp.searchsorted(edges, logits, method="compare_all"), batch["processes"]
    joint = jnp.zeros((_SCORE_BINS, processes)).at[cell].add(batch["process_weights"]).clip(0)
    joint /= jnp.maximum(joint.sum(), 1e-30)
    return entr(joint).sum() - entr(joint.sum(axis=1)).sum()


def _classify(
    network: nn.Module, parameters: Any, inputs: Array, context: Context
) -> tuple[Array, Array, Any]:
    """The logits, the adversary's inputs as (units, events), and the new state."""
    if type(network) is MLP and inputs.ndim == 2 and len(network.widths) > 1:
        body = MLP(network.widths[:-1], network.activation)
        hidden = network.activated(body.on_columns({"params": parameters}, inputs.T))
        last = {"params": {"Dense_0": parameters[f"Dense_{len(body.widths)}"]}}
        logits, state = MLP((1,)).on_columns(last, hidden)[0], context.state
    else:
        logits, hidden, state = _with_last_dense_input(network, parameters, inputs, context)
    # The logit adds nothing to the layer beneath it, but is where a difference matters, and
    # covers connections that skip that layer.
    return logits, jnp.vstack([hidden, logits]), state


def _with_last_dense_input(
    network: nn.Module, parameters: Any, inputs: Array, context: Context
) -> tuple[Array, Array, Any]:
    seen = []

    def record(method: Any, args: Any, kwargs: Any, call: Any) -> Any:
        if isinstance(call.module, nn.Dense) and call.method_name == "__call__":
            seen.append(args[0] if args else kwargs["inputs"])
        return method(*args, **kwargs)

    with nn.intercept_methods(record):
        logits, state = run_network(network, parameters, context.state, inputs, context)
    if not seen or seen[-1].shape[:1] != logits.shape:
        raise InputError(
            "The adversary reads the input of the network's last nn.Dense, with one row for "
            "each event. End the network in one, or use adversarial_loss in a loop of your own."
        )
    return logits, seen[-1].reshape(len(logits), -1).T, state


@dataclass(frozen=True)
class _Game:
    network: nn.Module
    adversary: MLP

    def __call__(self, parameters: Any, batch: Any, context: Context) -> Evaluation:
        own, theirs = parameters
        inputs, strength = batch["inputs"], context.hyper["strength"]
        if context.training:
            logits, hidden, state = _classify(self.network, own, inputs, context)
            guesses = self.adversary.on_columns(
                jax.tree.map(lambda leaf: _PACE * leaf, theirs),
                _adversary_input(hidden, batch["labels"], strength),
            )
            losses = _process_losses(guesses, batch["processes"])
            adversary = (batch["process_weights"] * losses).mean()
        else:
            # Judged by the trained adversary, the best epoch would be the one in which it lagged.
            logits, state = run_network(self.network, own, context.state, inputs, context)
            adversary = _best_guess_loss(logits, batch, self.adversary.widths[-1])
        classifier = batch_cross_entropy(logits, batch)
        metrics = {"classifier": classifier, "adversary": adversary}
        return Evaluation(_game(classifier, adversary, strength), state, metrics)


@trains_ensembles
def train_adversarial(
    features: Any,
    labels: Any,
    processes: Any,
    weights: Any = None,
    *,
    key: Array | int | None = None,
    strength: Any = 20.0,
    balance: bool = True,
    network: nn.Module | None = None,
    settings: FitSettings | None = None,
    progress: Progress | None = None,
    checkpoint: Path | str | None = None,
) -> Any:
    """Train a classifier whose last hidden layer does not tell which signal an event is from.

    The loss is that of `adversarial_loss`. The other arguments are those of `train_classifier`.

    Args:
        processes: for each event a number or a name, such as its coupling. The background's are not
            read. To the adversary, all processes with enough events have the same total weight.
        strength: α, the factor of the adversary's loss.
        balance: weigh the processes in the classifier's loss as in the adversary's. Otherwise
            the largest decides which shape the others must take.
        network: a flax linen module that ends in `nn.Dense(1)`, whose input the adversary reads.

    Returns:
        A `Model`. An array of strengths trains in one `vmap` and gives a list.
    """
    strength = np.asarray(strength, np.float32)
    if strength.ndim > 1 or not np.all(np.isfinite(strength) & (strength >= 0)):
        raise InputError(f"strength must be 0 or more, or a flat list of such, not {strength}.")
    model, events = labelled_events(features, binary_labels(labels), weights, network, key)
    events["processes"] = _process_numbers(processes, events["labels"] == 1, events["weights"])
    strata, share = events["labels"] + events["processes"], (settings or FitSettings()).validation
    held_out = split_events(len(strata), as_key(key), share, strata=strata)
    events, held_out = _with_even_processes(events, held_out, balance)
    adversary = MLP((_WIDTH, int(events["processes"].max()) + 1), jax.nn.relu)
    fitted = fit(
        _Game(model.network, adversary),
        (model.parameters, _initial_adversary(adversary, model, as_key(key))),
        events,
        key=key,
        settings=settings,
        progress=progress,
        checkpoint=checkpoint,
        momentum=_MOMENTUM,
        state=model.state,
        hyper={} if strength.ndim else {"strength": strength},
        sweep={"strength": strength} if strength.ndim else None,
        held_out=held_out,
    )
    models = [
        model.with_fit(each.parameters[0], each.state, each.history) for each in fitted.lanes()
    ]
    return models if strength.ndim else models[0]


def _initial_adversary(adversary: MLP, model: Model, key: Array) -> Any:
    inputs = jnp.zeros((2, *model.centre.shape), jnp.float32)
    context = Context(key, model.state, {}, True, jnp.float32(0))
    hidden = jax.eval_shape(lambda: _classify(model.network, model.parameters, inputs, context)[1])
    example = np.zeros(hidden.shape[::-1], np.float32)
    variables = initial_variables(adversary, jax.random.fold_in(key, 2), example)
    return jax.tree.map(lambda leaf: np.asarray(leaf) / _PACE, variables)


def _process_numbers(processes: Any, signal: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """From 0 up, and 0 for the background."""
    given = entries_of(processes, signal, "processes").ravel().tolist()
    if len(given) != signal.sum():
        raise InputError("Give one number or name for each event's process, not a row.")
    if any(name is None or name != name for name in given):
        raise InputError("Some signal events have no process: it is None or NaN.")
    names, which, counts = np.unique(given, return_inverse=True, return_counts=True)
    if len(names) < 2 or counts.min() < FEWEST_EVENTS:
        raise InputError(
            f"The signal needs two or more processes of at least {FEWEST_EVENTS} events. It has "
            f"{len(names)}, the smallest with {counts.min()}. Bin a continuous coupling first."
        )
    totals = np.bincount(which, weights[signal])
    if totals.min() <= 0:
        raise InputError(
            f"The weights of process {names[totals.argmin()]} do not sum to more than 0."
        )
    numbers = np.zeros(len(signal), np.int32)
    numbers[signal] = which
    return numbers


def _with_even_processes(
    events: dict[str, np.ndarray], held_out: np.ndarray, balance: bool
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The events with the adversary's `process_weights`, and which of them are held out."""
    signal = events["labels"] == 1
    which = events["processes"][signal]

    def process_weights(enough: int) -> np.ndarray:
        shares = np.zeros(len(signal))
        shares[signal] = evened(events["weights"][signal].astype(float), which, enough)
        return shares / shares.mean()

    training, validation = map(process_weights, (_ENOUGH_TO_TRAIN, _ENOUGH_TO_VALIDATE))
    weights = {
        # Either class holds half of the weight.
        "weights": np.where(signal & balance, training / 2, events["weights"]),
        "process_weights": np.where(held_out, validation, training),
    }
    # Rare, heavy events would jolt both networks, so a small process comes often and lightly.
    copies = np.ones(len(signal), int)
    copies[signal] = repeats(training[signal], which)
    copies[held_out] = 1
    scale = np.where(held_out, 1, copies[~held_out].mean() / copies)
    events = events | {name: (each * scale).astype(np.float32) for name, each in weights.items()}
    rows = np.repeat(np.arange(len(signal)), copies)
    return {name: each[rows] for name, each in events.items()}, held_out[rows]
