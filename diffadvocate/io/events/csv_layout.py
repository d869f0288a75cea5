"""Where a text table's header lies, and what separates its cells."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from diffadvocate.errors import InputError
from diffadvocate.io.events.csv_dialect import CsvDialect

MOST_TITLE_LINES = 8
MISSING = ("", "NA", "N/A", "#N/A", "null", "NULL", "None")
SPACES = " "
"""As a separator, it stands for any run of spaces and tabs."""

_SAMPLED_LINES = 40
_LONG_LINE = 5000
_SEPARATORS = ("\t", ";", ",", "|", SPACES)
_STAND_IN = "\x1f"
_SPACED_CELL = re.compile(r'(?:"[^"]*"|\S)+')
_ROW_OF_NUMBERS = re.compile(r"[\W_]*\d[\d\WeE]*")
_RULE = re.compile(r"\s*[-=]{2}[-=+\s]*")
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf)|true|false", re.IGNORECASE)


class Layout(NamedTuple):
    separator: str
    """One ASCII character, in the text as `plain` gives it."""
    names: list[str]
    lines_above_events: int


class _Row(NamedTuple):
    cells: list[str]
    last_line: int
    """Counted from 1."""


class _Reading(NamedTuple):
    """The first lines, as one separator divides them."""

    separator: str
    header: _Row
    titles: list[_Row]
    events: list[_Row]

    @property
    def has_names(self) -> bool:
        """Whether the header differs enough from an event."""
        cells = self.header.cells
        numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
        below = zip(cells, self.events[0].cells if self.events else (), strict=False)
        return (
            2 * len(numbers) <= len(cells)
            or any(a not in (*MISSING, *numbers) and _NUMBER.fullmatch(b) for a, b in below)
            # pandas numbers the columns that have no names.
            or numbers == list(map(str, range(len(numbers))))
        )

    @property
    def merit(self) -> tuple[bool, bool, int]:
        width = len(self.header.cells)
        fitting = [row for row in self.events if len(row.cells) == width]
        cells = [cell for row in fitting for cell in _filled(row)]
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
        is_sound = len(fitting) == len(self.events) and self.has_names
        return is_sound and (width > 1 or numbers == len(cells)), width > 1, numbers


def plain(text: str, dialect: CsvDialect) -> str:
    """Whole lines without their comments, and with a separator of one ASCII character."""
    if dialect.comment and dialect.comment in text:
        mark = re.escape(dialect.comment)
        text = re.sub(rf'(?m)("[^"]*")|^[ \t]*{mark}.*\n?|{mark}.*', r"\1", text)
    if dialect.separator and _separator(dialect) == _STAND_IN:
        pattern = f'("[^"]*")|{re.escape(_declared(dialect))}'
        text = re.sub(pattern, lambda match: match[1] or _STAND_IN, text)
    return text


def single_spaced(line: str) -> str:
    return " ".join(_SPACED_CELL.findall(line) if '"' in line else line.split())


def find_layout(lines: Iterator[str], dialect: CsvDialect) -> Layout:
    """The layout that fits a file's first lines best, within what `dialect` declares."""
    skipped = dialect.skip_rows or 0
    remarks, sample = _sampled(itertools.islice(lines, skipped, None), dialect)
    separators = [_separator(dialect)] if dialect.separator else _SEPARATORS
    # The lines are blanked, not dropped, so that the rest keep their numbers.
    rules = {number for number, line in sample.items() if _RULE.fullmatch(line)}
    bare = [
        "\n" if n in remarks or n in rules else plain(line, dialect) for n, line in sample.items()
    ]
    divided = {separator: _rows(bare, separator) for separator in separators}
    divided = {separator: rows for separator, rows in divided.items() if rows}
    if dialect.names:
        width = len(dialect.names)
        fitting = (each for each, rows in divided.items() if len(rows[0].cells) == width)
        return Layout(next(fitting, separators[0]), list(dialect.names), skipped)
    if not divided:
        raise InputError("there are no events in it.")
    readings = [_reading(*each, remarks, dialect) for each in divided.items()]
    best = max(readings, key=lambda reading: reading.merit)
    if dialect.skip_rows is None:
        _require_header_below_titles(best)
    last_line = best.header.last_line + (best.header.last_line + 1 in rules)
    return Layout(best.separator, best.header.cells, skipped + last_line)


def _declared(dialect: CsvDialect) -> str:
    return (dialect.separator or "").replace("\\t", "\t")


def _separator(dialect: CsvDialect) -> str:
    declared = _declared(dialect)
    if not declared.strip(" "):
        return SPACES
    return declared if len(declared) == 1 and declared.isascii() else _STAND_IN


