"""The results of a likelihood fit, as measurements."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.interpolate
from jax import Array
from jax.typing import ArrayLike

from diffadvocate._util.float64 import with_float64
from diffadvocate.errors import InputError, unknown_name
from diffadvocate.problem.fractions import Solved
from diffadvocate.problem.measurement import Bins, Measurement, Sum, every_event
from diffadvocate.problem.observables.likelihood import most_likely

# A density is integrated over each bin at this many Gauss–Legendre points.
_POINTS, _POINT_WEIGHTS = np.polynomial.legendre.leggauss(8)


class Templates:
    """A component of a `Fit` whose shape was simulated at several values of one parameter.

    A cubic spline joins the histograms in each bin. A fit that ends beyond the values fails.

    Args:
        parameter: the parameter's name in the fit's `start`.
        values: its two or more values, in rising order.
        histograms: of shape (values, bins), each in any normalisation.
    """

    def __init__(self, parameter: str, values: Sequence[float], histograms: ArrayLike) -> None:
        knots, table = np.asarray(values, float), np.asarray(histograms, float)
        if knots.ndim != 1 or len(knots) < 2 or not np.all(np.diff(knots) > 0):
            raise InputError(f"Templates need two or more rising values of {parameter!r}.")
        if table.ndim != 2 or len(table) != len(knots):
            raise InputError(
                f"Templates need {len(knots)} histograms, not the shape {table.shape}."
            )
        self.parameter, self.knots = parameter, knots
        rows = [_histogram(row, f"A template for {parameter!r}") for row in table]
        spline = scipy.interpolate.CubicSpline(knots, rows)
        self.coefficients, self.is_filled = spline.c, np.any(rows, axis=0)
        # In a sparse bin the spline dips to zero or below, which no event could then fall in.
        is_sparse = spline(np.linspace(knots[0], knots[-1], 20 * len(knots))).min(axis=0) <= 0
        least = np.min(rows, axis=0, where=np.greater(rows, 0), initial=1.0)
        self.floors = 0.1 * least * ((is_sparse | ~np.all(rows, axis=0)) & self.is_filled)

    def __call__(self, parameters: Mapping[str, Array]) -> Array:
        value, knots = parameters[self.parameter], jnp.asarray(self.knots)
        piece = jnp.searchsorted(knots[1:-1], value)
        spline = jnp.polyval(jnp.asarray(self.coefficients)[:, piece], value - knots[piece])
        # A rounded floor, since the fit needs second derivatives.
        floors = np.where(self.floors > 0, self.floors, 1.0)
        return jnp.where(self.floors > 0, (spline + jnp.sqrt(spline**2 + floors**2)) / 2, spline)

    def covers(self, parameters: Mapping[str, Array]) -> Array:
        """Beyond its values a spline is a guess."""
        value, slack = parameters[self.parameter], 1e-6 * np.ptp(self.knots)
        return (value >= self.knots[0] - slack) & (value <= self.knots[-1] + slack)


Component = Callable[[Array, Mapping[str, Array]], ArrayLike] | Templates | ArrayLike


class FitResult(NamedTuple):
    """The fitted `parameters`, and the `yields` of the components, each by name."""

    parameters: dict[str, Array]
    yields: dict[str, Array]
    """Of each component within the bins, in the units of the contents."""


class Fit:
    """An extended, binned maximum-likelihood fit to one channel. Each component has a free yield.

    Args:
        channel: the name of the channel that is fitted.
        bins: the histogram's bins in one quantity, with finite edges.
        components: for each name a density `function(x, parameters)` in `jax.numpy`, a fixed
            histogram, or `Templates`. They need not be normalised.
        start: each free parameter's starting value, which should be near the truth.

    >>> peak = lambda x, p: jnp.exp(-0.5 * ((x - p["mass"]) / 0.1) ** 2)
    >>> fit = Fit("signal", Bins("m", np.linspace(5, 6, 41)), {"peak": peak}, {"mass": 5.3})
    >>> fit.parameter("mass").name
    'fitted mass of signal'
    """

    def __init__(
        self,
        channel: str,
        bins: Bins,
        components: Mapping[str, Component],
        start: Mapping[str, float] | None = None,
    ) -> None:
        if not isinstance(bins, Bins) or bins.edges is None or not np.isfinite(bins.edges).all():
            raise InputError("A fit needs Bins in one quantity, with finite edges.")
        if not isinstance(components, Mapping) or not components:
            raise InputError("A fit needs its components by name, as in {'peak': density}.")
        self.channel, self.bins, self.start = channel, bins, dict(start or {})
        self.components: dict[str, Any] = {
            name: each if callable(each) else _histogram(each, f"The component {name!r}")
            for name, each in components.items()
        }
        if len(self.start) + len(self.components) > bins.size:
            raise InputError(f"{bins.size} bins are too few for the fit's parameters and yields.")
        self.fingerprint()

    def parameter(self, which: str, *, name: str | None = None) -> Measurement:
        """Return a fitted parameter as a measurement, with shifts in the parameter's units."""
        if which not in self.start:
            raise unknown_name("parameter", which, self.start, "the fit")
        name = name or f"fitted {which} of {self.channel}"
        return self._measurement(name, list(self.start).index(which), relative=False)

    def yield_of(self, which: str, *, name: str | None = None) -> Measurement:
        """Return a component's fitted yield as a measurement, with relative shifts."""
        if which not in self.components:
            raise unknown_name("component", which, self.components, "the fit")
        index = len(self.start) + list(self.components).index(which)
        name = name or f"fitted {which} yield of {self.channel}"
        return self._measurement(name, index, relative=True)

    def __call__(self, contents: ArrayLike) -> FitResult:
        """Fit a histogram with these bin contents. This works under `jit`, `vmap` and `grad`.

        Returns:
            The `parameters` and `yields` by name, which are NaN if the fit fails.
        """
        contents = jnp.asarray(contents, float)
        if contents.shape != (self.bins.size,):
            raise InputError(f"The fit has {self.bins.size} bins, not the shape {contents.shape}.")
        shapes, yields = jnp.split(_fitted(_Solver(self).as_of_now(), contents), [len(self.start)])
        return FitResult(
            dict(zip(self.start, shapes, strict=True)),
            dict(zip(self.components, yields, strict=True)),
        )

    def fingerprint(self) -> bytes:
        """The model near the start, which tells whether a density has changed since."""
        start = np.array(list(self.start.values()), float)
        with jax.ensure_compile_time_eval(), jax.enable_x64():
            places = (start + nudge * (abs(start) + 1e-3) for nudge in (0, 1e-3))
            probes = np.stack([self.shapes(jnp.asarray(place)) for place in places])
        for name, shape in zip(self.components, probes[0], strict=True):
            if not np.all(shape >= 0):
                raise InputError(
                    f"At the fit's start, {name!r} is negative, not finite, or zero in every bin."
                )
        return start.tobytes() + probes.tobytes()

    def shapes(self, values: Array) -> Array:
        """Each component's share in each bin."""
        parameters = _Named(zip(self.start, values, strict=True))
        edges = np.asarray(self.bins.edges)
        widths = np.diff(edges)[:, None]
        points = jnp.asarray(edges[:-1, None] + widths * (_POINTS + 1) / 2)
        rows = []
        for name, component in self.components.items():
            if isinstance(component, Templates):
                row = component(parameters)
            elif callable(component):
                try:
                    density = component(points.ravel(), parameters) * jnp.ones(points.size)
                except jax.errors.JAXTypeError as error:
                    raise InputError(f"Write the density {name!r} with jax.numpy.") from error
                # Beyond a threshold, the root of a clipped value has a derivative of 0·∞.
                density = jnp.where(density == 0, 0, density)
                row = jnp.sum(density.reshape(points.shape) * widths * _POINT_WEIGHTS, axis=1)
            else:
                row = jnp.asarray(component)
            if row.shape != (self.bins.size,):
                raise InputError(f"{name!r} has {row.size} bins, but the fit {self.bins.size}.")
            rows.append(row / row.sum())
        return jnp.stack(rows)

    @property
    def used_bins(self) -> np.ndarray:
        """Those in which some component can expect events. The others say nothing of any."""
        used = np.zeros(self.bins.size, bool)
        for each in self.components.values():
            used |= each.is_filled if isinstance(each, Templates) else callable(each) or each > 0
        return used

    def covers(self, values: Array) -> Array:
        parameters = dict(zip(self.start, values, strict=True))
        templates = (each for each in self.components.values() if isinstance(each, Templates))
        return jnp.all(jnp.array([True, *(each.covers(parameters) for each in templates)]))

    def _measurement(self, name: str, index: int, relative: bool) -> Measurement:
        contents = Sum(self.channel, every_event, self.bins)
        return Measurement(name, [contents], _Fitted(_Solver(self), index), relative)


