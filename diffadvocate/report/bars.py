"""Bars out to a shift, and the line of an interval. Only a limit is drawn solid."""

from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from diffadvocate.advocate.advice.scenarios import Kind
from diffadvocate.advocate.interval.figures import Interval
from diffadvocate.advocate.result import SIGNS, Direction
from diffadvocate.report.canvas import COLOURS, INK, open_frame

Look = Kind | Literal["slack"]


def _style(look: Look, colour: str) -> dict[str, Any]:
    styles: dict[Look, dict[str, Any]] = {
        "limit": {"facecolor": colour, "edgecolor": colour},
        "slack": {"facecolor": "white", "edgecolor": colour, "hatch": "//////"},
        "linearised": {"facecolor": "white", "edgecolor": colour, "linestyle": "--"},
        "found": {"facecolor": to_rgba(colour, 0.3), "edgecolor": "none"},
    }
    return styles[look]


def swatch(look: Look) -> Patch:
    return Patch(**_style(look, INK))


def draw_bar(
    axes: Axes, row: int, direction: Direction, look: Look, end: float, start: float = 0.0
) -> None:
    axes.barh(row, end - start, 0.6, start, **_style(look, COLOURS[direction]))


def origin(down: float, up: float) -> float:
    """Where both bars start. From zero, two shifts of one sign would hide each other."""
    return 0.0 if down <= 0 <= up else (down + up) / 2


def draw_interval(axes: Axes, row: int, interval: Interval, start: float = 0.0) -> Line2D:
    """A line with a dot at the correction. A one-sided one runs from `start` to its end."""
    ends = np.array([interval.low, interval.high])
    is_closed = np.isfinite(ends)
    style: dict[str, Any] = {"color": INK, "marker": "|", "markersize": 9, "markeredgewidth": 1.8}
    (line,) = axes.plot(
        np.where(is_closed, ends, start), [row, row], markevery=is_closed.tolist(), **style
    )
    axes.plot(interval.centre, row, "o", color=INK, markersize=5)
    return line


def label_end(
    axes: Axes, row: int, direction: Direction, at: float, text: str, floor: bool
) -> None:
    """A floor gets an arrow that points outwards, to where the truth may lie."""
    if floor:
        text = f"← {text}" if direction == "down" else f"{text} →"
    axes.annotate(
        text,
        (at, row),
        (5 * SIGNS[direction], 0),
        textcoords="offset points",
        ha="right" if direction == "down" else "left",
        va="center",
        fontsize="small",
        bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
    )


def frame_rows(axes: Axes, names: list[str], room: float) -> None:
    """Name the rows from the top down, with this share of the bars' span beside them for labels."""
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.use_sticky_edges = False
    axes.margins(x=room)
    axes.tick_params(axis="y", length=0)
    open_frame(axes)
    axes.spines["left"].set_visible(False)
