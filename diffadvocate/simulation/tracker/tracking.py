"""True tracks go through the true tracker, and are fitted as if it were the nominal one."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from diffadvocate._util.inputs import as_numbers, is_traced
from diffadvocate._util.keys import as_key
from diffadvocate._util.random_numbers import Draws
from diffadvocate._util.sizes import padded
from diffadvocate.errors import InputError, unknown_name
from diffadvocate.physics import FourVector
from diffadvocate.simulation.detector import Detector
from diffadvocate.simulation.events import Events
from diffadvocate.simulation.tracker.geometry import Deviation, Tracker, by_kind, check_deviation
from diffadvocate.simulation.tracker.track_response import Truth, respond

NO_SMEARING = Detector(momentum_smearing=0.0, slope_resolution=0.0, scattering=0.0)
"""With this detector, `simulate` gives the true tracks that pass the usual cuts."""

NOMINAL = Tracker()
# A CPU is fastest while a block of tracks stays in its cache.
_CPU_BLOCK, _ACCELERATOR_BLOCK = 2048, 2**18
# A sample whose slowest and fastest tracks pass these is in MeV.
_IN_MEV = 1000.0, 14_000.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FittedTrack(FourVector):
    """A measured four-vector at the origin, with what else the fit gives.

    Attributes:
        charge: As measured.
        passed: Whether it passes the tracker's cuts. If not, its momentum is NaN.
        hits: How many planes recorded it.
        chi2: NaN if the hits are too few, or have no field between them.
        curvature_error: The fit's error on q/pz, in 1/GeV.
        residual_x: With axes (plane, track): the hit less the fitted track, kinks
            included, in millimetres. A lost hit has 0.
        residual_y: The same in y.
        true: The track that went in.
    """

    charge: Array
    passed: Array
    hits: Array
    chi2: Array
    curvature_error: Array
    residual_x: Array
    residual_y: Array
    true: FourVector

    @property
    def ndf(self) -> Array:
        """The fit's degrees of freedom: two for each hit, less its five parameters."""
        return 2 * self.hits - 5


def fit_tracks(
    key: Any,
    deviation: Deviation,
    tracks: FourVector,
    charge: ArrayLike,
    *,
    tracker: Tracker = NOMINAL,
) -> FittedTrack:
    """Measure true `tracks` of `charge` ±1 in a detector that deviates from `tracker`.

    A track that cannot cross the tracker raises an `InputError`; under `jit` it is NaN.

    Args:
        deviation: named parameters that are 0 in the nominal detector, such as {"field": 1e-3}.
        key: a key or a seed; or the noise itself, standard normal numbers as from `track_noise`.
            Either way the noise does not depend on the deviation.

    Returns:
        A `FittedTrack`, with the measured momentum of each track.

    >>> muon = FourVector(jnp.array([1.0]), jnp.array([0.5]), jnp.array([20.0]), 0.1057)
    >>> fitted = fit_tracks(jax.random.key(0), {"field": 1e-3, "x5": 0.02}, muon, +1)
    >>> round(float(fitted.pz[0]))
    20
    """
    deviation = check_deviation(deviation, tracker)
    if not isinstance(tracks, FourVector):
        raise InputError("tracks must be a FourVector(px, py, pz, mass), in GeV.")
    named = {name: getattr(tracks, name) for name in Truth._fields[:-1]} | {"charge": charge}
    truth = Truth(*(_floats(values, name) for name, values in named.items()))
    try:
        shape = np.broadcast_shapes(*(part.shape for part in truth))
    except ValueError:
        shapes = {name: part.shape for name, part in truth._asdict().items()}
        raise InputError(
            f"Give one number, or one for each track; the shapes are {shapes}."
        ) from None
    if not math.prod(shape):
        raise InputError("There are no tracks to fit.")
    fitted, sound = _fit_tracks(_key_or_noise(key, shape, tracker), deviation, truth, tracker)
    if not is_traced(sound) and not sound:
        raise InputError(
            "Every track needs a charge of +1 or −1, a finite momentum in GeV with pz above 0, a "
            "mass of 0 or more, and enough energy to reach the magnet. Cut the others, or convert "
            "from MeV."
        )
    return fitted


def fit_events(
    key: Any,
    deviation: Deviation,
    events: Events | Mapping[str, FourVector],
    charges: Mapping[str, ArrayLike],
    *,
    tracker: Tracker = NOMINAL,
) -> dict[str, FittedTrack]:
    """Run `fit_tracks` on those tracks that `charges` names, each with noise of its own.

    Returns:
        A `FittedTrack` for each of those names.

    >>> from diffadvocate.simulation import NO_SMEARING, b_to_jpsi_k, simulate
    >>> key, other_key = jax.random.split(jax.random.key(0))
    >>> events = simulate(key, b_to_jpsi_k(), 100, detector=NO_SMEARING)
    >>> muons = fit_events(other_key, {"curvature": 2e-5}, events, {"mup": +1, "mum": -1})
    >>> muons["mup"].px.shape
    (100,)
    """
    fitted = fit_tracks(key, deviation, *stacked(events, charges), tracker=tracker)
    return by_label(fitted, tuple(charges))


def stacked(
    events: Events | Mapping[str, FourVector], charges: Mapping[str, ArrayLike]
) -> tuple[FourVector, Array]:
    """The named tracks and their charges, with axes (track, event)."""
    tracks = events.tracks if isinstance(events, Events) else events
    if not isinstance(charges, Mapping) or not charges:
        raise InputError("charges must name the tracks, such as {'mup': +1, 'mum': -1}.")
    parts = []
    for label, charge in charges.items():
        if label not in tracks:
            raise unknown_name("track", label, tracks)
        track = tracks[label]
        if not isinstance(track, FourVector):
            raise InputError(f"{label!r} must be a FourVector; see FourVector.from_columns.")
        parts += [_floats(x, label) for x in (track.px, track.py, track.pz, track.mass, charge)]
    if len(shapes := {part.shape for part in parts} - {()}) != 1 or len(min(shapes)) != 1:
        raise InputError(f"Every track needs one value for each event; the shapes are {shapes}.")
    return _stack(parts)


