"""ROOT files: TTrees and RNTuples."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import uproot

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.io.events.table import BATCH_ROWS, Batch, SeveralTreesError, Table
from diffadvocate.io.expressions.jagged import Values
from diffadvocate.io.expressions.program import Column

_TREE_CLASSES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")


class RootTable(Table):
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
        self._events = directory[self.tree]
        self._is_rntuple = not isinstance(self._events, uproot.TTree)
        self.size = self._events.num_entries
        self.names = self._events.keys(full_paths=self._is_rntuple)

    def read(self, columns: Sequence[Column]) -> Iterator[Batch]:
        names = list(dict.fromkeys(column.name for column in columns))
        for arrays in self._fields(names) if self._is_rntuple else self._branches(names):
            yield Batch(len(arrays[names[0]]), {column: arrays[column.name] for column in columns})

    def _branches(self, names: list[str]) -> Iterator[dict[str, Values]]:
        branches = [self._events[name] for name in names]
        is_flat = all(isinstance(each.interpretation, uproot.AsDtype) for each in branches)
        convert = self.from_numpy if is_flat else self.from_awkward
        # A filter, because uproot would evaluate names that are passed as expressions.
        for arrays in self._events.iterate(
            filter_branch=lambda branch: any(branch is each for each in branches),
            step_size=BATCH_ROWS,
            library="np" if is_flat else "ak",
            how=dict,
        ):
            yield {
                name: convert(name, arrays[branch.name])
                for name, branch in zip(names, branches, strict=True)
            }

    def _fields(self, names: list[str]) -> Iterator[dict[str, Values]]:
        # uproot decodes whole clusters, so a smaller step would decode each many times.
        for cluster in self._events.cluster_summaries:
            start, stop = cluster.num_first_entry, cluster.num_first_entry + cluster.num_entries
            arrays = (
                self._events[name].array(entry_start=start, entry_stop=stop) for name in names
            )
            yield dict(zip(names, map(self.from_awkward, names, arrays), strict=True))
