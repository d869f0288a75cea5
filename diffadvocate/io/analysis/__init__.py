"""Loading an analysis file."""

import hashlib
import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from diffadvocate._util.parallel import threaded_map
from diffadvocate._util.progress import Progress
from diffadvocate.distributed.cluster import ALONE, Cluster, require_cluster
from diffadvocate.errors import InputError, unknown_name
from diffadvocate.io.analysis.assembly import assemble, definitions, map_inputs, measured_columns
from diffadvocate.io.analysis.schema import AnalysisFile, parse_analysis
from diffadvocate.io.context import located
from diffadvocate.io.events.columns import FileColumns
from diffadvocate.io.events.opening import open_table
from diffadvocate.io.events.paths import dealt_files, file_size, find_files
from diffadvocate.io.events.selection import Pass, Source
from diffadvocate.io.events.table import SeveralTreesError
from diffadvocate.io.events.versions import FileVersions
from diffadvocate.problem.problem import Problem

MAX_ANALYSIS_BYTES = 2**22


@dataclass(frozen=True, eq=False)
class Analysis:
    """A `problem`, with the `path` and `text` of its analysis file, and its event files."""

    path: Path
    text: str
    problem: Problem
    files: Mapping[str, Sequence[Path]]
    """Each channel's files."""
    rows_read: Mapping[str, int]
    """Each channel's number of rows before its cut."""
    _fingerprints: Mapping[str, dict[str, int | str]]

    def fingerprints(self) -> dict[str, dict[str, int | str]]:
        """Return the length and hash of each event file as it was read, by its relative path."""
        return dict(self._fingerprints)


def load_analysis(
    path: str | os.PathLike[str], progress: Progress | None = None, *, cluster: Cluster = ALONE
) -> Problem:
    """Read an analysis file, and the event files that it names.

    Args:
        path: the TOML file.
        progress: called as `progress(label, done, total)` while the events are read.
        cluster: each of its processes reads only a share of the files.

    Returns:
        The problem that the file states, with its events selected.
    """
    return read_analysis(path, progress, cluster=cluster, fingerprinted=False).problem


def read_analysis(
    path: str | os.PathLike[str],
    progress: Progress | None = None,
    offered: Sequence[str] = (),
    cluster: Cluster = ALONE,
    *,
    fingerprinted: bool = True,
) -> Analysis:
    """Do as `load_analysis` does, and keep a record of what was read.

    Args:
        offered: further expressions that every channel is to have as columns, read on demand.
        fingerprinted: whether to take the fingerprints, which reads up to 16 MiB of each file.

    Returns:
        The problem, with the analysis file's text and the event files' paths and fingerprints.
    """
    require_cluster(cluster)
    path, text = _read_text(path)
    with located(path):
        file = parse_analysis(text)
        files = {}
        for name, section in file.channels.items():
            with located(f"channels.{name}.files"):
                files[name] = find_files(section.files, path.parent.absolute())
        columns = {
            name: FileColumns(
                replace(_source(file, name, share), is_share=True, chain=files[name]),
                f"{path}: channels.{name}",
            )
            for name, share in dealt_files(files, cluster.processes)[cluster.rank].items()
        }
        problem = assemble(file, columns).replace(cluster=cluster)
    # Processes that see other files would deal them differently.
    listing = [(each.name, file_size(each)) for paths in files.values() for each in paths]
    digest = hashlib.sha256(ascii((text, listing)).encode()).hexdigest()[:8]
    shares = cluster.combined(
        f"reading an analysis and {len(listing)} files with the digest {digest}",
        lambda: _load(problem, columns, offered, progress),
        list,
    )
    rows_read = {}
    for name, own in columns.items():
        read, kept, names = zip(*(share[name] for share in shares), strict=True)
        with located(f"{path}: channels.{name}"):
            _source(file, name, files[name]).require_events(sum(read), sum(kept))
        own.offer_only(set.intersection(*map(set, names)))
        rows_read[name] = sum(read)
    fingerprints = _fingerprints(files, columns, path.parent, cluster) if fingerprinted else {}
    return Analysis(path, text, problem, files, rows_read, fingerprints)


