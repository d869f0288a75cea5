"""A first analysis file, written from the columns that some event files have."""

import itertools
import json
import os
import re
import textwrap
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from diffadvocate.errors import InputError
from diffadvocate.io.analysis.guessing import Feature, Glance, choose_features, choose_weight
from diffadvocate.io.events.paths import find_files
from diffadvocate.io.expressions.syntax import as_name

_MOST_LISTED_COLUMNS = 120


class _Channel(NamedTuple):
    name: str
    pattern: str
    glance: Glance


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
        tree: the tree of the ROOT files. The default is each file's largest that does not look
            like bookkeeping.
    """
    if not files:
        raise InputError("Name one or more event files: the signal, then the control channels.")
    with ExitStack() as resources:
        channels: list[_Channel] = []
        for pattern in [os.fspath(file) for file in files]:
            usual = channels[0].glance.table.tree if channels else None
            glance = Glance(find_files([pattern]), tree, usual, resources)
            name = _fresh_name(Path(pattern).name.split(".")[0], [c.name for c in channels])
            channels.append(_Channel(name, _seen_from(folder, pattern), glance))
        channels.sort(key=lambda channel: "sig" not in channel.name.lower())
        features, obstacle = choose_features([channel.glance for channel in channels])
        features = _named(features, channels)
        channel_sections = [
            _channel_section(channel, own, features[0])
            for channel, own in zip(channels, features, strict=True)
        ]
    in_signal = features[0] or [Feature("x", "a_column", 1.0)]
    sections = [
        _comment(
            "A starting point for diffadvocate. The features, range, slopes and tolerances are "
            "placeholders: the answer holds only for the values that you put here. "
            "`diffadvocate check` validates this file."
        ),
        *channel_sections,
        _mismodelling_sections(in_signal, obstacle),
        _measurement_sections([channel.name for channel in channels], in_signal[0].name),
    ]
    return "\n\n".join(sections) + "\n"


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


def _named(features: list[list[Feature]], channels: Sequence[_Channel]) -> list[list[Feature]]:
    """Each channel's features under the signal's names, which hide no other column."""
    columns = [name for channel in channels for name in channel.glance.table.names]
    names: list[str] = []
    for versions in zip(*features, strict=True):
        is_one_column = all(each.text == versions[0].name for each in versions)
        names.append(_fresh_name(versions[0].name, names + ([] if is_one_column else columns)))
    return [[f._replace(name=n) for f, n in zip(own, names, strict=True)] for own in features]


def _channel_section(
    channel: _Channel, features: Sequence[Feature], in_signal: Sequence[Feature]
) -> str:
    table = channel.glance.table
    lines = [f"[channels.{channel.name}]", f"files = {_string(channel.pattern)}"]
    if table.tree:
        lines.append(f"tree = {_string(table.tree)}")
    if channel.glance.has_decimal_commas:
        lines.append('csv = { decimal = "," }  # guessed: 1,234 is read as 1.234')
    lines += _definition_lines(features, in_signal)
    if cuts := [feature.cut for feature in features if feature.cut]:
        lines.append(f"cut = {_string(' && '.join(cuts))}")
    else:
        example = f"{features[0].name if features else 'x'} > 0"
        lines.append(f"# cut = {_string(example)}  # as typed for ROOT or in Python")
    weight, others = choose_weight(channel.glance)
    if weight:
        lines.append(f"weight = {_string(weight)}  # the simulation's; guessed from its name")
    else:
        lines.append(f"# weight = {_string(' * '.join(others[:2]) or 'mc_weight * pid_weight')}")
    unlisted = len(table.names) - _MOST_LISTED_COLUMNS
    listed = ", ".join(map(as_name, table.names[:_MOST_LISTED_COLUMNS]))
    lines.append(
        _comment(f"Columns: {listed}" + (f", and {unlisted} more" if unlisted > 0 else ""))
    )
    return "\n".join(lines)


def _definition_lines(features: Sequence[Feature], in_signal: Sequence[Feature]) -> list[str]:
    """The channel's own expressions, where the signal's do not suit it."""
    notes, entries = set(), []
    for own, theirs in zip(features, in_signal, strict=True):
        text = own.text
        if text != theirs.text:
            notes.add("# These files lack the signal's columns. See that these mean the same.")
        if not 0.01 < (ratio := own.spread / theirs.spread) < 100:
            text += " / 1000" if ratio > 1 else " * 1000"
            notes.add("# The units seem to differ from the signal's, as MeV do from GeV.")
        if text != theirs.text:
            entries.append(f"{own.name} = {_string(text)}")
    return [*sorted(notes), f"define = {{ {', '.join(entries)} }}"] if entries else []


def _mismodelling_sections(features: Sequence[Feature], obstacle: str) -> str:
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
            "# A measured table of data over simulation, from a ROOT or a correctionlib file:",
            f'# table = {{ file = "sf.root", name = "ratio", axes = ["{features[0].name}"] }}',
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
            f'# bins = {{ of = "{feature}", count = 5 }}\n# tolerance = 0.02\n'
            "# In place of a tolerance, a check may take the data, and work out their errors:\n"
            '# data = { files = "data/*.root", weight = "sweight" }',
        ]
    )


def _string(text: str) -> str:
    """JSON's strings are also TOML's."""
    return json.dumps(text, ensure_ascii=False)


def _comment(text: str) -> str:
    printable = "".join(sign if sign.isprintable() else " " for sign in text)
    return textwrap.fill(printable, 100, initial_indent="# ", subsequent_indent="# ")