def _sampled(lines: Iterable[str], dialect: CsvDialect) -> tuple[dict[int, str], dict[int, str]]:
    """The comments among the first lines, without their marks, and all of those lines."""
    mark = dialect.comment or "#"
    remarks, sample, filled = {}, {}, 0
    for number, line in enumerate(lines, 1):
        sample[number] = line
        # Unless comments are declared, "#" may also start a cell, such as #N/A.
        is_header_or_note = not (filled or line.startswith("#N/A")) or line.startswith("# ")
        if line.lstrip().startswith(mark) and (dialect.comment or is_header_or_note):
            remarks[number] = line.lstrip().removeprefix(mark)
        elif line.strip(' \t\n,;"'):
            # A few very long lines say as much as many short ones.
            filled += 1 if len(line) < _LONG_LINE else _SAMPLED_LINES // 4
            if filled >= _SAMPLED_LINES:
                break
    return remarks, sample


def _rows(lines: Sequence[str], separator: str) -> list[_Row]:
    """The rows in which some cell is filled. The csv module fails on very long cells."""
    text = "".join(
        (single_spaced(line) if separator == SPACES else line.removesuffix("\n")) + "\n"
        for line in lines
    )
    ends = re.escape(separator) + r"\n"
    rows, cells, line = [], [], 0
    for quoted, bare, end in re.findall(rf'(?: *"((?:[^"]++|"")*+)")?([^{ends}]*)([{ends}])', text):
        cells.append((quoted.replace('""', '"') + bare).strip())
        line += quoted.count("\n") + (end == "\n")
        if end == "\n":
            rows.append(_Row(cells, line))
            cells = []
    return [row for row in rows if any(row.cells)]


def _reading(
    separator: str, rows: list[_Row], remarks: dict[int, str], dialect: CsvDialect
) -> _Reading:
    widths = Counter(len(row.cells) for row in [row for row in rows if _has_number(row)] or rows)
    width = max(widths, key=lambda each: (widths[each], each))
    if all(not row.cells[-1] for row in rows if len(row.cells) == width):
        rows = [_with_closing_separator(row, width) for row in rows]
    is_declared = dialect.skip_rows is not None
    fitting = [row for row in rows if len(row.cells) == width]
    first = rows[0] if is_declared else fitting[0]
    if len(first.cells) == width and (_has_number(first) or not _filled(first)):
        above = {line: text for line, text in remarks.items() if line < first.last_line}
        for line in sorted(above, reverse=not is_declared):
            if names := _names_in_remark(plain(above[line], dialect), separator, width):
                place = rows.index(first)
                return _Reading(separator, _Row(names, max(above)), rows[:place], rows[place:])
    if is_declared:
        return _Reading(separator, rows[0], [], rows[1:])
    wordy = list(itertools.takewhile(lambda row: not _has_number(row), fitting))
    # A title may be as wide as the header: padded by a spreadsheet, or just by its words.
    prefers_last = (width == 1 or separator == SPACES) and wordy != fitting
    header = max(
        wordy[::-1] if prefers_last else wordy,
        key=lambda row: len(_filled(row)),
        default=fitting[0],
    )
    place = rows.index(header)
    return _Reading(separator, header, rows[:place], rows[place + 1 :])


def _names_in_remark(remark: str, separator: str, width: int) -> list[str] | None:
    """np.savetxt writes the header as a comment, and separates it as the user typed it."""
    for each in sorted((separator, *_SEPARATORS), key=lambda each: each == SPACES):
        for row in _rows([remark], each):
            if len(row.cells) == width and any(map(str.isalpha, remark)):
                return row.cells
    return None


def _with_closing_separator(row: _Row, width: int) -> _Row:
    """Some programs end each event with a separator, but not the header."""
    is_header = len(row.cells) == width - 1 and row.cells[-1] and not _has_number(row)
    return row._replace(cells=[*row.cells, ""]) if is_header else row


def _filled(row: _Row) -> list[str]:
    return [cell for cell in row.cells if cell not in MISSING]


def _has_number(row: _Row) -> bool:
    return any(map(_NUMBER.fullmatch, row.cells))


def _require_header_below_titles(reading: _Reading) -> None:
    titles = [" ".join(row.cells) for row in reading.titles]
    above = reading.header.last_line - 1
    if not reading.has_names:
        raise InputError(
            f"line {above + 1} holds numbers, and no line above it names its "
            f"{len(reading.header.cells)} fields. Add a header, or declare "
            'csv = { names = ["x", "y"] }.'
        )
    if len(titles) > MOST_TITLE_LINES or any(map(_ROW_OF_NUMBERS.fullmatch, titles)):
        raise InputError(
            f"its first {above} lines have other fields than the rest, and may be events. "
            f"If they are not, set skip_rows = {above}."
        )
