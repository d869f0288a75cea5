"""From weighted sums to the shifts of measurements, and their derivatives."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.interpreters.partial_eval import dce_jaxpr

from diffadvocate.errors import InputError
from diffadvocate.events.layout import addends
from diffadvocate.problem.fractions import Combination, Fraction, Quotient, Solved
from diffadvocate.problem.measurement import Measurement, Sum

# With more sums than this, a measurement's derivative is first tried bin by bin.
FEW_SUMS = 100


@dataclass(frozen=True)
class Formula:
    """A measurement without its names, so that equal ones share their compiled code."""

    function: Callable[..., Any]
    relative: bool
    shapes: tuple[tuple[int, ...], ...]

    def _split(self, sums: jax.Array) -> tuple[jax.Array, jax.Array]:
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes])
        parts = jnp.split(sums, ends[:-1])
        arguments = [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]
        if isinstance(self.function, Fraction):
            above, below = self.function.split(*arguments)
        else:
            above, below = self.function(*arguments), 1.0
        above, below = jnp.broadcast_arrays(above, below)
        return above.ravel(), below.ravel()

    def value(self, sums: jax.Array) -> jax.Array:
        above, below = self._split(sums)
        return above / below

    def fraction(self, sums: jax.Array, nominal_sums: jax.Array) -> jax.Array:
        """The shift, as a numerator stacked on a denominator that is 1 at w = 1.

        For a ratio of two sums both are linear in the sums, which keeps its checks exactly linear.
        """
        (above, below), (above_0, below_0) = self._split(sums), self._split(nominal_sums)
        scale = above_0 if self.relative else below_0
        return jnp.stack([(above - below * above_0 / below_0) / scale, below / below_0])


def _as_of_now(function: Callable[..., Any]) -> Callable[..., Any]:
    """A user's function may read variables that have changed, so its old code must not serve."""
    return function.as_of_now() if isinstance(function, Fraction) else partial(function)


@lru_cache(maxsize=256)
def _is_affine(formula: Formula, size: int) -> bool:
    """Whether the fraction's derivative, as a program, never reads the sums."""
    ones = np.ones(size, np.float32)
    program = jax.make_jaxpr(jax.jacfwd(formula.fraction))(ones, ones).jaxpr
    _, is_read = dce_jaxpr(program, [True] * len(program.outvars))
    return not is_read[0]


@partial(jax.jit, static_argnums=0)
def _expand(formula: Formula, sums: jax.Array, nominal_sums: jax.Array) -> tuple[jax.Array, ...]:
    slopes = jax.jacfwd(formula.fraction, argnums=(0, 1))(sums, nominal_sums)
    return formula.value(nominal_sums), formula.fraction(sums, nominal_sums), *slopes


@partial(jax.jit, static_argnums=0)
def _expand_along(
    formula: Formula, sums: jax.Array, nominal_sums: jax.Array, directions: jax.Array
) -> tuple[jax.Array, ...]:
    """As `_expand`, with the derivatives along a few directions only."""

    def moved(steps: jax.Array, nominal_steps: jax.Array) -> jax.Array:
        return formula.fraction(
            sums + steps @ directions, nominal_sums + nominal_steps @ directions
        )

    still = jnp.zeros(len(directions))
    slopes = jax.jacfwd(moved, argnums=(0, 1))(still, still)
    return formula.value(nominal_sums), moved(still, still), *slopes


