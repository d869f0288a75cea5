"""The bracket's far end under other slopes, tolerances, checks and features."""

from collections.abc import Mapping
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from diffadvocate.advocate.advice.advisor import Advice
from diffadvocate.advocate.advice.scenarios import Kind, Scenario, Sensitivity
from diffadvocate.advocate.result import DIRECTIONS, Target
from diffadvocate.report import bars, canvas
from diffadvocate.report.canvas import COLOURS, INK
from diffadvocate.report.lettering import plain
from diffadvocate.report.wording import KINDS, level, shift_text

MOST_CANDIDATES = 12
_LINES: dict[Kind, dict[str, Any]] = {
    "limit": {"marker": "o", "linestyle": "-"},
    "linearised": {"marker": "s", "linestyle": "--", "markerfacecolor": "white"},
    "found": {"marker": "x", "linestyle": ":"},
}


def plot_sensitivity(sensitivity: Sensitivity, target: Target | None = None) -> Figure:
    """Return a figure of the limit against the allowed slopes and the tolerances.

    With a result's `target`, the axis bears its name, and percentages where they apply.
    """
    both = {"allowed slopes": sensitivity.slope, "tolerances": sensitivity.tolerance}
    scans = {name: scan for name, scan in both.items() if scan}
    figure = canvas.new_figure(2.8)
    panels = figure.subplots(1, max(len(scans), 1), sharey=True, squeeze=False)[0]
    entries: dict[str, Artist] = {}
    for axes, (name, scan) in zip(panels, scans.items(), strict=False):
        entries |= _draw_scan(axes, scan)
        if scan is sensitivity.slope:
            axes.set_xscale("log")
        axes.minorticks_off()
        axes.set_xticks(list(scan), [f"× {factor:g}" for factor in scan])
        axes.set_xlabel(f"factor on the {name}")
    canvas.target_axis(panels[0].yaxis, target, width=32)
    canvas.legend_above(figure, entries)
    return figure


def _draw_scan(axes: Axes, scan: Mapping[float, Scenario]) -> dict[str, Artist]:
    entries: dict[str, Artist] = {}
    for kind, style in _LINES.items():
        if factors := sorted(factor for factor in scan if scan[factor].kind == kind):
            entries[KINDS[kind]] = Line2D([], [], color=INK, **style)
            for direction in DIRECTIONS:
                shifts = [getattr(scan[factor], direction) for factor in factors]
                axes.plot(factors, shifts, color=COLOURS[direction], **style)
    axes.axhline(0, color=INK, linewidth=0.6)
    axes.grid(axis="y", color="0.92")
    canvas.open_frame(axes)
    return entries


def plot_advice(advice: Advice, target: Target | None = None) -> Figure:
    """Return a figure of the interval and limits after each of the best checks, or a feature.

    With a result's `target`, the axis bears its name, and percentages where they apply.
    """
    rows = [(advice.current.name, advice.current)]
    rows += [(f"+ {each.name}", each) for each in advice.ranking[:MOST_CANDIDATES]]
    if len(advice.together) > 1:
        rows.append((f"+ the best {len(advice.together)} together", advice.together[-1]))
    rows += [(f"further feature: {each.name}", each) for each in advice.features]
    figure = canvas.new_figure(1.0 + 0.36 * len(rows))
    axes = figure.subplots()
    entries: dict[str, Artist] = {}
    for end in _ends(advice.current):
        axes.axvline(end, color="0.7", linewidth=0.8, zorder=0)
    for row, (_, each) in enumerate(rows):
        start = bars.origin(each.down, each.up)
        for direction, end in zip(DIRECTIONS, _ends(each), strict=True):
            text = shift_text(end, bool(target and target.relative))
            bars.draw_bar(axes, row, direction, each.kind, getattr(each, direction), start)
            bars.label_end(axes, row, direction, end, text, floor=each.kind == "found")
        entries[KINDS[each.kind]] = bars.swatch(each.kind)
        if each.interval:
            name = f"{level(each.interval.cl)} interval, whose ends are given"
            entries[name] = bars.draw_interval(axes, row, each.interval)
    bars.frame_rows(axes, [plain(name, 52) for name, _ in rows], room=0.2)
    axes.tick_params(axis="y", labelsize="small")
    canvas.target_axis(axes.xaxis, target, width=55)
    canvas.legend_above(figure, entries)
    return figure


def _ends(scenario: Scenario) -> tuple[float, float]:
    interval = scenario.interval
    return (interval.low, interval.high) if interval else (scenario.down, scenario.up)