def _fingerprints(
    files: Mapping[str, Sequence[Path]],
    columns: Mapping[str, FileColumns],
    folder: Path,
    cluster: Cluster,
) -> dict[str, dict[str, int | str]]:
    """Each is taken by the process that has read the file, and so can tell if it has changed."""

    def own() -> list[tuple[str, dict[str, int | str]]]:
        channels = threaded_map(FileColumns.fingerprints, columns.values())
        return [(os.path.relpath(p, folder), f) for each in channels for p, f in each.items()]

    shares = cluster.combined("taking the files' fingerprints", own, list)
    taken = dict(pair for share in shares for pair in share)
    names = (os.path.relpath(path, folder) for paths in files.values() for path in paths)
    return {name: taken[name] for name in names}


def _load(
    problem: Problem,
    columns: Mapping[str, FileColumns],
    offered: Sequence[str],
    progress: Progress | None,
) -> dict[str, Any]:
    """Read this process's files. Returns each channel's rows read and kept, and its columns."""
    candidates = [check.measurement for check in problem.candidates]
    bytes_read: dict[str, tuple[int, int]] = {}
    reporting = threading.Lock()

    def report(channel: str, done: int, total: int) -> None:
        with reporting:
            bytes_read[channel] = done, total
            if progress is not None:
                progress("Reading", *np.sum(list(bytes_read.values()), axis=0).tolist())

    def load(name: str) -> tuple[int, int, list[str]]:
        used = map_inputs(problem, name) + measured_columns(problem.measurements, name)
        used += [weights] if (weights := problem.channels[name].weights) else []
        own = columns[name]
        # A channel without any column would have no length, so it gets a constant one.
        own.load(used or ["1"], [*measured_columns(candidates, name), *offered], report)
        return own.rows_read, own.size, list(own)

    return dict(zip(columns, threaded_map(load, columns), strict=True))


def read_map_inputs(
    analysis_text: str,
    channel: str,
    events: str | os.PathLike[str],
    *,
    tree: str | None = None,
    progress: Progress | None = None,
) -> dict[str, np.ndarray]:
    """The columns that feed a channel's maps, for every row of any event file, in its order.

    The channel's cut is not applied and its own files are not needed. A value that cannot be
    computed, such as the pT of a muon that is not there, is NaN.

    Args:
        tree: the tree to read, if it is neither the channel's nor the file's only one.
    """
    file = parse_analysis(analysis_text)
    if channel not in file.channels:
        raise unknown_name("channel", channel, file.channels)
    texts = map_inputs(assemble(file, dict.fromkeys(file.channels)), channel)
    source = replace(_source(file, channel, find_files([events])), cut=None)
    with FileVersions(source.files).unchanged():
        source = replace(source, tree=tree or _only_tree(source) or source.tree, every_row=True)
        batches = [each.values for each in Pass(source, texts, progress=progress, finite=False)]
    return {text: np.concatenate([b[text] for b in batches], dtype=np.float64) for text in texts}


def _only_tree(source: Source) -> str | None:
    with suppress(SeveralTreesError), open_table(source.files[0], csv=source.csv) as table:
        return table.tree
    return None


def _source(file: AnalysisFile, channel: str, files: Sequence[Path]) -> Source:
    section = file.channels[channel]
    defined = definitions(file, channel)
    return Source(channel, files, defined, section.cut, section.tree, section.csv)


def _read_text(name: str | os.PathLike[str]) -> tuple[Path, str]:
    if os.path.isdir(name):
        raise InputError(f"{name} is a folder. Name the analysis file in it.")
    path, *others = find_files([name])
    if others:
        raise InputError(f"{name} matches several files. Name one analysis file.")
    cure = "For event files, `diffadvocate init` writes one."
    try:
        if path.stat().st_size > MAX_ANALYSIS_BYTES:
            raise InputError(f"{path} is over 4 MiB, too long for an analysis file. {cure}")
        return path, path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not an analysis file saved as UTF-8 text. {cure}") from error