def _read_by_bin(
    formula: Formula, spread: scipy.sparse.csr_array, sums: np.ndarray, nominal_sums: np.ndarray
) -> "Reading | None":
    """One derivative for each argument serves all bins, if no row reads another's bin."""
    sizes = np.array([np.prod(shape, dtype=int) for shape in formula.shapes])
    bins, firsts = sizes.max(), np.cumsum(sizes) - sizes
    if bins == 1 or not np.isin(sizes, (1, bins)).all():
        return None
    # One further, irregular direction shows whether that is so.
    probe = np.random.default_rng(0).uniform(1, 2, sizes.sum())
    directions = np.vstack([np.repeat(np.eye(len(sizes)), sizes, axis=1), probe])
    expansion = _expand_along(formula, spread @ sums, spread @ nominal_sums, directions)
    nominal, (above, below), *slopes = map(np.asarray, expansion)
    if len(above) != bins:
        return None
    by_argument, probed = np.split(np.concatenate(slopes), [len(sizes)], axis=2)
    columns = firsts + np.arange(bins)[:, None] * (sizes > 1)
    parts = by_argument * probe[columns]
    if not np.all(np.abs(parts.sum(axis=2) - probed[..., 0]) <= 1e-12 * np.abs(parts).sum(axis=2)):
        return None

    def dense(entries: np.ndarray) -> np.ndarray:
        starts = len(sizes) * np.arange(bins + 1)
        local = scipy.sparse.csr_array(
            (entries.ravel(), columns.ravel(), starts), (bins, len(probe))
        )
        return (local @ spread).toarray()

    nominal_slope = _quotient_rule(above, below, by_argument[2], by_argument[3])
    return Reading(nominal, above, below, *map(dense, (*by_argument[:2], nominal_slope)))


def _expand_solved(formula: Formula, sums: Any, nominal_sums: Any) -> tuple[Any, ...]:
    assert isinstance(formula.function, Solved)
    (value, slope), (nominal, nominal_slope) = map(
        formula.function.with_slope, (sums, nominal_sums)
    )
    plain = Formula(Quotient(1), formula.relative, ((),))
    *values, by_value, by_nominal = map(np.asarray, _expand(plain, value, nominal))
    return *values, by_value @ slope, by_nominal @ nominal_slope


Positions = tuple[tuple[int, ...], ...]
"""For each of a formula's arguments, the entries of the vector of sums that add up to it."""


@lru_cache(maxsize=256)
def _selection(positions: Positions, size: int) -> scipy.sparse.csr_array:
    entries, ends = np.concatenate(positions), np.cumsum([0, *map(len, positions)])
    return scipy.sparse.csr_array((np.ones(len(entries)), entries, ends), (len(positions), size))


def arguments_of(sums: jax.Array, positions: Positions) -> jax.Array:
    layers = np.array(list(itertools.zip_longest(*positions, fillvalue=len(sums))))
    return sums[layers[0]] if len(layers) == 1 else jnp.append(sums, 0)[layers].sum(axis=0)


class Reading(NamedTuple):
    """All measurements near one set of sums. A row is one bin of one measurement."""

    nominal: np.ndarray
    """Each row's function at w = 1, before any division by itself."""
    numerator: np.ndarray
    denominator: np.ndarray
    numerator_slope: np.ndarray
    """(rows, sums)."""
    denominator_slope: np.ndarray
    nominal_slope: np.ndarray
    """The derivative of the shifts by the sums at w = 1."""

    @property
    def shifts(self) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.numerator / self.denominator

    @property
    def shift_slope(self) -> np.ndarray:
        return _quotient_rule(
            self.numerator, self.denominator, self.numerator_slope, self.denominator_slope
        )


def _quotient_rule(
    above: np.ndarray, below: np.ndarray, above_slope: np.ndarray, below_slope: np.ndarray
) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return (above_slope - (above / below)[:, None] * below_slope) / below[:, None]


