"""Guesses at the features and the weight of some event files, tried on their first rows."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from diffadvocate.errors import InputError
from diffadvocate.io.events.csv_dialect import CsvDialect
from diffadvocate.io.events.opening import format_of, open_table, read_batches
from diffadvocate.io.events.table import SeveralTreesError, Table
from diffadvocate.io.expressions.jagged import Jagged
from diffadvocate.io.expressions.program import Column, Program
from diffadvocate.io.expressions.syntax import as_name

_FEATURES = 2
_MOST_TRIES = 200
_MOST_FILES = 8
_MOST_ROWS = 2**20
_FEWEST_EVENTS = 50
_WEIGHT = re.compile(r"weight|wgt|(^|\.)w$|(^|_)sw$", re.IGNORECASE)
_USUAL_WEIGHT = re.compile(r"(gen|mc|event|evt|total)?_?(weight|wgt)", re.IGNORECASE)
_BOOKKEEPING = re.compile(
    r"^_|true|^gen|^lhe|^htxs|(event|evt)[^.]*$|(^|\.)(sub)?run|lumi|index|entry|stamp|^unnamed"
    r"|(^|[_.])id$|(?-i:(^|\.)(n[A-Z]|fUniqueID|fBits|fRun)|I[Dd]$)",
    re.IGNORECASE,
)
_TRACK = re.compile(r"^(mu|e[pm]_|el|l\d|lep|k|pi|h\d|track)", re.IGNORECASE)
_TRANSVERSE = re.compile(r"((^|[_.])pt|(?-i:[a-z\d]P[tT]))(\d|_|$)", re.IGNORECASE)
_MOMENTUM = re.compile(r"(^|[_.])(p|mom|momentum|eta)\d*$", re.IGNORECASE)
_MOMENTUM_X = re.compile(r"(.*[_.]|)(px)(\d*)", re.IGNORECASE)


class Feature(NamedTuple):
    name: str
    text: str
    spread: float
    cut: str | None = None
    """If some events lack it, the cut that keeps the others."""
    is_scarce: bool = False
    """Whether that cut leaves too few."""


class Glance:
    """The first rows of a channel's first files.

    Args:
        usual_tree: taken from a file that has it among several, if `tree` is None.
    """

    def __init__(
        self, paths: Sequence[Path], tree: str | None, usual_tree: str | None, resources: ExitStack
    ) -> None:
        try:
            first = resources.enter_context(open_table(paths[0], tree))
        except SeveralTreesError as error:
            tree = usual_tree if usual_tree in error.trees else error.likeliest
            first = resources.enter_context(open_table(paths[0], tree))
        self.has_decimal_commas = format_of(paths[0]) == "CSV" and _has_decimal_commas(first)
        dialect = CsvDialect(decimal=",") if self.has_decimal_commas else None
        self.table = (
            resources.enter_context(open_table(paths[0], csv=dialect)) if dialect else first
        )
        self._tables = [self.table] + [
            resources.enter_context(open_table(path, first.tree, dialect))
            for path in paths[1:_MOST_FILES]
        ]

    def values(self, text: str) -> tuple[np.ndarray, bool]:
        """An expression's values, and whether they are the first entries of lists."""
        parts: list[np.ndarray] = []
        is_list = False
        for table in self._tables:
            program = Program({}, table)
            rows = 0
            for batch in read_batches(table, program.plan([text]).columns):
                is_list = any(isinstance(each, Jagged) for each in batch.columns.values())
                plan = program.plan([f"{text}[0]" if is_list else text])
                parts += plan.run(batch.columns, batch.size).values()
                if (rows := rows + batch.size) >= _MOST_ROWS // len(self._tables):
                    break
        if not parts:
            raise InputError(f"There are no events in {self.table.path}.")
        return np.concatenate(parts, dtype=np.float64), is_list


def choose_features(glances: Sequence[Glance]) -> tuple[list[list[Feature]], str]:
    """For each channel the same number of features and, if that is 0, the reason."""
    shared, obstacle = _best_in_all(glances)
    if shared:
        return [list(own) for own in zip(*shared, strict=True)], ""
    if len(glances) == 1:
        return [[]], obstacle
    separate = [_best_in_all([glance]) for glance in glances]
    count = min(len(found) for found, _ in separate)
    obstacle = next((reason for found, reason in separate if not found), "")
    return [[only for (only,) in found[:count]] for found, _ in separate], obstacle


