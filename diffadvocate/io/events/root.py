"""ROOT files: TTrees and RNTuples."""

from collections import Counter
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
        self._locations = _by_shortest_name(self._events.keys())
        self.names = list(self._locations)

    def read(self, columns: Sequence[Column]) -> Iterator[Batch]:
        slices_of = self._field if self._is_rntuple else self._branch
        for arrays in zip(*(slices_of(column.name) for column in columns), strict=True):
            yield Batch(len(arrays[0]), dict(zip(columns, arrays, strict=True)))

    def _branch(self, name: str) -> Iterator[Values]:
        wanted = self._events[self._locations[name]]
        if wanted.branches:
            raise self.unusable(name, f"objects, with the members {', '.join(wanted.keys())}")
        is_flat = isinstance(wanted.interpretation, uproot.AsDtype)
        convert = self.from_numpy if is_flat else self.from_awkward
        # A filter, because uproot would evaluate names that are passed as expressions.
        for (array,) in self._events.iterate(
            filter_branch=lambda branch: branch is wanted,
            step_size=BATCH_ROWS,
            library="np" if is_flat else "ak",
            how=tuple,
        ):
            yield convert(name, array)

    def _field(self, name: str) -> Iterator[Values]:
        field = self._events[name]
        # uproot decodes whole clusters, so a smaller step would decode each many times.
        for cluster in self._events.cluster_summaries:
            start, stop = cluster.num_first_entry, cluster.num_first_entry + cluster.num_entries
            yield self.from_awkward(name, field.array(entry_start=start, entry_stop=stop))


def _by_shortest_name(paths: Sequence[str]) -> dict[str, str]:
    """A member of a split object goes by its own name or, where that is shared, as `muon.px`."""
    counts = Counter(path.rpartition("/")[2] for path in paths)
    names = {}
    for path in paths:
        own = path.rpartition("/")[2]
        names[own if counts[own] == 1 else path.replace("/", ".")] = path
    return names
