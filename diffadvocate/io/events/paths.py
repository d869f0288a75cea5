"""From paths and globs to local files, and what identifies those files."""

import glob
import hashlib
import heapq
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from diffadvocate.errors import InputError, unknown_name

_URL = re.compile(r"[A-Za-z][\w+.-]+://")
_BLOCK_BYTES = 2**18
_MOST_BLOCKS = 64


def find_files(patterns: Iterable[str | os.PathLike[str]], folder: Path = Path()) -> list[Path]:
    """The files that paths or globs name, relative to `folder`; a glob's in sorted order."""
    files: dict[Path, Path] = {}
    for pattern in patterns:
        for path in _matches(os.fspath(pattern), folder):
            if path.resolve() in files:
                raise InputError(f"{path} is named twice, so its events would count twice.")
            files[path.resolve()] = path
    return list(files.values())


def find_file(pattern: str | os.PathLike[str], folder: Path = Path()) -> Path:
    path, *others = find_files([pattern], folder)
    if others:
        raise InputError(f"{pattern} matches several files. Name one.")
    return path


def _matches(pattern: str, folder: Path) -> list[Path]:
    # pathlib folds a URL's two slashes into one.
    if _URL.search(pattern) or re.match(r"(https?|root|s3):/", pattern):
        raise InputError(f"{pattern} is a URL, and only local files are read. Copy it here first.")
    pattern = os.path.expanduser(pattern)
    path = folder / pattern
    if os.path.isfile(path):
        return [path]
    if os.path.isdir(path):
        raise InputError(f'{path} is a folder. Name its files, as in "{Path(pattern, "*.root")}".')
    if ".root:" in pattern:
        file, _, tree = pattern.rpartition(":")
        raise InputError(f'Name the file and its tree apart: files = "{file}", tree = "{tree}".')
    if glob.escape(pattern) == pattern:
        if not os.path.isdir(path.parent):
            raise InputError(f"{path} is missing: there is no folder {path.parent.absolute()}.")
        neighbours = sorted(glob.glob("*", root_dir=path.parent))
        raise unknown_name("file", path.name, neighbours, str(path.parent.absolute()))
    found = [folder / each for each in sorted(glob.glob(pattern, root_dir=folder, recursive=True))]
    # A broken link stays in, to be reported when it is opened.
    if files := [each for each in found if not each.is_dir()]:
        return files
    raise InputError(f"No file matches {pattern!r} from {folder.absolute()}. Check the pattern.")


def dealt_files(files: Mapping[str, Sequence[Path]], hands: int) -> list[dict[str, list[Path]]]:
    """Each channel's files in shares of about equal bytes, the largest dealt first.

    A file that several channels read goes to one hand, which can then match their events.
    """
    loads, owners = [(0, hand) for hand in range(hands)], {}
    entries = [(name, path, path.resolve()) for name, paths in files.items() for path in paths]
    sizes: Counter[Path] = Counter()
    for _, path, real in entries:
        sizes[real] += file_size(path)
    for entry in sorted(sizes, key=sizes.__getitem__, reverse=True):
        load, owners[entry] = loads[0]
        heapq.heapreplace(loads, (load + sizes[entry], owners[entry]))
    shares: list[dict[str, list[Path]]] = [{name: [] for name in files} for _ in range(hands)]
    for name, path, real in entries:
        shares[owners[real]][name].append(path)
    return shares


def file_size(path: Path) -> int:
    """It is 0 for a broken link, which is reported when it is opened."""
    return path.stat().st_size if path.exists() else 0


def fingerprint(path: Path) -> dict[str, int | str]:
    """A file's length, and the SHA-256 of `hashed_bytes` of it.

    Up to 16 MiB that is the whole file. Of a larger one it is 64 evenly spaced blocks, the first
    and last included, so a change that keeps the length and misses them all goes unnoticed.
    """
    length = path.stat().st_size
    if length <= _MOST_BLOCKS * _BLOCK_BYTES:
        starts = list(range(0, length, _BLOCK_BYTES))
    else:
        starts = [n * (length - _BLOCK_BYTES) // (_MOST_BLOCKS - 1) for n in range(_MOST_BLOCKS)]
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        for start in starts:
            stream.seek(start)
            digest.update(stream.read(_BLOCK_BYTES))
    hashed = min(length, _MOST_BLOCKS * _BLOCK_BYTES)
    return {"bytes": length, "hashed_bytes": hashed, "sha256": digest.hexdigest()}
