"""The branches of a TTree and the fields of an RNTuple, each read as an array of its own."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import awkward as ak
import numpy as np
import uproot
import xxhash

from diffadvocate.io.events.root_vectors import unsplit_vectors
from diffadvocate.io.events.table import UnusableError, field_paths, jagged, numpy_values
from diffadvocate.io.expressions.jagged import Values

_CHECKSUM_BYTES = 8


class Store(ABC):
    """A branch or a field that has no others below it."""

    @property
    @abstractmethod
    def boundaries(self) -> Sequence[int]:
        """The entries at which its compressed blocks begin, and the end of the last."""

    def member_paths(self) -> list[tuple[str, ...]]:
        """The way to each innermost member; only () if there are none."""
        return [()]

    @abstractmethod
    def array(self, start: int, stop: int) -> Any:
        """Those entries, as a NumPy or an Awkward array."""


def stores_of(parent: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Store]]:
    """All that lie below a tree, an RNTuple or a part of one, each with its path."""
    is_tree = hasattr(parent, "branches")
    for child in parent.branches if is_tree else parent.fields:
        if child.branches if is_tree else child.fields:
            yield from stores_of(child, (*above, child.name))
        else:
            yield (*above, child.name), _Branch(child) if is_tree else _Field(child)


def member_values(array: Any, member: Sequence[str]) -> Values:
    """One member of each entry of a store's array. A missing list is empty."""
    for name in member:
        array = array[name]
    if isinstance(array, np.ndarray):
        return numpy_values(array)
    if array.ndim > 1 and not array.fields:
        counts = ak.to_numpy(ak.fill_none(ak.num(array), 0))
        return jagged(member_values(ak.flatten(array), ()), counts)
    if array.fields or array.layout.is_union:
        raise UnusableError(f"values of the type {array.type.content}")
    flat = ak.to_numpy(array)
    values = numpy_values(np.asarray(flat))
    if not np.ma.is_masked(flat):
        return values
    if flat.dtype.kind in "bf":
        return flat.astype(np.float64).filled(np.nan)
    return np.ma.MaskedArray(values, flat.mask)


class _Branch(Store):
    def __init__(self, branch: uproot.TBranch) -> None:
        self._branch = branch

    @cached_property
    def boundaries(self) -> Sequence[int]:
        return self._branch.entry_offsets

    @property
    def _is_plain(self) -> bool:
        """Whether it holds numbers of a fixed count, which NumPy reads quicker than Awkward."""
        how = self._branch.interpretation
        return isinstance(how, uproot.AsDtype) and not isinstance(how, uproot.AsStridedObjects)

    def member_paths(self) -> list[tuple[str, ...]]:
        if self._branch.classname == "TBranch" and len(self._branch.member("fLeaves")) == 1:
            return [()]
        # A branch that uproot cannot interpret must not keep the others from being read.
        with suppress(Exception):
            if self._is_plain:
                return list(field_paths(self._branch.interpretation.to_dtype))
            form = self._branch.interpretation.awkward_form(self._branch.file)
            return list(_paths_in(form)) or [()]
        return [()]

    def array(self, start: int, stop: int) -> Any:
        branch = self._branch
        try:
            if (vectors := unsplit_vectors(branch, start, stop)) is not None:
                return vectors
            library = "np" if self._is_plain else "ak"
            return branch.array(entry_start=start, entry_stop=stop, library=library)
        except (ImportError, MemoryError):
            raise
        except Exception as error:
            # Damage shows when the baskets are unpacked, and is then raised from here.
            for index, first in enumerate(self.boundaries[:-1]):
                if start <= first < stop:
                    branch.basket(index)
            kind = branch.member("fClassName", none_if_missing=True) or branch.title
            raise UnusableError(
                f"objects that uproot cannot interpret ({kind[:100]}). Write the members that "
                "you need as branches of their own"
            ) from error


class _Field(Store):
    def __init__(self, field: Any) -> None:
        self._field, self._ntuple = field, field.ntuple

    @cached_property
    def boundaries(self) -> Sequence[int]:
        clusters = self._ntuple.cluster_summaries
        return [*(each.num_first_entry for each in clusters), self._ntuple.num_entries]

    def array(self, start: int, stop: int) -> Any:
        try:
            form, _ = self._field.to_akform()
        except Exception as error:
            kind = self._field.typename[:100]
            raise UnusableError(f"objects that uproot cannot interpret ({kind})") from error
        columns = set(map(int, re.findall(r'"column-(\d+)', form.to_json())))
        for first, cluster in zip(self.boundaries, self._ntuple.page_link_list, strict=False):
            for column in columns if start <= first < stop else ():
                # A column that was added later has no pages in the earlier clusters.
                for page in cluster[column].pages if column < len(cluster) else ():
                    self._verify(page)
        return self._field.array(entry_start=start, entry_stop=stop)

    def _verify(self, page: Any) -> None:
        """uproot does not test the checksum that follows a page."""
        if page.has_checksum:
            end = page.locator.offset + page.locator.num_bytes + _CHECKSUM_BYTES
            stored = self._ntuple.file.source.chunk(page.locator.offset, end).raw_data
            content, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
            if xxhash.xxh3_64_intdigest(content) != int.from_bytes(checksum, "little"):
                raise OSError(f"a page of {self._field.path!r} fails its checksum")


def _paths_in(form: ak.forms.Form) -> Iterator[tuple[str, ...]]:
    if form.is_record:
        for name in form.fields:
            if not name.startswith("@"):
                yield from ((name, *path) for path in _paths_in(form.content(name)))
    elif form.is_list or form.is_option or form.is_indexed:
        yield from _paths_in(form.content)
    else:
        yield ()
