"""The checks' data. Those from the same events become one set of rows, with a cut for each."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from diffadvocate.errors import InputError, escaped, unknown_name
from diffadvocate.io.analysis.measurements import measured_columns, measurement
from diffadvocate.io.analysis.sample_sections import SampleSection
from diffadvocate.io.analysis.samples import found_source, tree_numbers
from diffadvocate.io.analysis.schema import AnalysisFile, CheckSection
from diffadvocate.io.context import located
from diffadvocate.io.events.joint import Selection
from diffadvocate.io.expressions.program import Definitions
from diffadvocate.io.expressions.syntax import Name, parse

_log = logging.getLogger(__name__)


def data_sections(place: str, check: CheckSection) -> Iterator[tuple[str, str, SampleSection]]:
    """The place, the channel and the section of each sample of data that a check has."""
    if isinstance(check.data, SampleSection):
        yield f"{place}.data", check.channel[0], check.data
    elif check.data:
        yield from ((f"{place}.data.{name}", name, each) for name, each in check.data.items())


def data_selections(file: AnalysisFile, folder: Path) -> list[Selection]:
    """The name of each one's source is its place in the file."""
    selections = []
    for owner, check in file.placed("checks", "candidates").items():
        with located(owner):
            measured = measurement(check, file)
        channels = list(dict.fromkeys(term.channel for term in measured.sums))
        for place, channel, section in data_sections(owner, check):
            if channel not in channels:
                raise unknown_name("channel", channel, channels, f"{owner}.data")
            if check.data is section and len(channels) > 1:
                entries = ", ".join(f"{name} = {{ files = … }}" for name in channels)
                raise InputError(f"{place}: Each channel needs its own: data = {{ {entries} }}.")
            name = f"{place} ({measured.name})"
            source = found_source(file, section, name, place, folder)
            selection = Selection(
                place, source, section.weight, measured_columns([measured], channel)
            )
            _warn_of_own_definitions(selection, section, channel, file)
            selections.append(selection)
    return selections


def pooled(selections: Sequence[Selection]) -> list[list[Selection]]:
    """In groups that share no events. Within a group, a file has one path."""
    numbers = tree_numbers({each.place: each.source for each in selections})
    groups: list[tuple[set[int], list[Selection]]] = []
    for selection in selections:
        own = set(numbers[selection.place].values())
        met = [group for group in groups if group[0] & own]
        members = [each for _, group in met for each in group]
        groups = [group for group in groups if not group[0] & own]
        groups.append((own.union(*(trees for trees, _ in met)), [*members, selection]))
    return [_with_common_paths(members, numbers) for _, members in groups]


def _with_common_paths(
    group: Sequence[Selection], numbers: Mapping[str, Mapping[Path, int]]
) -> list[Selection]:
    firsts: dict[Path, tuple[Path, str, object]] = {}
    respelt = []
    for selection in group:
        source, files = selection.source, []
        for path, number in numbers[selection.place].items():
            layout = number, source.csv, (source.tree or "").partition(";")[2]
            first, other, theirs = firsts.setdefault(
                path.resolve(), (path, selection.place, layout)
            )
            if layout != theirs:
                raise InputError(
                    f"{other} and {selection.place} read {path} in different ways, so their "
                    "events cannot be matched. Give both the same `tree` and `csv`."
                )
            files.append(first)
        respelt.append(selection._replace(source=replace(source, files=files, chain=files)))
    return respelt


def _warn_of_own_definitions(
    selection: Selection, section: SampleSection, channel: str, file: AnalysisFile
) -> None:
    """A unit that was converted in the simulation alone would look like a mismodelling."""
    used = _names_in(selection.texts, selection.source.definitions)
    for name in sorted(used & file.channels[channel].define.keys() - section.define.keys()):
        _log.warning(
            "%s: The channel %r defines %r for itself, and its data do not take that over. Give "
            "them their own `define`.",
            *(escaped(selection.place), channel, name),
        )


def _names_in(texts: Iterable[str], definitions: Definitions) -> set[str]:
    names: set[str] = set()
    waiting = list(texts)
    while waiting:
        new = {step.name for step in parse(waiting.pop()) if isinstance(step, Name)} - names
        names |= new
        waiting += [text for name in new for text in definitions.get(name, ())]
    return names
