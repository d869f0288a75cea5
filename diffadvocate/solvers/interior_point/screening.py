"""Of many bins few bind, so a solver need heed only those rows that its steps would cross."""

import numpy as np

from diffadvocate.solvers.sparse_rows import SparseRows

# Rows are taken in up to this many at a time, or this share of those already heeded.
BATCH, GROWTH = 32, 0.25


class CrowdedError(Exception):
    """So many rows are in the way that it is quicker to heed them all."""


class Screen:
    """Rows that are left out until a step would cross them."""

    def __init__(self, rows: SparseRows, bounds: np.ndarray, most: int) -> None:
        self.rows, self.bounds, self.most = rows, bounds, most
        self.heeded = np.empty(0, int)

    def crossed(self, w: np.ndarray, onward: np.ndarray) -> tuple[np.ndarray, ...]:
        """The rows to heed from now on, their bounds and slacks for them; or nothing."""
        beyond = self.rows @ onward - self.bounds
        beyond[self.heeded] = -np.inf
        if not (count := np.count_nonzero(beyond > 0)):
            return ()
        new = np.argsort(-beyond)[: min(count, max(BATCH, int(GROWTH * len(self.heeded))))]
        self.heeded = np.r_[self.heeded, new]
        if len(self.heeded) > self.most:
            raise CrowdedError
        rows, bounds = np.asarray(self.rows[new]), self.bounds[new]
        return rows, bounds, np.maximum(bounds - rows @ w, beyond[new])
