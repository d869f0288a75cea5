"""The worst-case maps, over the channels' distributions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure, FigureBase
from matplotlib.gridspec import SubplotSpec
from matplotlib.lines import Line2D

from diffadvocate.advocate.result import Direction, Result
from diffadvocate.errors import unknown_name
from diffadvocate.problem.problem import Problem
from diffadvocate.report import feature_axes
from diffadvocate.report.canvas import (
    COLOURS,
    INK,
    MARKERS,
    SIGNED_COLOURS,
    legend_above,
    new_figure,
    open_frame,
)
from diffadvocate.report.lettering import plain
from diffadvocate.report.map_view import PLANE_CELLS, MapView, Profile, map_view
from diffadvocate.report.parameters import draw_parameters, height_of_parameters
from diffadvocate.report.wording import WORST_CASES

MOST_COLUMNS = 4


@dataclass(frozen=True)
class Row:
    """A strip of panels: its height in inches, and what draws it."""

    height: float
    draw: Callable[[FigureBase, SubplotSpec], dict[str, Artist]]


def plot_maps(result: Result, problem: Problem, name: str | None = None) -> Figure:
    """Return a figure of each map's worst cases, over two of its features and along every one.

    With more than two features, the plane is a slice through the two that matter most.

    Args:
        name: that of one map. By default all are drawn.
    """
    if name is not None and name not in problem.maps:
        raise unknown_name("map", name, problem.maps)
    names = problem.maps if name is None else [name]
    rows = [row for each in names for row in map_rows(result, problem, each)]
    figure = new_figure(height_of(rows, problem))
    draw_rows(figure, rows)
    return figure


def map_rows(result: Result, problem: Problem, name: str) -> list[Row]:
    """The most telling row comes first."""
    for side in result.sides.values():
        problem.require_own(side.w)
    assumed = problem.allowed[name]
    if not assumed.features:
        return [Row(height_of_parameters(assumed), partial(draw_parameters, result, name, assumed))]
    view = map_view(result, problem, name)
    count = len(view.events.rulers)
    groups = np.array_split(np.arange(count), -(-count // MOST_COLUMNS))
    rows = [Row(2.2, partial(_draw_profiles, view, problem, each.tolist())) for each in groups]
    return rows if count == 1 else [Row(2.9, partial(_draw_planes, view, problem)), *rows]


def height_of(rows: Sequence[Row], problem: Problem) -> float:
    legend = max(0.35, 0.12 * len(problem.channels))
    return legend + sum(row.height for row in rows)


def draw_rows(figure: FigureBase, rows: Sequence[Row]) -> None:
    grid = figure.add_gridspec(len(rows), height_ratios=[row.height for row in rows])
    entries: dict[str, Artist] = {}
    for index, row in enumerate(rows):
        entries |= row.draw(figure, grid[index])
    if entries:
        entries = dict(sorted(entries.items(), key=lambda pair: pair[0] in WORST_CASES.values()))
        longest = max(len(line) for label in entries for line in label.split("\n"))
        legend_above(figure, entries, columns=min(len(entries), 140 // (longest + 6)))


def _channel_entries(view: MapView, problem: Problem) -> dict[str, Artist]:
    return {
        plain(name, 30): Line2D([], [], **feature_axes.channel_style(problem, name))
        for name in view.events.channels
    }


def _symbol(view: MapView, problem: Problem) -> str:
    if problem.maps[view.name].kind != "w":
        return plain(view.name, 20)
    return "w" if len(problem.maps) == 1 else plain(f"w of {view.name}", 14)


def _draw_planes(
    view: MapView, problem: Problem, figure: FigureBase, place: SubplotSpec
) -> dict[str, Artist]:
    across, upwards = (view.events.rulers[index] for index in view.pair)
    planes = {direction: view.plane(direction) for direction in view.shapes}
    centre, reach = view.assumed.unchanged, view.reach
    continuous = across.categories is None and upwards.categories is None
    grid = place.subgridspec(1, len(planes))
    panels = [figure.add_subplot(grid[column]) for column in range(len(planes))]
    for axes, (direction, plane) in zip(panels, planes.items(), strict=True):
        mesh = axes.pcolormesh(
            across.edges(PLANE_CELLS),
            upwards.edges(PLANE_CELLS),
            plane,
            cmap=SIGNED_COLOURS,
            norm=Normalize(centre - reach, centre + reach),
            rasterized=True,
        )
        if continuous:
            feature_axes.draw_contours(axes, problem, view.events, view.pair)
        feature_axes.lay_out(axes, "x", across)
        feature_axes.lay_out(axes, "y", upwards)
        sliced = ", other features at their medians" if len(view.events.rulers) > 2 else ""
        axes.set_title(WORST_CASES[direction] + sliced, fontsize="medium")
    symbol, meaning = _symbol(view, problem), plain(problem.maps[view.name].label, 30)
    label = f"{symbol} ({meaning})" if symbol == "w" else f"{symbol}\n({meaning})"
    bar = figure.colorbar(mesh, ax=panels, label=label, pad=0.02, aspect=25, extend="both")
    bar.ax.set_ylim(max(centre - reach, min(view.assumed.range[0], 0)), centre + reach)
    return _channel_entries(view, problem) if continuous else {}


def _draw_profiles(
    view: MapView, problem: Problem, features: list[int], figure: FigureBase, place: SubplotSpec
) -> dict[str, Artist]:
    grid = place.subgridspec(2, len(features), height_ratios=[2, 1])
    first: Axes | None = None
    lines: dict[str, Artist] = {}
    for column, feature in enumerate(features):
        ruler = view.events.rulers[feature]
        above = figure.add_subplot(grid[0, column], sharey=first)
        below = figure.add_subplot(grid[1, column], sharex=above)
        above.axhline(view.assumed.unchanged, color=INK, linewidth=0.6)
        for direction, profile in view.profiles[feature].items():
            discrete = ruler.categories is not None
            lines[WORST_CASES[direction]] = _draw_profile(above, direction, profile, discrete)
        feature_axes.draw_histograms(below, problem, view.events, feature)
        feature_axes.lay_out(below, "x", ruler)
        above.tick_params(labelbottom=False, labelleft=first is None)
        open_frame(above)
        open_frame(below)
        if first is None:
            first, averaged = above, "mean\n" if len(view.events.rulers) > 1 else ""
            above.set_ylabel(averaged + _symbol(view, problem), fontsize="small")
            below.set_ylabel("events", fontsize="small")
    return _channel_entries(view, problem) | lines


def _draw_profile(axes: Axes, direction: Direction, profile: Profile, discrete: bool) -> Line2D:
    colour, at = COLOURS[direction], profile.positions
    if discrete:
        at = at + (0.08 if direction == "up" else -0.08)
        axes.vlines(at, profile.low, profile.high, color=colour, alpha=0.2, linewidth=7)
        return axes.plot(at, profile.mean, MARKERS[direction], color=colour)[0]
    axes.fill_between(at, profile.low, profile.high, color=colour, alpha=0.15, linewidth=0)
    return axes.plot(at, profile.mean, color=colour, linewidth=1.8)[0]
