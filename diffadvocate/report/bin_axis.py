"""An axis of bins that are known only by their labels."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from diffadvocate.report.canvas import INK, open_frame
from diffadvocate.report.lettering import plain

# With more bins than this, markers and error bars run into each other.
MOST_BINS_WITH_ERRORS = 50
# Across a whole figure, in the ticks' small type.
LETTERS, MOST_NAMED_BINS = 110, 10


def places(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The bins' centres, which are their numbers, and their edges."""
    return np.arange(1, count + 1), np.arange(count + 1) + 0.5


def lay_out_bins(axes: Axes, labels: Sequence[str], share: float = 1.0) -> None:
    """Name all the bins or, if they are many, a few. The axes take this share of the width."""
    count, most = len(labels), int(share * MOST_NAMED_BINS)
    if count <= most:
        shown, names = np.arange(count), list(labels)
    else:
        # The middles of equal stretches, so that no label hangs over an end.
        few = max(most // 2, 3)
        shown = ((np.arange(few) + 0.5) * count / few).astype(int)
        names = [f"{index + 1}: {labels[index]}".removesuffix(": ") for index in shown.tolist()]
        axes.set_xlabel("bin number", fontsize="small", labelpad=1)
    width = int(share * LETTERS) // len(shown) - 1
    axes.set_xticks(shown + 1, [plain(name, width, lines=4) for name in names], fontsize="small")
    axes.set_xlim(0.5, count + 0.5)
    axes.axhline(0, color=INK, linewidth=0.6)
    open_frame(axes)
