"""A flax network with its variables and the standardisation of its inputs."""

import dataclasses
import inspect
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from diffadvocate._util.inputs import Names, column_names, is_traced
from diffadvocate._util.keys import as_key
from diffadvocate._util.parallel import threaded_map
from diffadvocate._util.sizes import row_by_row
from diffadvocate.errors import InputError
from diffadvocate.ml.training.epoch import Loss
from diffadvocate.ml.training.features import feature_array
from diffadvocate.ml.training.fitting import Context, History, fit
from diffadvocate.ml.training.scaling import Squash, scaling
from diffadvocate.ml.training.trained import Trained, takes_one_event
from diffadvocate.nn.networks import MLP

Step = Callable[[Any], Any]

HIDDEN = (32, 32, 32)
# The host standardises so many numbers at once, and the layers take so many events, for the steps
# between to stay in a CPU's cache.
_NUMBERS_AT_ONCE, _ROWS_IN_CACHE = 2**16, 1024
# The arguments by which flax networks learn that they are training, and the value that says so.
_MODES = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}


def default_network(outputs: int = 1) -> MLP:
    return MLP((*HIDDEN, outputs), jax.nn.relu)


@flax.struct.dataclass(eq=False, repr=False)
class Model(Trained):
    """A network that takes features as users hold them. It is a pytree, and works under `jit`.

    Attributes:
        network: a flax linen module from standardised features to logits.
        parameters: its `params` collection.
        state: its other collections, such as `batch_stats`.
        centre: the network sees (features − centre) / scale. It has one event's shape.
        scale: it has that shape too.
        names: the columns that it reads, or None if it was made from an array.
        history: how its training went.
        squash: which features then pass through arcsinh, to tame a sentinel or a long tail.
    """

    network: nn.Module = flax.struct.field(pytree_node=False)
    parameters: Any
    state: Any
    centre: Any
    scale: Any
    names: Names = flax.struct.field(pytree_node=False, default=None)
    history: History | None = None
    squash: Squash | None = None

    @classmethod
    def create(
        cls,
        features: Any,
        network: nn.Module | None = None,
        *,
        key: Array | int | None = None,
        squash_all: bool = False,
        inputs: Any = None,
    ) -> Self:
        """Return an untrained model that brings `features` to about mean 0 and variance 1.

        Args:
            inputs: an example of what the network takes, if that is not rows of features.
        """
        network = default_network() if network is None else network
        if not isinstance(network, nn.Module):
            raise InputError(
                f"network must be a flax.linen module, such as MLP((64, 1)), not {network!r}."
            )
        key = as_key(key)
        names = column_names(features)
        values = feature_array(features, names)
        if not values.size:
            raise InputError(f"features is empty: it has shape {values.shape}.")
        centre, scale, squash = scaling(values.reshape(-1, values.shape[-1]), squash_all)
        event = np.ones(values.shape[1:])
        inputs = np.zeros((2, *event.shape), np.float32) if inputs is None else inputs
        state = dict(initial_variables(network, key, inputs))
        parameters = state.pop("params")
        return cls(network, parameters, state, centre * event, scale * event, names, squash=squash)

    def _started_anew(self, key: Array) -> Self:
        """With the variables that `create` draws from another key."""
        inputs = np.zeros((2, *self.centre.shape), np.float32)
        state = dict(initial_variables(self.network, key, inputs))
        return self.with_fit(state.pop("params"), state)

    @property
    def models(self) -> tuple["Model", ...]:
        """The model itself, as a tuple like that of every trained object."""
        return (self,)

    @property
    def description(self) -> str:
        """One line that names the network, its size and its inputs."""
        count = sum(map(np.size, jax.tree.leaves(self.parameters)))
        reads = ", ".join(map(str, self.names or ())) or f"events of shape {np.shape(self.centre)}"
        reads = textwrap.shorten(reads, 60, placeholder=" …")
        return f"{type(self.network).__name__} with {count:,} parameters, which reads {reads}"

    @property
    def variables(self) -> dict[str, Any]:
        """The parameters and the state, as `network.apply` takes them."""
        return {"params": self.parameters, **self.state}

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of one event's logits, which is () for a single one."""
        return _predict.eval_shape(self.network, self.variables, self.probe_inputs).shape[1:]

    @property
    def probe_inputs(self) -> Any:
        """A few fixed events, as the network takes them."""
        shape = (8, *self.centre.shape)
        return 2 * np.sin(np.arange(np.prod(shape)) ** 2).reshape(shape).astype(np.float32)

    def apply(self, inputs: Any) -> Array:
        """Return the logits for inputs that are standardised already."""
        return _predict(self.network, self.variables, inputs)

    def apply_in_blocks(self, inputs: Any) -> Array:
        """`apply` to any number of rows, with bounded memory and few compilations."""
        return self._in_blocks(inputs, _unchanged, _unchanged)

    def _in_blocks(self, rows: Any, prepare: Step, link: Step) -> Array:
        """link(apply(prepare(rows))). The host prepares a block while the device has the last."""
        if is_traced(rows, self.variables, self.centre, self.scale, self.squash):
            return link(self.apply(prepare(rows)))
        is_cpu = jax.default_backend() == "cpu"
        at_once = max(_NUMBERS_AT_ONCE * (1 if is_cpu else 64) // self.centre.size, 256)
        turns = max(at_once // _ROWS_IN_CACHE, 1) if is_cpu and len(rows) > at_once else 1
        at_once -= at_once % turns
        if self._has_its_own("apply"):
            return row_by_row(lambda block: link(self.apply(prepare(block))), rows, at_once=at_once)
        variables = jax.device_put(self.variables) if len(rows) > at_once else self.variables
        score = partial(_score, self.network, link, turns, variables)
        return row_by_row(lambda block: score(prepare(block)), rows, at_once=at_once)

    def with_fit(self, parameters: Any, state: Any, history: History | None = None) -> Self:
        """Return a copy with the parameters, the state and the history of a training."""
        return dataclasses.replace(self, parameters=parameters, state=state, history=history)

    def standardise(self, features: Any, what: str = "features") -> Any:
        """Return what the network is given. Outside `jit`, offsets are removed in float64."""
        values = self._events(features, what)
        rows = max(_NUMBERS_AT_ONCE // self.centre.size, 1)
        if len(values) <= rows or is_traced(values, self.centre, self.scale, self.squash):
            return self._scaled(values)
        inputs = np.empty(values.shape, np.float32)

        def fill(start: int) -> None:
            inputs[start : start + rows] = self._scaled(values[start : start + rows])

        list(threaded_map(fill, range(0, len(values), rows)))
        return inputs

    def _events(self, features: Any, what: str = "features") -> Any:
        values = feature_array(features, self.names, what, widen=False)
        if values.shape[1:] != self.centre.shape:
            raise InputError(
                f"The model takes events of shape {self.centre.shape}, one in each row, "
                f"but {what} has shape {values.shape}."
            )
        return values

    def _scaled(self, values: Any) -> Any:
        if not is_traced(values):
            # NumPy is slow over short rows, so a narrow table is laid out by columns.
            values = np.asarray(values, float, order="F" if self.centre.size < 16 else "C")
        inputs = values - self.centre
        inputs /= self.scale
        return (inputs if self.squash is None else self.squash(inputs)).astype(np.float32)

    def trained_on(self, loss: Loss, events: Any, **options: Any) -> Self:
        """Return a copy that `fit` has trained, with these of its options."""
        fitted = fit(loss, self.parameters, events, state=self.state, **options)
        return self.with_fit(fitted.parameters, fitted.state, fitted.history)

    @takes_one_event
    def logits(self, features: Any) -> Array:
        """Return the network's raw output: (events,) if it has one, else (events, outputs)."""
        return self._outputs(features, _unchanged)

    @takes_one_event
    def __call__(self, features: Any) -> Array:
        """Return each event's score from 0 to 1 or, with several outputs, its probabilities."""
        if self._has_its_own("logits"):
            return row_by_row(probabilities, self.logits(features))
        return self._outputs(features, probabilities)

    def _outputs(self, features: Any, link: Step) -> Array:
        if self._has_its_own("standardise"):
            return self._in_blocks(self.standardise(features), _unchanged, link)
        return self._in_blocks(self._events(features), self._scaled, link)

    def _has_its_own(self, method: str) -> bool:
        """Whether a subclass replaces a step, which the single pass of scoring would leave out."""
        return getattr(type(self), method) is not getattr(Model, method)


def _unchanged(values: Any) -> Any:
    return values


def probabilities(logits: Any) -> Array:
    return jax.nn.sigmoid(logits) if logits.ndim == 1 else jax.nn.softmax(logits)


def run_network(
    network: nn.Module, parameters: Any, state: Any, inputs: Any, context: Context
) -> tuple[Array, Any]:
    """The logits and the new state, for a loss under `fit`. The inputs are standardised.

    In training, dropout is on and batch statistics are updated.
    """
    variables = {"params": parameters, **state}
    if type(network) is MLP or not context.training:
        return _fastest_logits(network, variables, inputs), state
    logits, changed = network.apply(
        variables, inputs, **mode_arguments(network, True), rngs=context.key, mutable=list(state)
    )
    return _squeezed(logits), {**state, **changed}


def run_networks(
    networks: Sequence[nn.Module], parameters: Any, states: Any, inputs: Array, context: Context
) -> tuple[tuple[Array, ...], tuple[Any, ...]]:
    """`run_network` for several networks on the same inputs, each with its own key."""
    keys = jax.random.split(context.key, len(networks))
    outputs = [
        run_network(network, own, state, inputs, context._replace(key=key))
        for network, own, state, key in zip(networks, parameters, states, keys, strict=True)
    ]
    logits, states = zip(*outputs, strict=True)
    return logits, states


@partial(jax.jit, static_argnums=0)
def initial_variables(network: nn.Module, key: Array, inputs: Array) -> Any:
    if type(network) is MLP:
        return _initial_mlp(network, key, inputs.shape[-1])
    return network.init(key, inputs, **mode_arguments(network, False))


def _initial_mlp(network: MLP, key: Array, inputs: int) -> Any:
    """With flax's variances, but from one draw, which compiles several times faster."""
    shapes = list(zip((inputs, *network.widths), network.widths, strict=False))
    ends = np.cumsum([rows * columns for rows, columns in shapes])
    draws = jnp.split(jax.random.uniform(key, (ends[-1],), jnp.float32, -1, 1), ends[:-1])
    layers = {
        f"Dense_{depth}": {
            "kernel": draw.reshape(shape) * (3 / shape[0]) ** 0.5,
            "bias": jnp.zeros(shape[1], jnp.float32),
        }
        for depth, (shape, draw) in enumerate(zip(shapes, draws, strict=True))
    }
    return {"params": layers}


@partial(jax.jit, static_argnums=0)
def _predict(network: nn.Module, variables: Any, inputs: Array) -> Array:
    return _squeezed(network.apply(variables, inputs, **mode_arguments(network, False)))


def _fastest_logits(network: nn.Module, variables: Any, inputs: Array) -> Array:
    """`_predict`, in a form that may lack forward-mode derivatives."""
    if type(network) is MLP and inputs.ndim == 2:
        return _squeezed(network.on_columns(variables, inputs.T).T)
    return _predict(network, variables, inputs)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _score(network: nn.Module, link: Step, turns: int, variables: Any, inputs: Array) -> Array:
    parts = inputs.reshape(turns, len(inputs) // turns, *inputs.shape[1:])
    logits = jax.lax.map(partial(_fastest_logits, network, variables), parts)
    return link(logits.reshape(len(inputs), *logits.shape[2:]))


def mode_arguments(network: nn.Module, training: bool) -> dict[str, Any]:
    arguments = inspect.signature(network.__call__).parameters
    return {name: value == training for name, value in _MODES.items() if name in arguments}


def _squeezed(logits: Any) -> Array:
    if not isinstance(logits, Array):
        raise InputError(f"The network must return one array, not a {type(logits).__name__}.")
    return logits[:, 0] if logits.shape[1:] == (1,) else logits
