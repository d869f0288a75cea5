"""Data against simulation, before and after the best fit."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase

from diffadvocate.advocate.interval.figures import Comparison
from diffadvocate.advocate.result import Result
from diffadvocate.errors import InputError, unknown_name
from diffadvocate.report import canvas
from diffadvocate.report.bin_axis import MOST_BINS_WITH_ERRORS, lay_out_bins, places
from diffadvocate.report.canvas import INK
from diffadvocate.report.lettering import plain

# With more bins, before and after each take the whole width.
MOST_BINS_SIDE_BY_SIDE = 100
SINGLES_IN_A_PANEL = 4
FIT_COLOUR, TOLERANCE_COLOUR, ERROR_COLOUR = "#008c5a", "#f0dfae", "#c5cbd1"


def plot_agreement(result: Result, check: str | None = None) -> Figure:
    """Return a figure of the data against the simulation, as it is and under the best-fitting map.

    Args:
        check: the name of one statistical check. By default all are drawn.
    """
    if result.agreement is None:
        raise InputError("This result holds no fit to statistical checks.")
    comparisons = [each for each in result.agreement.checks if check in (None, each.name)]
    if not comparisons:
        names = [each.name for each in result.agreement.checks]
        raise unknown_name("statistical check", str(check), names)
    return agreement_figure(panels_of(comparisons))


def panels_of(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Percentages without bins share panels, in which each check stands as a bin."""
    singles = [each for each in comparisons if len(each.labels) == 1 and each.relative]
    if len(singles) < 2:
        return list(comparisons)
    starts = range(0, len(singles), SINGLES_IN_A_PANEL)
    joined = [_joined(singles[start : start + SINGLES_IN_A_PANEL]) for start in starts]
    return [*joined, *(each for each in comparisons if each not in singles)]


def _joined(singles: Sequence[Comparison]) -> Comparison:
    fields = ("nominal", "observed", "error", "tolerance", "fitted")
    arrays = (np.concatenate([getattr(each, name) for each in singles]) for name in fields)
    return Comparison("Checks without bins", tuple(each.name for each in singles), True, *arrays)


def agreement_figure(panels: Sequence[Comparison]) -> Figure:
    heights = [3.3 if _is_stacked(each) else 2.0 for each in panels]
    figure = canvas.new_figure(0.3 + sum(heights))
    parts = figure.subfigures(len(panels), height_ratios=heights, squeeze=False)[:, 0]
    entries: dict[str, Artist] = {}
    for part, each in zip(parts, panels, strict=True):
        entries |= _draw_before_and_after(part, each)
    canvas.legend_above(figure, entries, columns=5)
    return figure


def _is_stacked(comparison: Comparison) -> bool:
    return len(comparison.labels) > MOST_BINS_SIDE_BY_SIDE


def _draw_before_and_after(figure: FigureBase, check: Comparison) -> dict[str, Artist]:
    stacked = _is_stacked(check)
    before, after = figure.subplots(*((2, 1) if stacked else (1, 2)), sharey=True)
    entries = _draw_data(before, check, check.observed)
    _draw_data(after, check, check.observed - check.fitted)
    edges = places(len(check.labels))[1]
    entries["best fit"] = before.stairs(
        check.fitted, edges, baseline=None, color=FIT_COLOUR, lw=1 if stacked else 1.6, zorder=3
    )
    name = plain(check.name, 70 if stacked else 36, lines=1)
    titles = f"{name}: before", "after the best fit"
    for axes, title in zip((before, after), titles, strict=True):
        lay_out_bins(axes, check.labels, 1 if stacked else 0.5)
        axes.set_title(title, fontsize="medium", loc="left")
        axes.use_sticky_edges = False
        label = "data / sim. − 1" if check.relative else "data − sim."
        canvas.shift_axis(axes.yaxis, check.relative, label)
        axes.label_outer()
    return entries


def _draw_data(axes: Axes, check: Comparison, distances: np.ndarray) -> dict[str, Artist]:
    """The tolerance lies around the simulation. So do the errors, where bars would merge."""
    centres, edges = places(len(distances))
    entries: dict[str, Artist] = {}

    def band(reach: np.ndarray, colour: str) -> Artist:
        return axes.stairs(reach, edges, baseline=-reach, fill=True, color=colour)

    if len(distances) <= MOST_BINS_WITH_ERRORS:
        bars = axes.errorbar(centres, distances, check.error, fmt="o", color=INK, ms=3.5, lw=1)
        entries["data"] = bars.lines[0]
    else:
        entries["data"] = axes.plot(centres, distances, "o", color=INK, ms=1.6, mew=0)[0]
        entries["± one error"] = band(check.tolerance + check.error, ERROR_COLOUR)
    if check.tolerance.any():
        entries["tolerance"] = band(check.tolerance, TOLERANCE_COLOUR)
    return entries
