"""The files that a saved result was made from, wherever the command is run."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from diffadvocate._util.overwriting import destination, require_no_input
from diffadvocate.errors import InputError
from diffadvocate.io.analysis.assembly import named_files
from diffadvocate.io.analysis.schema import parse_analysis
from diffadvocate.io.events.paths import file_size, find_files, fingerprint
from diffadvocate.io.results import json_path, read_record


def analysis_folder(analysis_file: Path, result_folder: Path) -> str:
    """For the provenance. It is relative, so that it holds when a project is moved as a whole."""
    return os.path.relpath(os.path.realpath(analysis_file.parent), os.path.realpath(result_folder))


def require_no_input_of_result(out: Path, result: Path) -> None:
    """Refuse to write over the result's own files, or over those of its analysis."""
    if not os.path.isfile(destination(out)):
        return
    record, result = read_record(result), json_path(result)
    require_no_input(out, [result, result.parent / record.get("arrays", "")])
    provenance = record.get("provenance", {})
    folders = _analysis_folders(provenance, Path(os.path.realpath(result)).parent, out)
    for folder in folders:
        require_no_input(out, _files_of_analysis(provenance, folder))
    # An input that is not where it was can still be told by its content.
    for name, as_read in provenance.get("inputs", {}).items():
        is_in_place = any(_has_content(folder / name, as_read) for folder in folders)
        if not is_in_place and _has_content(destination(out), as_read):
            raise InputError(
                f"{out} holds the analysis's input {name}, which would be lost. "
                "Give --out another name."
            )


def _analysis_folders(provenance: Mapping[str, Any], result_folder: Path, out: Path) -> list[Path]:
    """The recorded folder or else, for a result that was moved or has none, the likely ones."""
    name = provenance.get("analysis_file", "")
    recorded = [result_folder / each for each in [provenance.get("analysis_folder")] if each]
    if recorded and os.path.isfile(recorded[0] / name):
        return recorded
    nearby = dict.fromkeys([Path.cwd(), result_folder, *result_folder.parents])
    nearby |= dict.fromkeys(destination(out).parents)
    return recorded + [folder for folder in nearby if os.path.isfile(folder / name)]


def _files_of_analysis(provenance: Mapping[str, Any], folder: Path) -> Iterator[Path]:
    """Those that were read, and those that the analysis names now, as a glob may."""
    file = folder / provenance.get("analysis_file", "")
    yield file
    yield from (folder / name for name in provenance.get("inputs", {}))
    texts = [provenance.get("analysis", "")]
    with suppress(OSError, UnicodeDecodeError):
        texts.append(file.read_text(encoding="utf-8-sig"))
    for pattern in (pattern for text in texts for pattern in _patterns(text)):
        with suppress(InputError):
            yield from find_files([pattern], folder)


def _patterns(analysis_text: str) -> list[str]:
    with suppress(InputError):
        return named_files(parse_analysis(analysis_text))
    return []


def _has_content(path: Path, as_read: Mapping[str, Any]) -> bool:
    with suppress(OSError):
        return file_size(path) == as_read["bytes"] and fingerprint(path) == as_read
    return False
