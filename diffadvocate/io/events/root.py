"""ROOT files: TTrees and RNTuples."""

import bisect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import uproot

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.io.events.root_names import Names, Place
from diffadvocate.io.events.root_stores import member_values, stores_of
from diffadvocate.io.events.table import BATCH_ROWS, Batch, SeveralTreesError, Table
from diffadvocate.io.expressions.program import Column
from diffadvocate.io.expressions.vectors import vector_quantities

_TREE_CLASSES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")


class _Entries(NamedTuple):
    start: int
    stop: int
    array: Any


class RootTable(Table):
    size: int

    def __init__(self, path: Path, resources: ExitStack, tree: str | None) -> None:
        self.path = path
        # Given an open file, uproot cannot take a part of the name for a protocol or an object.
        stream = resources.enter_context(path.open("rb"))
        directory = resources.enter_context(uproot.open(stream, array_cache=None))
        if (length := path.stat().st_size) < directory.file.fEND:
            raise InputError(
                f"{path} is truncated: it has {length} of {directory.file.fEND} bytes. "
                "Copy it again."
            )
        classes = directory.classnames(cycle=False)
        trees = [name for name, kind in classes.items() if kind in _TREE_CLASSES]
        if not trees:
            raise InputError(f"{path} holds no TTree or RNTuple. Did its job finish?")
        if tree is None and len(trees) > 1:
            raise SeveralTreesError(path, {name: directory[name].num_entries for name in trees})
        self.tree = trees[0] if tree is None else tree.strip("/")
        if self.tree.partition(";")[0] not in trees or self.tree not in directory:
            raise unknown_name("tree", self.tree, trees, str(path))
        events = directory[self.tree]
        self.size = events.num_entries
        stores = list(stores_of(events))
        self._stores = dict(stores)
        self._names = Names(
            [Place(path, member) for path, store in stores for member in store.member_paths()]
        )
        self.names = list(self._names.places)
        unambiguous = {name: them for name, them in self._names.meanings.items() if len(them) == 1}
        self.aliases = vector_quantities(unambiguous) | getattr(events, "aliases", {})

    def find(self, name: str) -> str | None:
        meanings = self._names.meanings.get(name, [])
        if len(meanings) > 1 and name in self.aliases:
            return None
        return self.only_match(name, meanings)

    def read(self, columns: Sequence[Column]) -> Iterator[Batch]:
        places = {column: self._names.places[column.name] for column in columns}
        held: dict[tuple[str, ...], _Entries] = {}
        start = 0
        while start < self.size:
            stop = min(start + BATCH_ROWS - start % BATCH_ROWS, self.size)
            for column, (branch, _) in places.items():
                if branch not in held or held[branch].stop == start:
                    held[branch] = self._whole_blocks(column.name, start, stop)
            stop = min(stop, *(each.stop for each in held.values()))
            values = {}
            for column, (branch, member) in places.items():
                first, _, array = held[branch]
                with self.converting(column.name):
                    values[column] = member_values(array[start - first : stop - first], member)
            yield Batch(stop - start, values)
            start = stop

    def _whole_blocks(self, name: str, start: int, stop: int) -> _Entries:
        """From `start` to `stop` or beyond, so that no block has to be unpacked twice."""
        store = self._stores[self._names.places[name].branch]
        if (length := store.boundaries[-1]) < self.size:
            raise InputError(
                f"The column {name!r} of {self.path} has {length} entries, but its tree has "
                f"{self.size}. It was switched off, or not filled in every event."
            )
        stop = store.boundaries[bisect.bisect_left(store.boundaries, stop)]
        with self.converting(name):
            return _Entries(start, stop, store.array(start, stop))