@dataclass(frozen=True)
class Readout:
    """Several measurements, as one hashable function of one vector of sums."""

    formulas: tuple[Formula, ...]
    positions: tuple[Positions, ...]

    @classmethod
    def of(
        cls,
        measurements: Sequence[Measurement],
        starts: Mapping[Sum, int],
        backgrounds: Mapping[str, str] | None = None,
    ) -> "Readout":
        def cells(term: Sum) -> list[tuple[int, ...]]:
            firsts = [starts[each] for each in addends(term, backgrounds or {})]
            return [tuple(first + cell for first in firsts) for cell in range(term.size)]

        formulas = [
            Formula(
                _as_of_now(m.function),
                m.relative,
                tuple((s.size,) if s.bins else () for s in m.sums),
            )
            for m in measurements
        ]
        positions = [tuple(cell for s in m.sums for cell in cells(s)) for m in measurements]
        return cls(tuple(formulas), tuple(positions))

    def is_fractional(self, index: int) -> bool:
        """Whether that measurement is linear in the sums, or a ratio of two such functions."""
        formula = self.formulas[index]
        if isinstance(formula.function, Fraction):
            return formula.function.is_linear(len(formula.shapes))
        return _is_affine(formula, len(self.positions[index]))

    def first(self, count: int) -> "Readout":
        return Readout(self.formulas[:count], self.positions[:count])

    def fractions(self, sums: jax.Array, nominal_sums: jax.Array) -> jax.Array:
        """Every row's numerator and denominator, (2, rows), for use inside `jit`."""
        parts: list[jax.Array] = []
        for formula, where in zip(self.formulas, self.positions, strict=True):
            if isinstance(formula.function, Combination):
                parts.append(jnp.stack(formula.function.split(*jnp.concatenate(parts, axis=1))))
                continue
            parts.append(formula.fraction(*(arguments_of(s, where) for s in (sums, nominal_sums))))
        return jnp.concatenate(parts, axis=1)

    def read_each(self, sums: np.ndarray, nominal_sums: np.ndarray) -> list[Reading]:
        """Each measurement's rows, in float64 on the host."""
        readings: list[Reading] = []
        for formula, positions in zip(self.formulas, self.positions, strict=True):
            if isinstance(formula.function, Combination):
                readings.append(_combined(formula.function, _joined(readings)))
                continue
            # One sum may be in several arguments, and its slopes then add.
            spread = _selection(positions, len(sums))
            is_solved = isinstance(formula.function, Solved)
            with jax.enable_x64():
                is_large = len(positions) > FEW_SUMS and not is_solved
                if is_large and (reading := _read_by_bin(formula, spread, sums, nominal_sums)):
                    readings.append(reading)
                    continue
                expand = _expand_solved if is_solved else _expand
                expansion = expand(formula, spread @ sums, spread @ nominal_sums)
            nominal, (above, below), *local_slopes = map(np.asarray, expansion)
            slopes = (np.stack(local_slopes).reshape(-1, len(positions)) @ spread).reshape(
                4, len(above), -1
            )
            nominal_slope = _quotient_rule(above, below, slopes[2], slopes[3])
            readings.append(Reading(nominal, above, below, slopes[0], slopes[1], nominal_slope))
        return readings

    def read(self, sums: np.ndarray, nominal_sums: np.ndarray) -> Reading:
        """All rows together."""
        return _joined(self.read_each(sums, nominal_sums))


def _joined(readings: Sequence[Reading]) -> Reading:
    return Reading(*map(np.concatenate, zip(*readings, strict=True)))


def _combined(function: Combination, earlier: Reading) -> Reading:
    # A row that takes no part may be undefined.
    _, *fields, nominal_slope = map(np.nan_to_num, earlier)
    values, slopes = function.split(*fields[:2]), function.split(*fields[2:])
    return Reading(0 * values[0], *values, *slopes, function.weights @ nominal_slope)


def nominal_values(
    measurements: Sequence[Measurement], readout: Readout, nominal_sums: np.ndarray
) -> list[np.ndarray]:
    """Each measurement's bins at w = 1; for a relative one, 1."""
    values = []
    readings = readout.read_each(nominal_sums, nominal_sums)
    for measurement, reading in zip(measurements, readings, strict=True):
        if not all(np.isfinite(field).all() for field in reading):
            raise InputError(
                f"{measurement.name!r}, or its derivative, is not finite at w = 1"
                + (", or it is relative to a value of 0." if measurement.relative else ".")
                + measurement.advice
            )
        values.append(reading.denominator if measurement.relative else reading.nominal)
    return values
