"""The worst cases of a mismodelling that is a few numbers."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import FigureBase
from matplotlib.gridspec import SubplotSpec

from diffadvocate.advocate.result import Result
from diffadvocate.problem.mismodellings.protocol import Allowed
from diffadvocate.report.canvas import COLOURS, INK, MARKERS, SHADE
from diffadvocate.report.lettering import plain
from diffadvocate.report.wording import WORST_CASES, number


def height_of_parameters(assumed: Allowed) -> float:
    return 0.7 + 0.35 * len(assumed.indices)


def draw_parameters(
    result: Result, name: str, assumed: Allowed, figure: FigureBase, place: SubplotSpec
) -> dict[str, Artist]:
    """Each number on a bar from its lower to its upper bound."""
    axes, rows = figure.add_subplot(place), assumed.indices
    low, high = np.atleast_1d(*assumed.range)
    axes.barh(rows, 1, height=0.7, color=SHADE)
    simulated = (assumed.unchanged - low) / (high - low)
    entries: dict[str, Artist] = {"simulated": axes.plot(simulated, rows, "|", color=INK, ms=14)[0]}
    for direction, side in result.sides.items():
        places = (side.w.shapes[name](rows[:, None]) - low) / (high - low)
        offset = 0.15 if direction == "down" else -0.15
        entries[WORST_CASES[direction]] = axes.plot(
            places, rows + offset, MARKERS[direction], color=COLOURS[direction]
        )[0]
    for row, ends in enumerate(zip(low, high, strict=True)):
        axes.text(-0.02, row, number(ends[0], 3), ha="right", va="center", fontsize="small")
        axes.text(1.02, row, number(ends[1], 3), ha="left", va="center", fontsize="small")
    labels = next(iter(result.sides.values())).w.moving[name] or [name]
    axes.set_yticks(rows, [plain(label, 28) for label in labels])
    axes.set(xticks=[], xlim=(-0.12, 1.12), ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel("from the lower to the upper bound")
    axes.spines[:].set_visible(False)
    axes.tick_params(left=False)
    return entries
