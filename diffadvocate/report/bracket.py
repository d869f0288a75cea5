"""The bracket: what was found, and what cannot be exceeded."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase

from diffadvocate.advocate.advice.scenarios import Kind
from diffadvocate.advocate.proof.format_1 import GridProof
from diffadvocate.advocate.result import SIGNS, Direction, Result, Side
from diffadvocate.report.bars import draw_bar, frame_rows, label_end, swatch
from diffadvocate.report.canvas import INK, legend_above, new_figure, target_axis
from diffadvocate.report.wording import KINDS

HEIGHT = 2.1


def plot_bracket(result: Result) -> Figure:
    """Return a figure of `found` and `limit` in each direction, with their statistical errors."""
    figure = new_figure(HEIGHT)
    draw_bracket(figure, result)
    return figure


def draw_bracket(figure: FigureBase, result: Result) -> None:
    axes, sides = figure.subplots(), result.sides.values()
    kinds: list[Kind] = ["found", "limit"]
    if any(side.linearised is not None for side in sides):
        kinds.append("linearised")
    for direction, side in result.sides.items():
        for row, kind in enumerate(kinds):
            _draw_figure(axes, row, direction, side, kind, result)
    longest = max(len(label.get_text()) for label in axes.texts)
    frame_rows(axes, list(kinds), room=max(0.25, 0.016 * longest))
    target_axis(axes.xaxis, result.target)

    all_limited = all(side.limit is not None for side in sides)
    entries = {"caused by an explicit w" if all_limited else KINDS["found"]: swatch("found")}
    if any(side.limit is not None for side in sides):
        names = ("limit, up to what is attained", "the rest of the limit, which may be slack")
        if result.has_estimated_limit:
            names = ("proved on a grid", "margin for finer grids, an estimate")
        entries |= zip(names, (swatch("limit"), swatch("slack")), strict=True)
    if "linearised" in kinds:
        entries[KINDS["linearised"]] = swatch("linearised")
    legend_above(figure, entries)


def _draw_figure(
    axes: Axes, row: int, direction: Direction, side: Side, kind: Kind, result: Result
) -> None:
    shift, error = getattr(side, kind), getattr(side, f"{kind}_error") or 0.0
    if shift is None:
        label_end(axes, row, direction, 0, "none proved" if kind == "limit" else "none", False)
        return
    solid = shift
    if kind == "limit" and isinstance(side.proof, GridProof):
        solid = side.proof.proved
    elif kind == "limit" and side.slack:
        solid = shift - SIGNS[direction] * side.slack
    draw_bar(axes, row, direction, kind, solid)
    if solid != shift:
        draw_bar(axes, row, direction, "slack", shift, start=solid)
    axes.errorbar(shift, row, xerr=error, color=INK, linewidth=1, capsize=2)
    outermost = SIGNS[direction] * max(SIGNS[direction] * shift + error, 0)
    floor = kind == "found" and side.limit is None
    label_end(axes, row, direction, outermost, result.target.format(shift, error), floor)
