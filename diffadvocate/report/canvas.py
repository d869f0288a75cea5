"""The look that all figures share. Fonts and their sizes follow the user's rcParams."""

from collections.abc import Mapping

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import FuncFormatter

from diffadvocate.advocate.result import Direction, Target
from diffadvocate.report.lettering import plain
from diffadvocate.report.wording import number

WIDTH = 9.0
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS: dict[Direction, str] = {"down": "#0072b2", "up": "#d55e00"}
MARKERS: dict[Direction, str] = {"down": "v", "up": "^"}
INK = "#33383d"
SHADE = "#dfe8df"
# Pale at both ends, so that contours and numbers on top stay legible.
SIGNED_COLOURS = LinearSegmentedColormap.from_list(
    "w", ["#4f94c4", "#b9d7ea", "#fbfbf9", "#f8cdae", "#e2803f"]
)


def new_figure(height: float) -> Figure:
    return Figure(figsize=(WIDTH, height), layout="constrained")


def open_frame(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)


def shift_axis(axis: Axis, relative: bool, label: str) -> None:
    """Shifts stay fractions in the data, and only their ticks read as percentages."""
    scale, unit = (100, "%") if relative else (1, "")
    axis.set_major_formatter(FuncFormatter(lambda x, _: number(round(scale * x, 12)) + unit))
    axis.set_label_text(label)


def target_axis(axis: Axis, target: Target | None, width: int = 70) -> None:
    """Without a target there is no telling whether shifts are fractions, so they stay numbers."""
    name = target.name if target else "target"
    shift_axis(axis, bool(target and target.relative), plain(f"shift of the {name}", width))


def legend_above(figure: FigureBase, entries: Mapping[str, Artist], columns: int = 4) -> None:
    labels = list(entries)
    # A legend may drop labels that start with an underscore, so they are set afterwards.
    legend = figure.legend(
        list(entries.values()),
        [" "] * len(labels),
        loc="outside upper center",
        ncols=columns,
        frameon=False,
        fontsize="small",
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
