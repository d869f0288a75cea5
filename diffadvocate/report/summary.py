"""One picture of a result."""

from matplotlib.figure import Figure

from diffadvocate.advocate.result import Result
from diffadvocate.problem.problem import Problem
from diffadvocate.report import bracket, maps
from diffadvocate.report.canvas import new_figure


def plot_summary(result: Result, problem: Problem) -> Figure:
    """Return a figure with the worst-case maps above `found`, `limit` and the interval."""
    rows = [maps.map_rows(result, problem, name)[0] for name in problem.maps]
    heights = [maps.height_of(rows, problem), bracket.HEIGHT]
    figure = new_figure(sum(heights))
    above, below = figure.subfigures(2, height_ratios=heights, squeeze=False)[:, 0]
    maps.draw_rows(above, rows)
    bracket.draw_bracket(below, result)
    return figure
