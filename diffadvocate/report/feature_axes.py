"""Axes along a feature, and the channels' distributions on them."""

from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import AsinhLocator, FuncFormatter, LogLocator, MaxNLocator, NullLocator
from scipy.ndimage import gaussian_filter

from diffadvocate.problem.problem import Problem
from diffadvocate.report.lettering import plain
from diffadvocate.report.population import Population, Ruler
from diffadvocate.report.wording import number

BINS = 32
CONTOUR_SHARE = 0.68
# None is near the blue and the orange that mean down and up.
_COLOURS = ("#111111", "#008c5a", "#9b3fa8", "#8a7400", "#707880")
_DASHES = ("-", "--", "-.", ":")


def channel_style(problem: Problem, channel: str) -> dict[str, Any]:
    return line_style(list(problem.channels).index(channel))


def line_style(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


def lay_out(axes: Axes, along: Literal["x", "y"], ruler: Ruler) -> None:
    axis = axes.xaxis if along == "x" else axes.yaxis
    options = {"linear_width": ruler.linear_width} if ruler.scale == "asinh" else {}
    getattr(axes, f"set_{along}scale")(ruler.scale, **options)
    if ruler.categories is not None:
        shown = range(0, len(ruler.categories), -(-len(ruler.categories) // 6))
        axis.set_ticks(shown, [number(ruler.categories[index]) for index in shown])
    elif ruler.scale == "linear":
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    else:
        steps = (1, 2, 5) if ruler.high < 100 * ruler.low else (1,)
        axis.set_major_locator(
            LogLocator(subs=steps, numticks=6)
            if ruler.scale == "log"
            else AsinhLocator(ruler.linear_width, numticks=7)
        )
        axis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
        axis.set_minor_locator(NullLocator())
    axes.set(**{f"{along}lim": (ruler.low, ruler.high), f"{along}label": plain(ruler.name, 28)})


def draw_histograms(axes: Axes, problem: Problem, events: Population, feature: int) -> None:
    """Each channel's share of Σu in each bin, which negative weights can take below zero."""
    ruler = events.rulers[feature]
    edges = ruler.edges(BINS)
    for name, entries in events.channels.items():
        positions = ruler.positions(entries.values[:, feature])
        sums, _ = np.histogram(positions, edges, weights=entries.weights)
        axes.stairs(sums / (entries.weights.sum() or 1), edges, **channel_style(problem, name))
    axes.set_yticks([0])


def draw_contours(axes: Axes, problem: Problem, events: Population, pair: list[int]) -> None:
    """Around the densest region that holds `CONTOUR_SHARE` of each channel's Σu."""
    across, upwards = (events.rulers[index] for index in pair)
    for name, entries in events.channels.items():
        edges = [across.edges(2 * BINS), upwards.edges(2 * BINS)]
        sums, _ = np.histogramdd(entries.values[:, pair], edges, weights=entries.weights)
        # Fewer events need more smoothing, by Scott's rule.
        density = gaussian_filter(sums, 13 * len(entries.weights) ** (-1 / 6))
        falling = np.sort(density, axis=None)[::-1]
        enough = np.cumsum(falling) >= CONTOUR_SHARE * entries.weights.sum()
        level = falling[enough.argmax()]
        if falling[-1] < level < falling[0]:
            style = channel_style(problem, name)
            axes.contour(
                across.centres(2 * BINS),
                upwards.centres(2 * BINS),
                density.T,
                [level],
                colors=style["color"],
                linestyles=style["linestyle"],
                linewidths=1.3,
            )