def choose_weight(glance: Glance) -> tuple[str | None, list[str]]:
    """The column that is most likely the weight, if one stands out, and all that could be."""
    named = list(filter(_WEIGHT.search, _without_counters(glance.table)))
    named.sort(key=lambda name: not _USUAL_WEIGHT.fullmatch(name))
    usable = [name for name in named[:20] if _can_weigh(as_name(name), glance)]
    likely = [name for name in usable if _USUAL_WEIGHT.fullmatch(name)] or usable
    return as_name(likely[0]) if len(likely) == 1 else None, list(map(as_name, usable))


def _without_counters(table: Table) -> list[str]:
    """The columns, but for those that hold the length of a list, as nJet_pt does of Jet_pt."""
    counters = {f"n{name}" for name in table.names}
    return [name for name in table.names if name not in counters]


def _has_decimal_commas(table: Table) -> bool:
    columns = [Column(name, as_text=True) for name in table.names[:_MOST_TRIES]]
    batch = next(read_batches(table, columns), None)
    texts = (
        [each for each in batch.columns.values() if isinstance(each, np.ndarray)] if batch else []
    )
    cells = "\n".join(cell for each in texts for cell in np.asarray(each)[:100])
    return set(re.findall(r"(?m)^[-+]?\d+([.,])\d+(?:[eE][-+]?\d+)?$", cells)) == {","}


def _can_weigh(text: str, glance: Glance) -> bool:
    with suppress(InputError):
        values, is_list = glance.values(text)
        if not is_list and np.isfinite(values).all() and values.sum() > 0:
            effective_size = values.sum() ** 2 / np.square(values).sum()
            return bool(effective_size >= _FEWEST_EVENTS or len(values) < _FEWEST_EVENTS)
    return False


def _proposals(table: Table) -> Iterator[tuple[str, str]]:
    """Names and expressions for features, the likeliest first: the tracks' transverse momenta."""
    columns = [name for name in _without_counters(table) if name and not _WEIGHT.search(name)]
    vectors = [name for name in table.aliases if name.endswith(".Pt")]
    # A vector has an alias for each way to write its name, and needs only one.
    owners = {name.rpartition(".f")[0].removesuffix(".fCoordinates") for name in columns}
    usable = [name for name in vectors if name.removesuffix(".Pt") in owners] + columns
    usable.sort(key=lambda name: (not name.lower().startswith("mu"), not _TRACK.match(name)))
    physical = [name for name in usable if not _BOOKKEEPING.search(name)]
    for names in (physical, [name for name in usable if _BOOKKEEPING.search(name)]):
        yield from ((name, as_name(name)) for name in names if _TRANSVERSE.search(name))
        for match in filter(None, map(_MOMENTUM_X.fullmatch, names)):
            prefix, px, suffix = match.groups()
            py, pt = (
                prefix + px.translate(str.maketrans("xX", to)) + suffix for to in ("yY", "tT")
            )
            if py in columns and pt not in columns:
                yield pt, f"hypot({as_name(match[0])}, {as_name(py)})"
        others = [name for name in names if not _TRANSVERSE.search(name)]
        others.sort(key=lambda name: not _MOMENTUM.search(name))
        yield from ((name, as_name(name)) for name in others)


def _best_in_all(glances: Sequence[Glance]) -> tuple[list[list[Feature]], str]:
    """The features that all channels have, each in every channel's version, or why none is."""
    complete: list[list[Feature]] = []
    partial: list[list[Feature]] = []
    obstacle = ""
    for name, text in itertools.islice(_proposals(glances[0].table), _MOST_TRIES):
        # An event number is a last resort, and no company for a better feature.
        if _BOOKKEEPING.search(name) and (partial or complete) and not _TRANSVERSE.search(name):
            break
        try:
            versions = [_tried(name, text, glance) for glance in glances]
        except InputError as error:
            obstacle = obstacle or str(error)
            continue
        (partial if any(each.cut for each in versions) else complete).append(versions)
        if len(complete) == _FEATURES:
            break
    # A feature that needs a cut comes last, because the cut could leave few events.
    partial.sort(key=lambda versions: any(each.is_scarce for each in versions))
    return complete or partial[:1], obstacle or "No column looks like one."


def _tried(name: str, text: str, glance: Glance) -> Feature:
    values, is_list = glance.values(text)
    present = values[np.isfinite(values)]
    if not present.size:
        raise InputError(f"{name!r} has no finite value in {glance.table.path}.")
    if not (spread := float(np.ptp(np.quantile(present, [0.1, 0.9])))):
        raise InputError(f"{name!r} hardly varies in {glance.table.path}.")
    if is_list:
        name, text = f"first_{name}", f"{text}[0]"
    cut = f"isfinite({text})" if is_list or len(present) < len(values) else None
    return Feature(name, text, spread, cut, len(present) < _FEWEST_EVENTS)
