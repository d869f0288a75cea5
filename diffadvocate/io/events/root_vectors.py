"""Unsplit ROOT::Math vectors. uproot fails on a single one, and misreads a list of them."""

import re

import awkward as ak
import numpy as np
import uproot

_MATH_VECTOR = re.compile(r"ROOT::Math::(LorentzVector|(Displacement|Position)Vector[23]D)<")
_STORED_AS = {"double": ">f8", "float": ">f4", "Double32_t": ">f4"}
_LIST_HEADER_BYTES = 16
_BYTE_COUNT_FLAG = 0x4000_0000
_MEMBERWISE_FLAG = 0x40


def unsplit_vectors(branch: uproot.TBranch, start: int, stop: int) -> ak.Array | None:
    """Those entries, or None for a branch that uproot reads itself.

    Raises:
        NotImplementedError: for a list of other objects that uproot would misread.
    """
    how = branch.interpretation
    if isinstance(how, uproot.AsJagged) and isinstance(how.content, uproot.AsStridedObjects):
        if how.header_bytes < 6 or not branch.basket(0).data[4] & _MEMBERWISE_FLAG:
            return None
        kind, _ = uproot.model.classname_decode(how.content.model.__name__)
        found = _decoded(branch, kind, _LIST_HEADER_BYTES, start, stop)
        if found is None:
            raise NotImplementedError("a list that is stored member by member")
        return found
    if branch.member("fID", none_if_missing=True) != -1:
        return None
    found = _decoded(branch, branch.member("fClassName"), 0, start, stop)
    return None if found is None else found[:, 0]


def _decoded(
    branch: uproot.TBranch, kind: str, header_bytes: int, start: int, stop: int
) -> ak.Array | None:
    """Each entry as a list of vectors, if after its header it holds only their coordinates."""
    if not _MATH_VECTOR.match(kind):
        return None
    (coordinates,) = branch.file.streamer_named(kind).elements
    members = branch.file.streamer_named(coordinates.typename).elements
    numbers = [(member.name, _STORED_AS[member.typename]) for member in members]
    record = np.dtype([("bytes", ">u4"), ("version", "V6"), *numbers])
    as_bytes = uproot.AsJagged(uproot.AsDtype("u1"), header_bytes=header_bytes)
    entries = branch.array(as_bytes, entry_start=start, entry_stop=stop)
    counts, left_over = np.divmod(ak.to_numpy(ak.num(entries)), record.itemsize)
    if left_over.any():
        return None
    records = ak.to_numpy(ak.flatten(entries)).view(record)
    if (records["bytes"] != _BYTE_COUNT_FLAG + record.itemsize - 4).any():
        return None
    columns = {name: records[name].astype(np.float64) for name, _ in numbers}
    return ak.unflatten(ak.zip({coordinates.name: ak.zip(columns)}), counts)
