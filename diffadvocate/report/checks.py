"""Every hard check and spectator under the worst cases."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from diffadvocate.advocate.result import SIGNS, Result
from diffadvocate.report import canvas
from diffadvocate.report.bin_axis import MOST_BINS_WITH_ERRORS, lay_out_bins, places
from diffadvocate.report.canvas import COLOURS, INK, MARKERS, SHADE
from diffadvocate.report.lettering import plain
from diffadvocate.report.outcomes import Compared, compared
from diffadvocate.report.wording import WORST_CASES


def plot_checks(result: Result) -> Figure:
    """Return a figure of each hard check's shift in its allowed interval, and each spectator's.

    Statistical checks have no such interval; `plot_agreement` draws them.
    """
    return checks_figure(compared(result))


def checks_figure(everything: list[Compared]) -> Figure:
    measurements = [each for each in everything if each.role != "statistical"]
    if not measurements:
        figure = canvas.new_figure(0.6)
        checks = "hard checks" if everything else "checks"
        figure.text(0.5, 0.5, f"There are no {checks} and no spectators.", ha="center", va="center")
        return figure
    single = [each for each in measurements if each.bins == 1]
    # Percentages can share an axis; anything else has units of its own.
    groups = [[each for each in single if each.common.relative]]
    groups += [[each] for each in single if not each.common.relative]
    groups = [group for group in groups if group]
    binned = [each for each in measurements if each.bins > 1]
    heights = [0.6 + 0.42 * len(group) for group in groups] + [2.0] * len(binned)
    figure = canvas.new_figure(0.35 + sum(heights))
    # Subfigures, so that the long names of one panel do not narrow the others.
    parts = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    for part, group in zip(parts, groups, strict=False):
        _draw_single(part.subplots(), group)
    for part, each in zip(parts[len(groups) :], binned, strict=True):
        _draw_binned(part.subplots(), each)
    entries: dict[str, Artist] = {
        WORST_CASES[d]: Line2D([], [], color=COLOURS[d], marker=MARKERS[d], linestyle="")
        for d in measurements[0].under
    }
    if measurements[0].is_hard:
        entries["allowed by the check"] = Patch(color=SHADE)
    canvas.legend_above(figure, entries)
    return figure


def _name(measurement: Compared, width: int) -> str:
    return plain(measurement.common.name + ("" if measurement.is_hard else " (spectator)"), width)


def _extent(group: list[Compared]) -> tuple[float, float]:
    """Room for zero, the shifts with their errors, and the finite ends of the intervals."""
    outcomes = [outcome for each in group for outcome in each.under.values()]
    marks = np.concatenate(
        [np.r_[0, o.shift - o.error, o.shift + o.error, o.low, o.high] for o in outcomes]
    )
    marks = marks[np.isfinite(marks)]
    room = 0.1 * np.ptp(marks) or 0.01
    return marks.min() - room, marks.max() + room


def _draw_single(axes: Axes, group: list[Compared]) -> None:
    extent = _extent(group)
    for row, each in enumerate(group):
        if each.is_hard:
            low, high = np.clip([each.common.low[0], each.common.high[0]], *extent)
            axes.barh(row, high - low, 0.8, low, color=SHADE)
        for direction, outcome in each.under.items():
            axes.errorbar(
                outcome.shift,
                row + 0.12 * SIGNS[direction],
                xerr=outcome.error,
                fmt=MARKERS[direction],
                color=COLOURS[direction],
            )
    axes.axvline(0, color=INK, linewidth=0.6)
    axes.set_yticks(range(len(group)), [_name(each, 40) for each in group], fontsize="small")
    axes.set(xlim=extent, ylim=(len(group) - 0.5, -0.5))
    relative = group[0].common.relative
    canvas.shift_axis(axes.xaxis, relative, "shift" if relative else "shift, in its own units")
    canvas.open_frame(axes)


def _draw_binned(axes: Axes, measurement: Compared) -> None:
    common, extent = measurement.common, _extent([measurement])
    bins, edges = places(measurement.bins)
    if measurement.is_hard:
        low, high = np.clip([common.low, common.high], *extent)
        axes.stairs(high, edges, baseline=low, fill=True, color=SHADE)
    for direction, outcome in measurement.under.items():
        colour, shift, error = COLOURS[direction], outcome.shift, outcome.error
        if len(bins) <= MOST_BINS_WITH_ERRORS:
            at = bins + 0.08 * SIGNS[direction]
            axes.errorbar(at, shift, error, fmt=MARKERS[direction], color=colour, markersize=5)
        else:
            band = {"baseline": shift - error, "fill": True, "alpha": 0.2}
            axes.stairs(shift + error, edges, color=colour, **band)
            axes.stairs(shift, edges, baseline=None, color=colour)
    lay_out_bins(axes, common.labels)
    axes.set_ylim(extent)
    axes.set_title(_name(measurement, 100), fontsize="medium", loc="left")
    canvas.shift_axis(axes.yaxis, common.relative, "shift")
