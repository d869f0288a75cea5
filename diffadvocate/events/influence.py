"""How much each event adds to each row's shift, and the products of that which give errors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from diffadvocate.solvers.sparse_rows import MOST_ROWS_OF_A_SUM, shared_columns, sparse_of

# The most numbers in a dense (rows, events) array.
MOST_ENTRIES = 2**23


class Influence:
    """z = Σ slopes @ terms, for some (rows, sums) slopes and as many (sums, events) terms.

    Each event's z is added up before anything is squared. A mean's sums can be far larger than its
    spread, and their squares would cancel to nothing but rounding.
    """

    def __init__(self, slopes: Sequence[np.ndarray]) -> None:
        self.local: list[scipy.sparse.csr_array] = []
        """With many rows, the part of the slopes that is sparse."""
        self.shared = list(slopes)
        """The rest, as `loadings` @ this."""
        if len(slopes[0]) <= MOST_ROWS_OF_A_SUM:
            return
        whole = scipy.sparse.hstack(list(map(sparse_of, slopes)), format="csr")
        is_shared = shared_columns(whole)
        dense = whole[:, is_shared].toarray()
        is_defined = np.isfinite(dense).all(axis=1, keepdims=True)
        # Orthogonal loadings leave all that cancels to be done in each event.
        loadings, triangle = np.linalg.qr(np.where(is_defined, dense, 0))
        self.loadings = np.where(is_defined, loadings, np.nan)
        shared = np.zeros((len(triangle), len(is_shared)))
        shared[:, is_shared] = triangle
        whole.data[is_shared[whole.indices]] = 0
        whole.eliminate_zeros()
        ends = np.cumsum([0, *(each.shape[1] for each in slopes)])
        parts = list(map(slice, ends[:-1], ends[1:]))
        self.local, self.shared = [whole[:, p] for p in parts], [shared[:, p] for p in parts]

    def products(self, terms: Sequence[scipy.sparse.csc_array]) -> np.ndarray:
        """Σ z·zᵀ over the events."""
        events, most = terms[0].shape[1], MOST_ENTRIES // max(len(self.shared[0]), 1)
        if events > most:
            halves = slice(events // 2), slice(events // 2, None)
            return np.add(*(self.products([each[:, half] for each in terms]) for half in halves))
        shared = _by_event(self.shared, terms)
        if not self.local:
            return shared.T @ shared
        local = _by_event(self.local, terms)
        half = local.T @ shared + self.loadings @ (shared.T @ shared) / 2
        dense = np.c_[half, self.loadings] @ np.c_[self.loadings, half].T
        return local.T @ local + dense

    def joined_products(
        self, terms: Sequence[scipy.sparse.csc_array], joining: scipy.sparse.csc_array
    ) -> np.ndarray:
        """The same for z @ joining, whose columns are sums of events."""
        if self.local or terms[0].shape[1] * len(self.shared[0]) > MOST_ENTRIES:
            return self.products([each @ joining for each in terms])
        # A few rows of z are far quicker to gather than the sparse terms.
        joined = joining.T @ _by_event(self.shared, terms)
        return joined.T @ joined


def _by_event(slopes: Sequence[Any], terms: Sequence[scipy.sparse.csc_array]) -> Any:
    """z as (events, rows); sparse if the slopes are."""
    return sum(each.T @ slope.T for slope, each in zip(slopes, terms, strict=True))
