"""LAPACK's band Cholesky, called so that other threads can run meanwhile.

SciPy's Python wrappers hold the interpreter's lock, which would leave all cores but one idle. Its
Cython entry points are the same routines, and ctypes releases the lock around them.
"""

import ctypes
import itertools
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.linalg import cython_lapack

# With no more columns than this, looking for their structure costs more than it saves.
FEW_COLUMNS = 16
SMALLEST_BLOCK = 64

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@cache
def _routine(name: str, arguments: int) -> Callable[..., None]:
    capsule = cython_lapack.__pyx_capi__[name]
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(
        _address_of(capsule, _name_of(capsule))
    )


def _call(name: str, *arguments: bytes | int | np.ndarray) -> None:
    info = ctypes.c_int()
    pointers = [
        each.ctypes.data
        if isinstance(each, np.ndarray)
        else ctypes.byref(ctypes.c_int(each))
        if isinstance(each, int)
        else each
        for each in arguments
    ]
    _routine(name, len(pointers) + 1)(*pointers, ctypes.byref(info))
    if info.value:
        raise np.linalg.LinAlgError(f"{name} failed with the code {info.value}.")


def _marks(columns: np.ndarray) -> np.ndarray:
    """Equal for equal columns, and opposite for opposite ones."""
    return np.einsum("i,ij->j", np.sqrt(np.arange(len(columns)) + 0.5), columns)


class BandCholesky:
    """L·Lᵀ of the matrix whose k-th lower diagonal is `band[k]`. It overwrites `band`."""

    def __init__(self, band: np.ndarray) -> None:
        self._factor = np.asfortranarray(band, np.float64)
        height, size = band.shape
        _call("dpbtrf", b"L", size, height - 1, self._factor, height)

    def solve(self, right: np.ndarray, transposed: bool = False, start: int = 0) -> np.ndarray:
        """L⁻¹·right, or L⁻ᵀ·right; with `start`, for the independent block that begins there."""
        solution = np.array(right, np.float64, order="F")
        height, size = len(self._factor), len(solution)
        assert start + size <= self._factor.shape[1]
        options = b"L", b"T" if transposed else b"N", b"N"
        shape = size, height - 1, solution.size // size
        _call("dtbtrs", *options, *shape, self._factor[:, start:], height, solution, size)
        return solution

    def has_structure(self, columns: np.ndarray) -> bool:
        """Whether `whitened` would spare enough of the work to be quicker than `solve`."""
        if columns.shape[1] <= FEW_COLUMNS:
            return False
        distinct, ends = columns[:, np.unique(abs(_marks(columns)), True)[1]], self._block_ends()
        felt = [np.count_nonzero(block.any(axis=0)) for block in np.split(distinct, ends[1:-1])]
        return bool(np.diff(ends) @ felt < 0.7 * columns.size)

    def whitened(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """W = L⁻¹·columns, and Wᵀ·W.

        The two ends of an interval give one column but for its sign, and a check of one map leaves
        the blocks of the others empty. Neither is worked out.
        """
        marks = _marks(columns)
        _, firsts, copies = np.unique(abs(marks), return_index=True, return_inverse=True)
        signs = np.where(marks == marks[firsts][copies], 1, -1)
        solved, products = np.zeros((len(firsts), len(columns))).T, np.zeros((len(firsts),) * 2)
        for start, stop in itertools.pairwise(self._block_ends()):
            own = columns[start:stop, firsts]
            felt = np.flatnonzero(own.any(axis=0))
            solved[start:stop, felt] = block = self.solve(own[:, felt], start=start)
            products[np.ix_(felt, felt)] += block.T @ block
        return solved[:, copies] * signs, products[np.ix_(copies, copies)] * np.outer(signs, signs)

    def _block_ends(self) -> list[int]:
        """Where no entry links what comes before to what comes after. Small blocks are joined."""
        height, size = self._factor.shape
        places = np.arange(size)
        reach = places + height - 1 - np.argmax(self._factor[::-1] != 0, axis=0)
        ends = np.flatnonzero(np.maximum.accumulate(reach) <= places) + 1
        is_kept = np.diff(ends, prepend=0) >= SMALLEST_BLOCK
        return list(dict.fromkeys([0, *ends[is_kept].tolist(), size]))
