"""The bracket: what was found, what cannot be exceeded, and the interval to quote."""

import math

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase

from diffadvocate.advocate.advice.scenarios import Kind
from diffadvocate.advocate.interval.figures import Interval
from diffadvocate.advocate.proof.format_1 import GridProof
from diffadvocate.advocate.result import SIGNS, Direction, Result, Side, Target
from diffadvocate.report.bars import draw_bar, draw_interval, frame_rows, label_end, origin, swatch
from diffadvocate.report.canvas import INK, legend_above, new_figure, target_axis
from diffadvocate.report.wording import KINDS, level

HEIGHT = 2.1


def plot_bracket(result: Result) -> Figure:
    """Return a figure of `found` and `limit` with their statistical errors, and the interval."""
    figure = new_figure(HEIGHT)
    draw_bracket(figure, result)
    return figure


def draw_bracket(figure: FigureBase, result: Result) -> None:
    axes, sides = figure.subplots(), result.sides.values()
    kinds: list[Kind] = ["found", "limit"]
    if any(side.linearised is not None for side in sides):
        kinds.append("linearised")
    start = origin(result.down.found, result.up.found) if result.down and result.up else 0.0
    for direction, side in result.sides.items():
        for row, kind in enumerate(kinds):
            _draw_figure(axes, row, direction, side, kind, result, start)
    names: list[str] = list(kinds)
    if interval := result.interval:
        draw_interval(axes, len(names), interval, start)
        _label_interval(axes, len(names), interval, result.target, start)
        names.append(f"{level(interval.cl)} interval")
    longest = max(len(label.get_text()) for label in axes.texts)
    frame_rows(axes, names, room=max(0.25, 0.016 * longest))
    target_axis(axes.xaxis, result.target)

    all_limited = all(side.limit is not None for side in sides)
    entries: dict[str, Artist] = {
        "caused by an explicit w" if all_limited else KINDS["found"]: swatch("found")
    }
    if any(side.limit is not None for side in sides):
        parts = ("limit, up to what is attained", "the rest of the limit, which may be slack")
        if result.has_estimated_limit:
            parts = ("proved on a grid", "margin for finer grids, an estimate")
        entries |= zip(parts, (swatch("limit"), swatch("slack")), strict=True)
    if "linearised" in kinds:
        entries[KINDS["linearised"]] = swatch("linearised")
    legend_above(figure, entries)


def _draw_figure(
    axes: Axes, row: int, direction: Direction, side: Side, kind: Kind, result: Result, start: float
) -> None:
    shift, error = getattr(side, kind), getattr(side, f"{kind}_error") or 0.0
    if shift is None:
        label_end(axes, row, direction, start, "none proved" if kind == "limit" else "none", False)
        return
    solid = shift
    if kind == "limit" and isinstance(side.proof, GridProof):
        solid = side.proof.proved
    elif kind == "limit" and side.slack:
        solid = shift - SIGNS[direction] * side.slack
    draw_bar(axes, row, direction, kind, solid, start)
    if solid != shift:
        draw_bar(axes, row, direction, "slack", shift, start=solid)
    # Heavy weights give an infinite error, which only the label can show.
    drawn = error if math.isfinite(error) else 0.0
    axes.errorbar(shift, row, xerr=drawn, color=INK, linewidth=1, capsize=2 * bool(drawn))
    outermost = _outside(direction, shift + SIGNS[direction] * drawn, start)
    floor = kind == "found" and side.limit is None
    label_end(axes, row, direction, outermost, result.target.format(shift, error), floor)


def _label_interval(axes: Axes, row: int, interval: Interval, target: Target, start: float) -> None:
    direction: Direction = "up" if math.isfinite(interval.high) else "down"
    end = interval.high if direction == "up" else interval.low
    text = " ".join(target.quote(interval)) if interval.is_two_sided else target.format(end)
    label_end(axes, row, direction, _outside(direction, end, start), text, False)


def _outside(direction: Direction, end: float, start: float) -> float:
    """Where a label is clear of a bar, even of one that runs the other way."""
    return min(end, start) if direction == "down" else max(end, start)
