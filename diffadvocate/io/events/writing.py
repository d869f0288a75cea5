"""Writing columns as an event file."""

import os
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from diffadvocate._util.atomic import atomic_path
from diffadvocate._util.overwriting import require_replaceable
from diffadvocate.errors import InputError
from diffadvocate.io.events.table import BATCH_ROWS

TREE_NAME = "DecayTree"

Arrays = Mapping[str, np.ndarray]


def write_events(
    path: str | os.PathLike[str], columns: Mapping[str, ArrayLike], *, overwrite: bool = True
) -> None:
    """Write columns of numbers, atomically, as .root, .parquet, .csv or .npz by the suffix.

    A ROOT file holds one TTree, named DecayTree.
    """
    require_writable_format(path)
    arrays = {name: np.asarray(column) for name, column in columns.items()}
    shapes = {array.shape for array in arrays.values()}
    if len(shapes) != 1 or len(shapes.pop()) != 1:
        listed = {name: array.shape for name, array in arrays.items()}
        raise InputError(f"{path} needs flat columns of one length, not {listed}.")
    with atomic_path(path) as temporary:
        _WRITERS[temporary.suffix.lower()](temporary, arrays)
        # Another job may have taken the name while the events were produced and written.
        require_replaceable(path, overwrite)


def require_writable_format(path: str | os.PathLike[str]) -> None:
    """Refuse a suffix that `write_events` would refuse, before the events are produced."""
    if Path(path).suffix.lower() not in _WRITERS:
        raise InputError(f"Cannot tell the format of {path}. End it in {', '.join(_WRITERS)}.")


def _write_root(path: Path, arrays: Arrays) -> None:
    import uproot

    if odd := [name for name in arrays if set(name) & set("[]/:")]:
        raise InputError(f"A ROOT branch cannot be named {odd[0]!r}. Rename it, or write Parquet.")
    with path.open("w+b") as stream, uproot.recreate(stream) as file:
        tree = file.mktree(TREE_NAME, {name: array.dtype for name, array in arrays.items()})
        # Each call writes one basket, which a reader must hold in memory whole.
        for start in range(0, max(map(len, arrays.values())), BATCH_ROWS):
            tree.extend({name: array[start : start + BATCH_ROWS] for name, array in arrays.items()})


def _write_parquet(path: Path, arrays: Arrays) -> None:
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table(arrays), path)


def _write_csv(path: Path, arrays: Arrays) -> None:
    import pyarrow.csv

    # The shortest digits of a float32 would be read back as a slightly different float64.
    widened = {n: a.astype(np.float64) if a.dtype.kind == "f" else a for n, a in arrays.items()}
    pyarrow.csv.write_csv(pyarrow.table(widened), path)


def _write_npz(path: Path, arrays: Arrays) -> None:
    # np.savez would take a column named `file` for its own argument.
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


_WRITERS: dict[str, Callable[[Path, Arrays], None]] = {
    ".root": _write_root,
    ".parquet": _write_parquet,
    ".csv": _write_csv,
    ".npz": _write_npz,
}
