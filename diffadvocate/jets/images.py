"""Jets as pictures of where their transverse momentum goes."""

import functools
from typing import Any

import numpy as np
from scipy.special import ndtr

from diffadvocate._util.settings import COUNT, NOT_NEGATIVE, POSITIVE
from diffadvocate.jets.particles import read_particles
from diffadvocate.jets.substructure import azimuth_difference

_JETS_AT_ONCE = 512
# Straight lines between so many points to a standard deviation follow Φ to 10⁻⁸.
_STEPS, _TAIL = 2048, 9


def jet_images(
    constituents: Any, pixels: int = 16, *, reach: float = 0.8, blur: float = 0.5
) -> np.ndarray:
    """Turn jets into images, as an autoencoder takes them.

    A jet is centred on its pT-weighted mean, turned so that it is widest along the first axis,
    and mirrored so that the upper half of each axis holds more pT. What falls outside is lost.

    Args:
        constituents: as `lund_trees` takes them.
        reach: the distance in rapidity and φ from the centre to each edge.
        blur: the standard deviation, in pixels, of a Gaussian that spreads each constituent.

    Returns:
        Each pixel's share of its jet's summed pT, as (jets, pixels, pixels) in float32.

    >>> jet_images([[[30, 0.0, 0.0], [10, 0.4, 0.0]]], 3, reach=0.6, blur=0)[0, :, 1].tolist()
    [0.25, 0.75, 0.0]
    """
    COUNT.check(pixels=pixels)
    POSITIVE.check(reach=reach)
    NOT_NEGATIVE.check(blur=blur)
    particles = read_particles(constituents)
    counts = particles.counts
    starts = np.cumsum(counts) - counts
    images = np.zeros((len(counts), pixels, pixels), np.float32)
    edges = np.linspace(-reach, reach, pixels + 1)
    width = max(blur, 1e-9) * 2 * reach / pixels
    # Jets of like size go together, so that little is padding.
    order = np.argsort(counts)[(counts == 0).sum() :]
    for first in range(0, len(order), _JETS_AT_ONCE):
        jets = order[first : first + _JETS_AT_ONCE]
        place = np.arange(counts[jets].max())
        real = place < counts[jets, None]
        rows = starts[jets, None] + place * real
        shares = particles.pt[rows] * real
        shares /= shares.sum(1, keepdims=True)
        positions = _aligned(shares, particles.rapidity[rows], particles.phi[rows])
        along, across = _spread(positions / width, edges / width).swapaxes(0, 1)
        images[jets] = (along * shares).swapaxes(0, 1) @ across.transpose(1, 2, 0)
    return images


def _spread(centres: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The shares of unit Gaussians between the edges, with those along a new first axis."""
    values, rises = _cumulative_table()
    below = np.empty((len(edges), *centres.shape))
    for edge, row in zip(edges, below, strict=True):
        places = (np.clip(edge - centres, -_TAIL, _TAIL) + _TAIL) * _STEPS
        steps = places.astype(np.intp)
        row[:] = values.take(steps) + rises.take(steps) * (places - steps)
    return np.diff(below, axis=0)


@functools.cache
def _cumulative_table() -> tuple[np.ndarray, np.ndarray]:
    """Φ and its rise to the next point. To look it up is several times faster than `ndtr`."""
    values = ndtr(np.linspace(-_TAIL, _TAIL, 2 * _TAIL * _STEPS + 1))
    return values, np.diff(values, append=1.0)


def _aligned(shares: np.ndarray, rapidity: np.ndarray, phi: np.ndarray) -> np.ndarray:
    """The two coordinates in the image, as (2, jets, particles)."""

    def mean(values: np.ndarray) -> np.ndarray:
        return (shares * values).sum(-1, keepdims=True)

    points = rapidity + 1j * azimuth_difference(phi, np.angle(mean(np.exp(1j * phi))))
    points -= mean(points)
    points *= np.exp(-0.5j * np.angle(mean(points**2)))
    positions = np.stack([points.real, points.imag])
    return np.where(mean(np.sign(positions)) < 0, -positions, positions)
