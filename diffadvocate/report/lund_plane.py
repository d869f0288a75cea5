"""Where jets radiate."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from diffadvocate.errors import InputError
from diffadvocate.jets.lund_tree import LundTrees
from diffadvocate.ml.training.features import event_weights
from diffadvocate.report import canvas
from diffadvocate.report.lettering import plain

# The share of the splittings that the axes may leave out at their soft and collinear ends.
_TAIL = 0.002


def plot_lund_plane(
    samples: Mapping[str, LundTrees],
    weights: Mapping[str, Any] | None = None,
    *,
    primary: bool = True,
    bins: int = 40,
) -> Figure:
    """Return a figure of the Lund plane, with a panel for each sample.

    It shows the splittings for each jet and unit of area in ln(1/Δ) and ln kt, where Δ is a
    splitting's angle and kt the softer branch's momentum across the harder.

    Args:
        samples: trees from `lund_trees`, by the name to show.
        weights: one for each jet, for the samples that have them.
        primary: only the splittings along each jet's harder branches, or else all.
    """
    weights = weights or {}
    if not isinstance(samples, Mapping) or not all(
        isinstance(trees, LundTrees) for trees in samples.values()
    ):
        raise InputError('samples must be trees by name, such as {"QCD": lund_trees(…)}.')
    if not any(trees.counts.any() for trees in samples.values()):
        raise InputError("No jet has a splitting, so the Lund plane is empty.")
    if unknown := set(weights) - set(samples):
        raise InputError(f"There are weights but no trees for {sorted(unknown)}.")
    points = [_points(name, trees, weights.get(name), primary) for name, trees in samples.items()]
    x, y, _ = np.concatenate(points, axis=1)
    edges = (
        np.histogram_bin_edges(x, bins, (x.min(), np.quantile(x, 1 - _TAIL))),
        np.histogram_bin_edges(y, bins, (np.quantile(y, _TAIL), y.max())),
    )
    area = np.outer(*map(np.diff, edges))
    densities = [np.histogramdd(own[:2].T, edges, weights=own[2])[0] / area for own in points]
    figure = canvas.new_figure(3.2)
    panels = figure.subplots(1, len(samples), sharex=True, sharey=True, squeeze=False)[0]
    limits = np.min(densities, initial=0), np.max(densities)
    for axes, name, density in zip(panels, samples, densities, strict=True):
        mesh = axes.pcolormesh(*edges, density.T, vmin=limits[0], vmax=limits[1], cmap="magma_r")
        axes.set(title=plain(str(name), 30), xlabel="ln(1/Δ)")
    panels[0].set_ylabel("ln kt")
    figure.colorbar(mesh, ax=panels, label=f"{'primary ' * primary}splittings / jet / area")
    return figure


def _points(name: str, trees: LundTrees, weights: Any, primary: bool) -> np.ndarray:
    weights = event_weights(weights, len(trees), f"weights of {name!r}")
    if not weights.sum() > 0:
        raise InputError(f"{name!r} needs jets, and weights with a positive sum.")
    shares = (weights / weights.sum())[trees.jet]
    points = np.stack([-trees.coordinate("ln_delta"), trees.coordinate("ln_kt"), shares])
    return points[:, trees.primary] if primary else points
