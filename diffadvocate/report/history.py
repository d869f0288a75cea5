"""How the search went."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from diffadvocate.advocate.result import Result
from diffadvocate.errors import InputError
from diffadvocate.report import canvas
from diffadvocate.report.canvas import COLOURS, INK
from diffadvocate.report.wording import KINDS, number


def plot_history(result: Result) -> Figure:
    """Return a figure of the shift at each training step or, for a limit, on each grid."""
    if not any(side.history is not None or side.proof for side in result.sides.values()):
        raise InputError("This result has neither a training history nor a limit from grids.")
    figure = canvas.new_figure(3.0)
    axes = figure.subplots()
    trained = any(side.history is not None for side in result.sides.values())
    for direction, side in result.sides.items():
        colour = COLOURS[direction]
        if side.history is not None:
            axes.plot(np.arange(1, len(side.history) + 1), side.history, color=colour, lw=0.8)
            axes.axhline(side.found, color=colour, linestyle="--")
        elif side.proof and side.limit is not None:
            axes.plot(side.proof.knots, side.proof.optima, "o-", color=colour)
            axes.axhline(side.limit, color=colour, linestyle="--")
    if trained:
        axes.set_xlabel("training step")
        labels = ["estimate on the training events", KINDS["found"]]
    else:
        axes.set(xscale="log", xlabel="knots of the grid")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter(FuncFormatter(lambda knots, _: number(knots)))
        labels = [
            "optimum on the grid",
            "estimated limit" if result.has_estimated_limit else KINDS["limit"],
        ]
    lines = Line2D([], [], color=INK), Line2D([], [], color=INK, linestyle="--")
    canvas.legend_above(figure, dict(zip(labels, lines, strict=True)))
    canvas.target_axis(axes.yaxis, result.target, width=30)
    canvas.open_frame(axes)
    return figure
