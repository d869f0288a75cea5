"""Where each sample's events come from, and which samples hold the same events."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from diffadvocate.errors import InputError
from diffadvocate.io.analysis.sample_sections import SampleSection
from diffadvocate.io.analysis.schema import AnalysisFile
from diffadvocate.io.context import located
from diffadvocate.io.events.opening import open_table
from diffadvocate.io.events.paths import find_files
from diffadvocate.io.events.selection import Source
from diffadvocate.io.expressions.program import FILE_NUMBER, Definitions, Program
from diffadvocate.io.expressions.syntax import Call, Name, parse

EVENT_ID = "the event's number"
# float64 then tells apart 17 billion rows in each of half a million files.
_ROWS_IN_A_FILE = "2**34"


def definitions(file: AnalysisFile, section: SampleSection) -> Definitions:
    """A sample's own definition replaces a shared one, but a feature may build on either."""
    layers = {name: [text] for name, text in (file.define | section.define).items()}
    for name, text in file.features.items():
        if Name(name) in parse(text) or name not in layers:
            layers[name] = [text, *layers.get(name, [])]
        elif name in file.define and file.define[name] != text:
            raise InputError(f"{name!r} is in both [features] and [define]. Keep one of the two.")
    return layers


def source_of(
    file: AnalysisFile, section: SampleSection, name: str, files: Sequence[Path]
) -> Source:
    return Source(name, files, definitions(file, section), section.cut, section.tree, section.csv)


def found_source(
    file: AnalysisFile, section: SampleSection, name: str, place: str, folder: Path
) -> Source:
    """With all the files that the section at `place` names."""
    with located(f"{place}.files"):
        files = find_files(section.files, folder)
    return replace(source_of(file, section, name, files), chain=files)


def share_of(source: Source, files: Sequence[Path]) -> Source:
    """The part of it that lies in one process's files."""
    own = set(files)
    return replace(source, files=[path for path in source.files if path in own], is_share=True)


def tree_numbers(sources: Mapping[str, Source]) -> dict[str, dict[Path, int]]:
    """For each source's files, numbers that are equal just for the same tree of the same file."""
    spellings = defaultdict(set)
    for source in sources.values():
        for path in source.files:
            spellings[path.resolve()].add(source.tree)
    numbers: dict[tuple[Path, str | None], int] = {}

    def number(place: str, source: Source, path: Path) -> int:
        tree = None
        if len(spellings[path.resolve()]) > 1:
            with located(place), open_table(path, source.tree, source.csv) as table:
                tree = table.tree and table.tree.partition(";")[0]
        return numbers.setdefault((path.resolve(), tree), len(numbers))

    return {
        place: {path: number(place, source, path) for path in source.files}
        for place, source in sources.items()
    }


def with_event_ids(sources: Mapping[str, Source]) -> dict[str, Source]:
    """Those that share a file with another get the column `EVENT_ID`."""
    numbers, sources = tree_numbers(sources), dict(sources)
    for place, own in numbers.items():
        others = {n for other, each in numbers.items() if other != place for n in each.values()}
        if others.intersection(own.values()):
            parts = {**sources[place].parts, EVENT_ID: _event_id}
            sources[place] = replace(sources[place], parts=parts, numbers=own)
    return sources


def _event_id(program: Program) -> int:
    first = program.add(Call("*", (program.add(FILE_NUMBER), program.link(_ROWS_IN_A_FILE))))
    return program.add(Call("+", (first, program.link("LocalEntry$"))))
