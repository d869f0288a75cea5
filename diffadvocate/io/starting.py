"""A first analysis file, written from the columns that some event files have."""

import itertools
import json
import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from diffadvocate.errors import InputError
from diffadvocate.io.events.opening import open_table, read_batches
from diffadvocate.io.events.paths import find_files
from diffadvocate.io.events.table import SeveralTreesError, Table
from diffadvocate.io.expressions.jagged import Jagged
from diffadvocate.io.expressions.program import Program
from diffadvocate.io.expressions.syntax import as_name

_FEATURES = 2
_MOST_TRIES = 100
_MOST_LISTED_COLUMNS = 120
_WEIGHT = re.compile(r"weight|wgt|^w$|(^|_)sw$", re.IGNORECASE)
_BOOKKEEPING = re.compile(
    r"^_|true|^gen|^lhe|^htxs|event|^run|lumi|index|(^|_)id$|(?-i:^n[A-Z])", re.IGNORECASE
)
_TRACK = re.compile(r"^(mu|e[pm]_|el|l\d|lep|k|pi|h\d|track)", re.IGNORECASE)
_TRANSVERSE = re.compile(r"(^|_)pt(\d|_|$)", re.IGNORECASE)
_MOMENTUM_X = re.compile(r"(.*_|)(px)(\d*)", re.IGNORECASE)


class _Channel(NamedTuple):
    name: str
    pattern: str
    table: Table
    """Its first file."""


class _Feature(NamedTuple):
    name: str
    text: str
    spread: float
    cut: str | None = None
    """For a list's first entry, the cut that keeps the events that have one."""


def starting_file(
    files: Sequence[str | os.PathLike[str]],
    folder: str | os.PathLike[str] = ".",
    *,
    tree: str | None = None,
) -> str:
    """The text of a commented analysis file, with one channel for each path or glob.

    The target is the first channel with "sig" in its name, or else the first of all.

    Args:
        folder: where the text will be saved; its paths start from there.
        tree: the tree of the ROOT files. The default is each file's largest.
    """
    if not files:
        raise InputError("Name one or more event files: the signal, then the control channels.")
    with ExitStack() as resources:
        channels: list[_Channel] = []
        for pattern in [os.fspath(file) for file in files]:
            table = _opened(find_files([pattern])[0], tree, resources)
            name = _fresh_name(Path(pattern).name.split(".")[0], [c.name for c in channels])
            channels.append(_Channel(name, _seen_from(folder, pattern), table))
        channels.sort(key=lambda channel: "sig" not in channel.name.lower())
        features, obstacle = _features([channel.table for channel in channels])
    sections = [
        _comment(
            "A starting point for diffadvocate. The features, range, slopes and tolerances are "
            "placeholders: the answer holds only for the values that you put here. "
            "`diffadvocate check` validates this file."
        ),
        *(_channel_section(channel, features) for channel in channels),
        _mismodelling_sections(features or [_Feature("x", "a_column", 1.0)], obstacle),
        _measurement_sections([c.name for c in channels], features[0].name if features else "x"),
    ]
    return "\n\n".join(sections) + "\n"


def _opened(path: Path, tree: str | None, resources: ExitStack) -> Table:
    try:
        return resources.enter_context(open_table(path, tree))
    except SeveralTreesError as error:
        return resources.enter_context(open_table(path, error.largest))


def _seen_from(folder: str | os.PathLike[str], pattern: str) -> str:
    # Links are resolved because ".." leaves the real folder, not the link's.
    path, start = Path(pattern).expanduser(), Path(folder).resolve()
    path = path.parent.resolve() / path.name
    is_nearby = path.parts[:2] == start.parts[:2]
    return Path(os.path.relpath(path, start) if is_nearby else path).as_posix()


def _fresh_name(wish: str, taken: Sequence[str]) -> str:
    """A name that is both a bare TOML key and a plain name in expressions."""
    stem = re.sub(r"\W+", "_", wish, flags=re.ASCII).strip("_")
    stem = stem if as_name(stem) == stem else f"sample_{stem}".rstrip("_")
    names = (stem if count == 1 else f"{stem}_{count}" for count in itertools.count(1))
    return next(name for name in names if name not in taken)


