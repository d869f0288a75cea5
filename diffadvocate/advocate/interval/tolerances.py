"""The tolerances of observed bins, as free offsets in a χ².

The χ² of residuals r is the least |W·(r − t)|² over all offsets t within the tolerances, where W
whitens. A bin that enters one whitened value just widens that value's interval. A bin that enters
several has one offset for them all, which is then an unknown of the program.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse

from diffadvocate.solvers.interior_point.mehrotra import Lattice, solve_on_lattice
from diffadvocate.solvers.sparse_rows import Rows, SparseRows

# Scales a χ² down to where the solver's absolute gap is a thousandth of a unit of it.
FIT_SOFTNESS = 1e3
# The direction of the pulls enters a proof, so they are settled further than a fit is.
PULLS_GAP = 1e-10


class Offsets(NamedTuple):
    """What tolerances can take off whitened values: up to ±`widths`, and `loads` @ u, |u| ≤ 1."""

    widths: np.ndarray
    loads: scipy.sparse.csr_array

    @classmethod
    def of(cls, whitening: scipy.sparse.csr_array, tolerances: np.ndarray) -> "Offsets":
        is_shared = ((whitening != 0).sum(axis=0) > 1) & (tolerances > 0)
        loads = whitening[:, is_shared] @ scipy.sparse.diags_array(tolerances[is_shared])
        return cls(abs(whitening) @ (tolerances * ~is_shared), scipy.sparse.csr_array(loads))

    def left_of(self, values: np.ndarray) -> np.ndarray:
        """The shortest whitened residuals that any offsets leave."""
        if self.loads.nnz and np.isfinite(values).all():
            is_mixed = np.diff(self.loads.indptr) > 0
            loads, own, widths = self.loads[is_mixed], values[is_mixed], self.widths[is_mixed]
            none = np.empty(0, int)
            lattice = with_offsets(Lattice(*[none] * 5), loads.shape[1])
            rows = scipy.sparse.vstack([loads, -loads]).toarray()
            bounds = np.r_[widths + own, widths - own]
            softness = np.full(len(bounds), FIT_SOFTNESS)
            best = solve_on_lattice(lattice, 0 * lattice.low, rows, bounds, PULLS_GAP, softness)
            values = values - self.loads @ best.x
        return values - values.clip(-self.widths, self.widths)


def with_offsets(lattice: Lattice, count: int) -> Lattice:
    """With so many further knots between −1 and 1, which no edge links."""
    ones = np.ones(count)
    return replace(lattice, low=np.r_[lattice.low, -ones], high=np.r_[lattice.high, ones])


def with_columns(rows: Rows, columns: scipy.sparse.csr_array) -> Rows:
    if not isinstance(rows, SparseRows):
        return np.c_[rows, columns.toarray()]
    shared = np.pad(rows.shared, [(0, 0), (0, columns.shape[1])])
    return SparseRows(scipy.sparse.hstack([rows.local, columns], "csr"), rows.loadings, shared)
