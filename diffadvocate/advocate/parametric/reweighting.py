"""Hypotheses in which the parameters reweight simulated events."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from diffadvocate._util.elementwise import is_elementwise
from diffadvocate._util.sizes import with_room
from diffadvocate.advocate.parametric.hypothesis import Hypothesis
from diffadvocate.errors import InputError, unknown_name
from diffadvocate.events.layout import counted_quantities, lay_out_sums, with_edges
from diffadvocate.events.readout import Readout, nominal_values
from diffadvocate.events.reducer import Reducer
from diffadvocate.events.survey import survey
from diffadvocate.events.terms import Terms, ingredients, terms_of
from diffadvocate.problem.channel import Channel, Events
from diffadvocate.problem.measurement import Measurement

Weight = Callable[[Array, Mapping[str, Array]], ArrayLike]
Numbers = ArrayLike | Sequence[Any]

_TYPES = {"b": bool, "i": int, "u": int}


class MeasuredEvents:
    """Some channels, and what each event adds to the sums of some measurements."""

    def __init__(
        self,
        channels: Mapping[str, Any],
        measurements: Measurement | Sequence[Measurement],
        surveyed: Sequence[str] = (),
    ) -> None:
        asked = [measurements] if isinstance(measurements, Measurement) else list(measurements)
        if not asked or not all(isinstance(each, Measurement) for each in asked):
            raise InputError("measurements must be a list such as [efficiency('signal')].")
        self.channels: dict[str, Channel] = {}
        for name in dict.fromkeys(term.channel for each in asked for term in each.sums):
            if name not in channels:
                raise unknown_name("channel", name, channels)
            given = channels[name]
            self.channels[name] = given if isinstance(given, Channel) else Channel(given)
            if self.channels[name].apply is not None:
                raise InputError(
                    f"Channel {name!r} applies maps, which a hypothesis does not have. Leave "
                    "`apply` out, and give each channel its own w."
                )
        self.surveys = {
            name: survey(name, channel, [*surveyed, *counted_quantities(asked, name)], Reducer())
            for name, channel in self.channels.items()
        }
        self.measurements = [with_edges(each, self.surveys) for each in asked]
        self.starts, sum_channels = lay_out_sums(self.measurements)
        self.size = len(sum_channels)

    def terms(self, name: str) -> Iterator[tuple[Events, Terms]]:
        """Each slice of a channel, and its terms with the weights u/Σu."""
        for events in self.channels[name].slices(name):
            shares = events.weights / self.surveys[name].total_weight
            yield (
                events,
                terms_of(ingredients(events, self.starts), shares, events.passed, self.size),
            )

    def hypothesis(
        self,
        sums: Partial,
        nominal_sums: np.ndarray,
        measured: Numbers,
        expected: Numbers | None,
        **options: Any,
    ) -> Hypothesis:
        """`sums` is a function of the parameters, and `nominal_sums` its value for w = 1."""
        readout = Readout.of(self.measurements, self.starts)
        origin = np.concatenate(nominal_values(self.measurements, readout, nominal_sums))
        for name, given in (("measured", measured), ("expected", expected)):
            if given is not None and np.size(given) != origin.size:
                raise InputError(
                    f"The measurements give {origin.size} numbers, one for each bin, but "
                    f"{name} has {np.size(given)}."
                )
        if expected is not None:
            origin = np.ravel(np.asarray(expected, float))
            if not np.isfinite(origin).all():
                raise InputError(f"expected must hold finite numbers, not {origin}.")
        predict = Partial(_Predict(readout), sums, jnp.asarray(nominal_sums), jnp.asarray(origin))
        return Hypothesis(predict, measured, **options)


@dataclass(frozen=True)
class _Predict:
    readout: Readout

    def __call__(self, sums: Partial, nominal: Array, origin: Array, parameters: Array) -> Array:
        return _shifted(self.readout, sums(parameters), nominal, origin)


# With these two under `jit`, all that a new hypothesis has to trace anew is its w.
_weighted_sums = jax.jit(Terms.sums)


@partial(jax.jit, static_argnums=0)
def _shifted(readout: Readout, sums: Array, nominal: Array, origin: Array) -> Array:
    numerator, denominator = readout.fractions(sums, nominal)
    return origin + numerator / denominator


def reweighting(
    w: Weight | Mapping[str, Weight | None],
    channels: Mapping[str, Any],
    measurements: Measurement | Sequence[Measurement],
    measured: Numbers,
    *,
    error: Numbers | None = None,
    covariance: Numbers | None = None,
    bounds: Numbers,
    expected: Numbers | None = None,
) -> Hypothesis:
    """State the hypothesis that a w(parameters, events) of the efficiency explains `measured`.

    Args:
        w: takes the parameters and a channel's columns, and gives each event's true over simulated
            efficiency. It may be a dict by channel, where None means perfect modelling.
        channels: each name's `Channel`, or just its columns.
        measurements: what was measured, such as efficiencies and means of the channels.
        measured: a value for each bin of each measurement. For an efficiency, 1 means that data
            and simulation agree. `error`, `covariance` and `bounds` are as for `Hypothesis`.
        expected: the values without any mismodelling, such as theory's. Only the shifts from w = 1
            then come from the simulation, with far less noise. By default they are its own.

    Returns:
        A `Hypothesis`, for `minimise_chi2` or `train_agent`.
    """
    events = MeasuredEvents(channels, measurements)
    if not isinstance(w, Mapping):
        w = dict.fromkeys(events.channels, w)
    for name in w:
        if name not in channels:
            raise unknown_name("channel", name, channels, "w")
    # Checks the bounds, before w is tried inside them.
    box = Hypothesis(jnp.sum, measured, error=error, covariance=covariance, bounds=bounds)
    parts, nominal_sums = [], np.zeros(events.size)
    for name in events.channels:
        if name not in w:
            raise InputError(f"w has no function for channel {name!r}. For none, give None.")
        weight = w[name] or _perfect
        slices, by_slice = zip(*events.terms(name), strict=True)
        terms = jax.tree.map(lambda *arrays: np.concatenate(arrays), *by_slice)
        nominal_sums += terms.sums()
        centre = (box.low + box.high) / 2
        columns = _columns_read(weight, slices, centre)
        if is_elementwise(partial(weight, jnp.asarray(centre)), columns):
            # Channels of about one size then share a compiled search.
            weights, columns, terms = with_room(terms.weights, columns, terms)
            terms = replace(terms, weights=weights)
        parts.append(Partial(_ChannelSums(weight), *jax.device_put((columns, terms))))
    options = {"error": error, "covariance": covariance, "bounds": bounds}
    return events.hypothesis(Partial(_added, parts), nominal_sums, measured, expected, **options)


def _perfect(parameters: Array, events: Mapping[str, Array]) -> float:
    return 1.0


def _added(parts: Sequence[Partial], parameters: Array) -> Any:
    return sum(part(parameters) for part in parts)


def _columns_read(w: Weight, slices: Sequence[Events], parameters: Any) -> dict[str, np.ndarray]:
    read, size = _Reader(slices), slices[-1].rows.stop
    try:
        shape = jax.eval_shape(lambda at: jnp.asarray(w(at, read)), parameters).shape
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise InputError(
            "JAX cannot trace w. Write it with jax.numpy, and with jnp.where for an `if` or a mask."
        ) from error
    if shape not in ((), (size,)):
        raise InputError(
            f"w must give one number for each of the {size} events of channel "
            f"{slices[0].name!r}, not an array of shape {shape}."
        )
    return read.columns


class _Reader(Mapping[str, Array]):
    """A channel's columns, for tracing w. Only those that it asks for are read."""

    def __init__(self, slices: Sequence[Events]) -> None:
        self.slices = slices
        self.columns: dict[str, np.ndarray] = {}

    def __getitem__(self, name: str) -> Array:
        if name not in self.columns:
            values = np.concatenate([each[name] for each in self.slices])
            # Flags and whole numbers keep their type, for masks, indices and remainders.
            kind = np.asarray(self.slices[0].channel.columns[name][:1]).dtype.kind
            wide = _TYPES.get(kind, float)
            self.columns[name] = values.astype(wide, copy=False).astype(jnp.result_type(wide))
            if kind in "iu" and not np.array_equal(self.columns[name], values):
                raise InputError(f"{name!r} has whole numbers beyond 32 bits. Turn JAX's x64 on.")
        return jnp.zeros_like(self.columns[name])

    def __contains__(self, name: object) -> bool:
        # Reading it keeps the answer the same once w is compiled.
        return name in self.slices[0] and self[str(name)] is not None

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self.slices[0] else default

    def __iter__(self) -> Iterator[str]:
        return iter(self.slices[0])

    def __len__(self) -> int:
        return len(self.slices[0])


@dataclass(frozen=True, eq=False)
class _ChannelSums:
    """Never equal to another: w may read variables that have changed since it was compiled."""

    w: Weight

    def __call__(self, columns: Mapping[str, Array], terms: Terms, parameters: Array) -> Array:
        return _weighted_sums(terms, jnp.asarray(self.w(parameters, columns)))
