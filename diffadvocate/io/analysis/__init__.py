"""Loading an analysis file."""

import hashlib
import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from diffadvocate._util.parallel import threaded_map
from diffadvocate._util.progress import Progress
from diffadvocate.distributed.cluster import ALONE, Cluster, require_cluster
from diffadvocate.errors import InputError, unknown_name
from diffadvocate.io.analysis.assembly import Assembly, map_inputs, outline, side_files, with_lists
from diffadvocate.io.analysis.measurements import measured_columns
from diffadvocate.io.analysis.samples import source_of
from diffadvocate.io.analysis.schema import AnalysisFile, parse_analysis
from diffadvocate.io.context import located
from diffadvocate.io.events.columns import FileColumns, SpooledColumns
from diffadvocate.io.events.joint import JointColumns
from diffadvocate.io.events.opening import open_table
from diffadvocate.io.events.paths import file_size, find_file, find_files, fingerprint
from diffadvocate.io.events.selection import Pass, Source
from diffadvocate.io.events.spool import spooled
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
    """Each channel's files, and those of data, templates and tables under their keys."""
    rows_read: Mapping[str, int]
    """Each channel's number of rows before its cut, and likewise for data and templates."""
    data_selected: Mapping[str, int]
    """For each sample of data, the number of rows that pass its cut."""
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
        side = {}
        for place, names in side_files(file).items():
            with located(place):
                side[place] = [find_file(name, path.parent.absolute()) for name in names]
        side_paths = [each for paths in side.values() for each in paths]
        with FileVersions(side_paths).unchanged():
            assembly = Assembly(file, path, cluster)
            taken = {each: fingerprint(each) for each in side_paths if fingerprinted}
    files = {source.name: source.files for source in assembly.sources.values()} | side
    columns: dict[str, SpooledColumns] = {**assembly.simulated, **assembly.recorded}
    # Processes that see other files would deal them differently.
    listing = [(each.name, file_size(each)) for paths in files.values() for each in paths]
    digest = hashlib.sha256(ascii((text, listing)).encode()).hexdigest()[:8]
    shares = cluster.combined(
        f"reading an analysis and {len(listing)} files with the digest {digest}",
        lambda: _load(file, assembly, offered, progress),
        list,
    )
    for place, own in columns.items():
        own.offer_only(set.intersection(*(set(names[place]) for _, names in shares)))
    rows_read, rows_kept = {}, {}
    for place, source in assembly.sources.items():
        name = source.name
        rows_read[name], rows_kept[name] = map(sum, zip(*(t[name] for t, _ in shares), strict=True))
        with located(f"{path}: {place}"):
            source.require_events(rows_read[name], rows_kept[name])
    fingerprints = {}
    if fingerprinted:
        found = _fingerprints(columns, cluster) | {str(p): each for p, each in taken.items()}
        paths = (each for paths in files.values() for each in paths)
        fingerprints = {os.path.relpath(p, path.parent): found[str(p)] for p in paths}
    data = (assembly.sources[p].name for p in assembly.sources if p not in assembly.simulated)
    selected = {name: rows_kept[name] for name in data}
    return Analysis(path, text, assembly.problem, files, rows_read, selected, fingerprints)


def _fingerprints(columns: Mapping[str, SpooledColumns], cluster: Cluster) -> dict[str, Any]:
    """Each is taken by the process that has read the file, and so can tell if it has changed."""

    def own() -> list[tuple[str, dict[str, int | str]]]:
        samples = threaded_map(SpooledColumns.fingerprints, columns.values())
        return [(str(path), taken) for each in samples for path, taken in each.items()]

    shares = cluster.combined("taking the files' fingerprints", own, list)
    return dict(pair for share in shares for pair in share)


def _load(
    file: AnalysisFile, assembly: Assembly, offered: Sequence[str], progress: Progress | None
) -> tuple[dict[str, tuple[int, int]], dict[str, list[str]]]:
    """Read this process's files. Returns each source's rows read and kept, and the columns."""
    problem = assembly.problem
    candidates = [check.measurement for check in problem.candidates]
    bytes_read: dict[str, tuple[int, int]] = {}
    reporting = threading.Lock()

    def report(channel: str, done: int, total: int) -> None:
        with reporting:
            bytes_read[channel] = done, total
            if progress is not None:
                progress("Reading", *np.sum(list(bytes_read.values()), axis=0).tolist())

    def load(own: SpooledColumns) -> None:
        if not isinstance(own, FileColumns):
            return cast(JointColumns, own).load(report)
        name = next(name for name, each in problem.channels.items() if each.columns is own)
        host, weights = problem.backgrounds.get(name, name), problem.channels[name].weights
        used = map_inputs(file, problem, name) + measured_columns(problem.measurements, host)
        used += [weights] if weights else []
        used += [part for part in own.source.parts if part != own.source.cut]
        promised = measured_columns(candidates, host)
        promised += [] if problem.is_companion(name) else offered
        # A channel without any column would have no length, so it gets a constant one.
        return own.load(used or ["1"], promised, report)

    columns: dict[str, SpooledColumns] = {**assembly.simulated, **assembly.recorded}
    list(threaded_map(load, columns.values()))
    tallies = {name: rows for each in columns.values() for name, rows in each.tallies.items()}
    return tallies, {place: list(each) for place, each in columns.items()}


def read_map_inputs(
    analysis_text: str,
    channel: str,
    events: str | os.PathLike[str],
    *,
    tree: str | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """The columns that feed a channel's maps, for every row of any event file, in its order.

    The channel's cut is not applied and its own files are not needed. A value that cannot be
    computed, such as the pT of a muon that is not there, is NaN. Lists are awkward arrays.

    Args:
        tree: the tree to read, if it is neither the channel's nor the file's only one.
    """
    file = parse_analysis(analysis_text)
    if channel not in file.channels:
        raise unknown_name("channel", channel, file.channels)
    problem = outline(file)
    texts = map_inputs(file, problem, channel)
    source = source_of(file, file.channels[channel], channel, find_files([events]))
    source = replace(with_lists(source, problem, channel), cut=None)
    with FileVersions(source.files).unchanged():
        source = replace(source, tree=tree or _only_tree(source) or source.tree, every_row=True)
        batches = Pass(source, texts, progress=progress, finite=False)
        spools = spooled(texts, (each.values for each in batches))
    return {text: spool[:] for text, spool in spools.items()}


def _only_tree(source: Source) -> str | None:
    with suppress(SeveralTreesError), open_table(source.files[0], csv=source.csv) as table:
        return table.tree
    return None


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