class _Named(dict[str, Array]):
    def __missing__(self, name: str) -> Array:
        raise unknown_name("parameter", name, self, "the fit's `start`")


@dataclass(frozen=True)
class _Solver:
    """From the contents to the parameters and yields, and their slopes. It needs x64."""

    fit: Fit
    fingerprint: bytes = b""

    def as_of_now(self) -> "_Solver":
        return replace(self, fingerprint=self.fit.fingerprint())

    def __call__(self, contents: Array) -> tuple[Array, Array]:
        count, parts = len(self.fit.start), len(self.fit.components)
        start = jnp.asarray(np.r_[list(self.fit.start.values()), np.full(parts, 1 / parts)])
        used = self.fit.used_bins
        total = jnp.abs(contents.astype(float) * used).sum()
        values, slopes = most_likely(
            lambda at: at[count:] @ self.fit.shapes(at[:count]), start, contents * used / total
        )
        units = jnp.ones_like(values).at[count:].set(total)
        units = jnp.where(self.fit.covers(values[:count]), units, jnp.nan)
        values, slopes = values * units, slopes * used * units[:, None] / total
        return values.astype(contents.dtype), slopes.astype(contents.dtype)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _fitted(solver: _Solver, contents: Array) -> Array:
    return with_float64(solver, contents)[0]


@_fitted.defjvp
def _fitted_slope(solver: _Solver, at: tuple[Array], along: tuple[Array]) -> tuple[Array, Array]:
    values, slopes = with_float64(solver, *at)
    return values, jnp.sum(slopes * along[0], axis=1)


@dataclass(frozen=True)
class _Fitted(Solved):
    solver: _Solver
    index: int

    advice = (
        " The fit did not converge, cannot tell its parameters apart, or ended beyond its "
        "templates' values. Start it nearer to the truth, fix a parameter, widen the templates, "
        "or add a component that covers every filled bin."
    )

    def as_of_now(self) -> "_Fitted":
        return replace(self, solver=self.solver.as_of_now())

    def split(self, *sums: Any) -> tuple[Any, Any]:
        return _fitted(self.solver, sums[0])[self.index], 1.0

    def with_slope(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, slopes = map(np.asarray, with_float64(self.solver, jnp.asarray(sums)))
        return values[self.index, None], slopes[self.index, None]


def _histogram(given: Any, what: str) -> np.ndarray:
    contents = np.asarray(given, float)
    if contents.ndim != 1 or not (np.all(contents >= 0) and 0 < contents.sum() < np.inf):
        raise InputError(f"{what} must be a histogram with finite contents of 0 or more.")
    return contents / contents.sum()