@jax.jit
def _stack(parts: list[Array]) -> tuple[FourVector, Array]:
    parts = jnp.broadcast_arrays(*parts)
    *vector, charge = (jnp.stack(parts[index::5]) for index in range(5))
    return FourVector(*vector), charge


def by_label(fitted: FittedTrack, labels: tuple[str, ...]) -> dict[str, FittedTrack]:
    """Undo `stacked`."""
    return dict(zip(labels, _unstack(fitted), strict=True))


@jax.jit
def _unstack(fitted: FittedTrack) -> list[FittedTrack]:
    rows = range(len(fitted.px))
    return [jax.tree.map(itemgetter((..., row, slice(None))), fitted) for row in rows]


def track_noise(key: Any, shape: int | tuple[int, ...], tracker: Tracker = NOMINAL) -> Array:
    """Return the noise that `fit_tracks` draws from `key`, for tracks of this shape.

    Its first axis has a row for each plane for the kinks in x and y, then for the hits' errors in
    x and y and last, if there are cuts, for their loss.
    """
    return _track_noise(as_key(key), tuple(np.ravel(shape).tolist()), tracker)


def _floats(values: Any, name: str) -> Any:
    values = values if isinstance(values, Array) else as_numbers(values, name)
    return values.astype(jnp.result_type(float))


def _key_or_noise(key: Any, shape: tuple[int, ...], tracker: Tracker) -> Array:
    if not jnp.issubdtype(getattr(key, "dtype", int), jnp.floating):
        return as_key(key)
    wanted = ((5 if tracker.cuts else 4) * len(tracker.planes), *shape)
    if key.shape != wanted:
        raise InputError(f"The noise has shape {key.shape}, where these tracks need {wanted}.")
    if not is_traced(key) and not np.isfinite(key).all():
        raise InputError("The noise holds NaN or infinity. It must be standard normal numbers.")
    return key


def _in_blocks(
    function: Callable[[Any, Array], Any], columns: Any, key: Array, shape: tuple, tracker: Tracker
) -> Any:
    """`function(columns, noise)` of one block of tracks after another, joined in `shape`."""
    count = math.prod(shape)
    fewest = -(-count // (_CPU_BLOCK if jax.default_backend() == "cpu" else _ACCELERATOR_BLOCK))
    # Blocks that divide the tracks leave nothing to pad, which saves a copy.
    blocks = next((n for n in range(fewest, 2 * fewest) if count % n == 0), fewest)
    size = -(-count // blocks)

    fill = functools.partial(padded, length=blocks * size, axis=-1)

    def join(rows: Array) -> Array:
        rows = jnp.moveaxis(rows, 0, -2)
        return rows.reshape(*rows.shape[:-2], -1)[..., :count].reshape(rows.shape[:-2] + shape)

    # A gradient would otherwise keep every intermediate of every track.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def one(block: tuple[Array, Any]) -> Any:
        index, own = block
        if source.ndim:
            return function(own, lax.dynamic_slice_in_dim(source, index * size, size, axis=1))
        return function(own, _draw(source, index, size, tracker))

    # With the key that made the events, the noise must not repeat their random numbers.
    source = fill(key.reshape(len(key), -1)) if key.ndim else jax.random.fold_in(key, 2**31 - 1)
    columns = jax.tree.map(lambda column: fill(column.ravel()).reshape(blocks, size), columns)
    return jax.tree.map(join, lax.map(one, (jnp.arange(blocks), columns)))


def _draw(key: Array, block: Array, size: int, tracker: Tracker) -> Array:
    # The losses are drawn apart, so that turning on the cuts changes no other number.
    counts = [rows * len(tracker.planes) for rows in ((4, 1) if tracker.cuts else (4,))]
    return jnp.concatenate(
        [
            Draws(key, 2 * block + part, size, uniforms=0, azimuths=0, normals=rows).normal(rows)
            for part, rows in enumerate(counts)
        ]
    )


@functools.partial(jax.jit, static_argnums=1)
def _track_noise(key: Array, shape: tuple[int, ...], tracker: Tracker) -> Array:
    return _in_blocks(lambda _, noise: noise, None, key, shape, tracker)


@jax.jit
def _fit_tracks(
    key: Array, deviation: Deviation, truth: Truth, tracker: Tracker
) -> tuple[FittedTrack, Array]:
    truth = Truth(*jnp.broadcast_arrays(*truth))
    shape, kinds = truth.px.shape, by_kind(deviation, tracker)
    if tracker.cuts:
        kinds, truth = _without_gradients((kinds, truth))
    measure = functools.partial(respond, tracker, kinds)
    fields, sound = _in_blocks(measure, truth, key, shape, tracker)
    fields |= {name: jnp.stack(fields[name]) for name in ("residual_x", "residual_y")}
    sound = sound.all() & ((truth.pz.min() < _IN_MEV[0]) | (truth.pz.max() < _IN_MEV[1]))
    return FittedTrack(**fields, mass=truth.mass, true=FourVector(*truth[:4])), sound


@jax.custom_jvp
def _without_gradients(inputs: Any) -> Any:
    return inputs


@_without_gradients.defjvp
def _refuse(*_: Any) -> NoReturn:
    raise InputError(
        "A tracker with cuts has no gradient, since one would miss the hits and tracks that cross "
        "them. Leave the cuts out, or search with train_agent."
    )
