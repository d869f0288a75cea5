"""A binned target: each bin's figures, and how the bins move together."""

from collections.abc import Iterable

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from diffadvocate.advocate.interval.figures import Variations
from diffadvocate.advocate.result import Result
from diffadvocate.errors import InputError
from diffadvocate.report import canvas
from diffadvocate.report.bin_axis import MOST_BINS_WITH_ERRORS, lay_out_bins, places
from diffadvocate.report.canvas import COLOURS, INK, MARKERS, SIGNED_COLOURS
from diffadvocate.report.feature_axes import line_style
from diffadvocate.report.wording import bin_labels, level, number

MOST_SHAPES = 4
MOST_BINS_WITH_NUMBERS = 8


def plot_bins(result: Result) -> Figure:
    """Return a figure of the interval, the limits and what was found in each bin of the target."""
    if not result.bins:
        raise InputError("This result's target has no bins.")
    figure = canvas.new_figure(2.9)
    axes, (centres, edges) = figure.subplots(), places(len(result.bins))
    size = 5 if len(centres) <= MOST_BINS_WITH_ERRORS else 2
    entries = _draw_intervals(axes, result, size)
    for direction in result.sides:
        sides, colour = [each.sides[direction] for each in result.bins], COLOURS[direction]
        if any(side.limit is not None for side in sides):
            limits = _with_gaps(side.limit for side in sides)
            entries[f"limit {direction}"] = axes.hlines(limits, edges[:-1], edges[1:], colour)
        found = [side.found for side in sides]
        floor = ", only a floor" * all(side.limit is None for side in sides)
        entries[f"found {direction}{floor}"] = axes.plot(
            centres, found, MARKERS[direction], color=colour, markersize=size, alpha=0.6
        )[0]
    lay_out_bins(axes, bin_labels(result))
    axes.use_sticky_edges = False
    canvas.target_axis(axes.yaxis, result.target, width=26)
    canvas.legend_above(figure, entries, columns=6)
    return figure


def _draw_intervals(axes: Axes, result: Result, size: float) -> dict[str, Artist]:
    intervals = [each.interval for each in result.bins]
    if (first := next(filter(None, intervals), None)) is None:
        return {}
    centres, edges = places(len(intervals))
    low, high, centre = (
        _with_gaps(getattr(each, name, None) for each in intervals)
        for name in ("low", "high", "centre")
    )
    name = f"{level(first.cl)} interval"
    if not first.is_two_sided:
        ends = high if result.up else low
        return {f"end of the {name}": axes.hlines(ends, edges[:-1], edges[1:], INK, "dashed")}
    return {
        name: axes.bar(centres, high - low, 1, low, color="0.86", edgecolor="white")[0],
        "correction": axes.plot(centres, centre, "o", color=INK, markersize=size)[0],
    }


def _with_gaps(figures: Iterable[float | None]) -> np.ndarray:
    return np.array([np.nan if each is None else each for each in figures])


def plot_variations(result: Result) -> Figure:
    """Return a figure of a binned target's largest shape variations, and its bins' correlation."""
    if (variations := result.variations) is None:
        raise InputError("Only a binned target with an interval in every bin has variations.")
    figure = canvas.new_figure(3.0)
    shapes, matrix = figure.subplots(1, 2, width_ratios=[3, 2])
    edges = places(len(result.bins))[1]
    entries: dict[str, Artist] = {
        f"variation {index + 1}": shapes.stairs(
            shape, edges, baseline=None, linewidth=1.6, **line_style(index)
        )
        for index, shape in enumerate(variations.shapes[:MOST_SHAPES])
    }
    lay_out_bins(shapes, bin_labels(result), 0.5)
    canvas.shift_axis(shapes.yaxis, result.target.relative, "shift at η = +1")
    _draw_correlation(figure, matrix, variations)
    canvas.legend_above(figure, entries)
    return figure


def _draw_correlation(figure: Figure, axes: Axes, variations: Variations) -> None:
    correlation = variations.correlation
    edges = places(len(correlation))[1]
    mesh = axes.pcolormesh(
        edges, edges, correlation, cmap=SIGNED_COLOURS, vmin=-1, vmax=1, rasterized=True
    )
    if len(correlation) <= MOST_BINS_WITH_NUMBERS:
        for (row, column), value in np.ndenumerate(correlation):
            text = number(round(value, 2))
            axes.text(column + 1, row + 1, text, ha="center", va="center", fontsize="x-small")
    axes.locator_params(integer=True)
    axes.set(xlabel="bin number", ylabel="bin number")
    figure.colorbar(mesh, ax=axes, label="correlation", ticks=[-1, 0, 1])
