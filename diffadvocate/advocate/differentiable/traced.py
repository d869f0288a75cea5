"""A problem whose numbers may be traced, read into arrays."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from diffadvocate._util.arrays import Array
from diffadvocate._util.inputs import is_traced
from diffadvocate.advocate.differentiable.bin_edges import crossings, equally_filled
from diffadvocate.errors import InputError
from diffadvocate.events.layout import addends
from diffadvocate.events.readout import Readout, arguments_of
from diffadvocate.events.terms import Ingredients, Terms, terms_of
from diffadvocate.problem.channel import Events, Quantity, quantity_name
from diffadvocate.problem.measurement import Bins, Sum
from diffadvocate.problem.problem import Problem


class TracedChannel(NamedTuple):
    terms: Terms
    """With weights that add up to 1 over the selected events."""
    features: list[Array]
    """The (events, features) input of each application."""


@dataclass(frozen=True, eq=False)
class TracedEvents(Events):
    """A whole channel. What is not traced gets the usual checks."""

    @property
    def passed(self) -> Array:
        cut = self.channel.cut
        if cut is None or not is_traced(flags := self.values_of(cut, is_smooth=False)):
            return super().passed
        return jnp.where((flags == 0) | (flags == 1), flags, np.nan)

    def checked(self, values: Any, what: str) -> Array:
        if not is_traced(values):
            return super().checked(values, what)
        if values.shape != (self.size,):
            raise InputError(
                f"In channel {self.name!r}, {what} must hold one number for each event, not "
                f"{values.shape}."
            )
        return values.astype(float)

    def values_of(self, quantity: Quantity, is_smooth: bool = True) -> Array:
        try:
            return super().values_of(quantity)
        except jax.errors.TracerArrayConversionError:
            assert callable(quantity)
            return self._on_host(quantity, is_smooth)

    def _on_host(self, function: Callable[..., Any], is_smooth: bool) -> Array:
        """A function written in NumPy, with its derivatives by central differences."""
        columns = {name: self.channel.columns[name] for name in self}
        fixed = {name: each for name, each in columns.items() if not is_traced(each)}
        traced = {name: each.astype(float) for name, each in columns.items() if name not in fixed}
        names, kind = list(traced) * is_smooth, jnp.result_type(float)

        def evaluated(given: dict[str, Array]) -> np.ndarray:
            own = {name: np.asarray(each, float) for name, each in (fixed | given).items()}
            rows = [function(own)]
            for name in names:
                step = 1e-6 * (abs(own[name]) + 1e-3 * abs(own[name]).mean()) + 1e-30
                up, down = (function(own | {name: own[name] + s}) for s in (step, -step))
                rows.append(np.subtract(up, down, dtype=float) / (2 * step))
            return np.array(rows, kind)

        frozen = jax.lax.stop_gradient(traced)
        shape = jax.ShapeDtypeStruct((1 + len(names), self.size), kind)
        value, *slopes = jax.pure_callback(evaluated, shape, frozen, vmap_method="sequential")
        changes = (s * (traced[n] - frozen[n]) for n, s in zip(names, slopes, strict=True))
        return self.checked(sum(changes, value), repr(quantity_name(function)))

    def edges(self, bins: Bins) -> Array:
        """For a count, those that `equally_filled` gives."""
        if bins.edges is not None:
            return bins.closed_edges()
        return equally_filled(self.values_of(bins.of), self.weights, self.passed, bins.size)


class TracedProblem:
    """The target and the checks as functions of the events' w."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        starts: dict[tuple[Sum, tuple], int] = {}
        readouts, self.size = [], 0
        for measurement in problem.measurements:
            # A count of bins takes its edges from the measurement's first channel with those bins.
            owners = {axis: term.channel for term in measurement.sums[::-1] for axis in term.bins}
            own = {}
            for term in (a for s in measurement.sums for a in addends(s, problem.backgrounds)):
                if (key := (term, tuple(owners[axis] for axis in term.bins))) not in starts:
                    starts[key], self.size = self.size, self.size + term.size
                own[term] = starts[key]
            readouts.append(Readout.of([measurement], own, problem.backgrounds))
        self.readout = Readout(*zip(*((*r.formulas, *r.positions) for r in readouts), strict=True))
        self.attention = np.concatenate([np.full(t.size, 1 / t.size) for t, _ in starts])
        """For each entry of the sums, one over the number of its bins."""
        names = dict.fromkeys(term.channel for term, _ in starts)
        self.events = {name: whole(problem, name) for name in names}
        self.channels = {name: self._channel(name, starts) for name in names}
        self.nominal_sums = self.sums([float(name not in problem.backgrounds) for name in names])
        self.intervals = self._intervals()
        """The lowest and the highest shift of each row of the checks."""

    def sums(self, w: Sequence[Array]) -> Array:
        """Given the w of each channel's events."""
        pairs = zip(self.channels.values(), w, strict=True)
        return sum(_sums(channel.terms, each) for channel, each in pairs)

    def _channel(self, name: str, starts: Mapping[tuple[Sum, tuple], int]) -> TracedChannel:
        events, read, problem = self.events[name], [], self.problem
        for (term, owners), start in starts.items():
            if term.channel == name:
                axes = [
                    (events.values_of(axis.of), self.events[owner].edges(axis))
                    for axis, owner in zip(term.bins, owners, strict=True)
                ]
                amounts = None if term.of is None else events.values_of(term.of)
                read.append(Ingredients(np.int32(start), amounts, axes))
        features = [
            [events[use.column(feature)] for feature in problem.allowed[use.map].features]
            for use in problem.applications(name)
        ]
        return _placed(read, events.weights * events.passed, features, self.size)

    def _intervals(self) -> Array:
        ends, readout = [jnp.empty((2, 0))], self.readout
        for index, check in enumerate((None, *self.problem.checks)):
            nominal = _nominal(readout, index, self.nominal_sums)
            if check is not None:
                ends.append(jnp.stack(check.allowed_shifts(nominal)))
            elif len(nominal) != 1:
                raise InputError(
                    f"The target {self.problem.target.name!r} must be one number, not "
                    f"{len(nominal)}. Choose one bin."
                )
        return jnp.concatenate(ends, axis=1)


_sums = jax.jit(Terms.sums)


@jax.jit(static_argnums=3)
def _placed(
    read: list[Ingredients], weights: Array, features: list[list[Array]], size: int
) -> TracedChannel:
    total = weights.sum()
    weights = weights / jnp.where(total > 0, total, np.nan)
    read = [*read, *(each for own in read for each in crossings(own))]
    terms = terms_of(read, weights, jnp.ones_like(weights), size)
    return TracedChannel(terms, [jnp.stack(each, axis=1) for each in features])


@jax.jit(static_argnums=(0, 1))
def _nominal(readout: Readout, index: int, sums: Array) -> Array:
    """A measurement's bins at w = 1; for a relative one, 1."""
    formula = readout.formulas[index]
    values = formula.value(arguments_of(sums, readout.positions[index]))
    return jnp.ones_like(values) if formula.relative else values


def whole(problem: Problem, name: str) -> TracedEvents:
    channel = problem.channels[name]
    arrays = [channel.columns[column] for column in channel.names]
    arrays += [channel.weights] * (not isinstance(channel.weights, str | None))
    if len(sizes := set(map(len, arrays))) != 1 or 0 in sizes:
        raise InputError(
            f"The columns and weights of channel {name!r} must have one length above 0, not "
            f"{sorted(sizes)}."
        )
    return TracedEvents(name, channel, slice(0, sizes.pop()))