def _proposals(columns: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Names and expressions for features, the likeliest first: the tracks' transverse momenta."""
    usable = [c for c in columns if c and not _WEIGHT.search(c) and not _BOOKKEEPING.search(c)]
    usable.sort(key=lambda name: (not name.lower().startswith("mu"), not _TRACK.match(name)))
    yield from ((name, as_name(name)) for name in usable if _TRANSVERSE.search(name))
    for match in filter(None, map(_MOMENTUM_X.fullmatch, usable)):
        prefix, px, suffix = match.groups()
        py, pt = (prefix + px.translate(str.maketrans("xX", to)) + suffix for to in ("yY", "tT"))
        if py in columns and pt not in columns:
            yield pt, f"hypot({as_name(match[0])}, {as_name(py)})"
    yield from ((name, as_name(name)) for name in usable if not _TRANSVERSE.search(name))


def _features(tables: Sequence[Table]) -> tuple[list[_Feature], str]:
    """Features that work on the first rows of every file or, if there is none, the reason."""
    found: list[_Feature] = []
    obstacle = ""
    for name, text in itertools.islice(_proposals(tables[0].names), _MOST_TRIES):
        try:
            in_signal, *_ = [_tried(name, text, table) for table in tables]
            found.append(in_signal)
        except InputError as error:
            obstacle = obstacle or str(error)
        if sum(not feature.cut for feature in found) == _FEATURES:
            break
    # A list is the last resort, because its cut could leave few events.
    features: list[_Feature] = []
    for feature in [each for each in found if not each.cut] or found[:1]:
        taken = [each.name for each in features] + [c for c in tables[0].names if c != feature.text]
        wish = f"first_{feature.name}" if feature.cut else feature.name
        features.append(feature._replace(name=_fresh_name(wish, taken)))
    return features, "" if features else obstacle or "No column looks like one."


def _tried(name: str, text: str, table: Table) -> _Feature:
    program = Program({}, table)
    columns = program.plan([text]).columns
    batch = next(read_batches(table, columns), None)
    if batch is None:
        raise InputError(f"There are no events in {table.path}.")
    cut = None
    if isinstance(batch.columns[columns[0]], Jagged):
        cut, text = f"len({text}) > 0", f"{text}[0]"
    results = program.plan([text, cut or "true"]).run(batch.columns, batch.size)
    values = results[text][results[cut or "true"] == 1].astype(np.float64)
    if not values.size or not np.isfinite(values).all():
        raise InputError(f"{name!r} has NaN or infinity in {table.path}.")
    if not (spread := np.ptp(np.quantile(values, [0.1, 0.9]))):
        raise InputError(f"{name!r} hardly varies in {table.path}.")
    return _Feature(name, text, float(spread), cut)


def _channel_section(channel: _Channel, features: Sequence[_Feature]) -> str:
    table = channel.table
    lines = [f"[channels.{channel.name}]", f"files = {_string(channel.pattern)}"]
    if table.tree:
        lines.append(f"tree = {_string(table.tree)}")
    if cuts := [feature.cut for feature in features if feature.cut]:
        lines.append(f"cut = {_string(cuts[0])}")
    else:
        example = f"{features[0].name if features else 'x'} > 0"
        lines.append(f"# cut = {_string(example)}  # as typed for ROOT or in Python")
    weights = [as_name(name) for name in table.names if _WEIGHT.search(name)]
    if len(weights) == 1:
        lines.append(f"weight = {_string(weights[0])}  # guessed from its name")
    else:
        lines.append(f"# weight = {_string(' * '.join(weights[:2]) or 'sweight * pid_weight')}")
    unlisted = len(table.names) - _MOST_LISTED_COLUMNS
    listed = ", ".join(map(as_name, table.names[:_MOST_LISTED_COLUMNS]))
    lines.append(
        _comment(f"Columns: {listed}" + (f", and {unlisted} more" if unlisted > 0 else ""))
    )
    return "\n".join(lines)


def _mismodelling_sections(features: Sequence[_Feature], obstacle: str) -> str:
    slopes = ", ".join(f"{each.name} = {0.5 / each.spread:.2g}" for each in features)
    return "\n".join(
        [
            "# What w, the true over the simulated efficiency, may depend on.",
            *([_comment(f"No feature was found, so name one. {obstacle}")] if obstacle else []),
            "[features]",
            *(f"{feature.name} = {_string(feature.text)}" for feature in features),
            "",
            "[mismodelling]",
            "range = [0.5, 1.5]  # the lowest and the highest w",
            "# The steepest change of w, per unit of each feature.",
            "# These placeholders let w change by 0.5 across the central 80% of the events.",
            f"max_slope = {{ {slopes} }}",
        ]
    )


def _measurement_sections(names: Sequence[str], feature: str) -> str:
    signal, *controls = names
    control = controls[0] if controls else "control"
    checks = [f'[[checks]]\nchannel = "{name}"\ntolerance = 0.03' for name in controls]
    no_control = (
        "# With no control channel, only the range bounds the answer. Add one, and its check:\n"
        '# [channels.control]\n# files = "control.root"\n#\n'
        '# [[checks]]\n# channel = "control"\n# tolerance = 0.03'
    )
    return "\n\n".join(
        [
            f'[target]  # the efficiency whose bias is wanted\nchannel = "{signal}"\n'
            f'# relative_to = "{control}"  # for a ratio of efficiencies',
            "# Cross-checks that passed: data and simulation agree within each tolerance.",
            *(checks or [no_control]),
            "# A check of a shape. Under [[candidates]], `diffadvocate advise` ranks it.\n"
            f'# [[checks]]\n# channel = "{control}"\n# relative_to = "{control}"\n'
            f'# bins = {{ of = "{feature}", count = 5 }}\n# tolerance = 0.02',
        ]
    )


def _string(text: str) -> str:
    """JSON's strings are also TOML's."""
    return json.dumps(text, ensure_ascii=False)


def _comment(text: str) -> str:
    printable = "".join(sign if sign.isprintable() else " " for sign in text)
    return textwrap.fill(printable, 100, initial_indent="# ", subsequent_indent="# ")
