"""Making cuts, bins and means follow the columns that a mismodelling moves."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from diffadvocate.errors import InputError
from diffadvocate.io.analysis.map_sections import MovingSection
from diffadvocate.io.analysis.measurements import measured_columns
from diffadvocate.io.analysis.mismodellings import named_sections
from diffadvocate.io.analysis.schema import AnalysisFile
from diffadvocate.io.context import located
from diffadvocate.io.events.opening import open_table
from diffadvocate.io.events.selection import Source
from diffadvocate.io.expressions.conditions import is_condition
from diffadvocate.io.expressions.following import Formula, Moves, Split
from diffadvocate.io.expressions.program import Program
from diffadvocate.io.expressions.syntax import quoted
from diffadvocate.problem.channel import Quantity, quantity_name
from diffadvocate.problem.measurement import Measurement, Sum
from diffadvocate.problem.mismodellings.background import Background
from diffadvocate.problem.problem import Problem


@dataclass(frozen=True, eq=False)
class _Following:
    """An expression that is computed anew in moved events, and is a plain column in all others."""

    text: str
    moved: dict[str, Formula] = field(default_factory=dict)
    """By a column that only that channel has, since its data go by the channel's name too."""
    flat: dict[str, Formula] = field(default_factory=dict)
    """By the name of a flat background's channel, which has no other columns than its spans."""

    def __call__(self, events: Any) -> np.ndarray:
        formula = next((each for mark, each in self.moved.items() if mark in events), None)
        formula = formula or self.flat.get(events.name)
        return formula(events) if formula else events[self.text]

    @property
    def columns(self) -> list[str]:
        return [self.text]

    @property
    def __name__(self) -> str:
        return self.text


@dataclass(frozen=True)
class _OnFollowed:
    """A function of named columns, some of which follow a move."""

    function: Any
    inputs: tuple[Quantity, ...]

    def __call__(self, events: Any) -> np.ndarray:
        return self.function(
            dict(zip(self.columns, map(events.values_of, self.inputs), strict=True))
        )

    @property
    def columns(self) -> Sequence[str]:
        return self.function.columns

    @property
    def __name__(self) -> str:
        return quantity_name(self.function)


class Followers:
    """The expressions of an analysis that have to be computed again after a move.

    Attributes:
        sources: each channel's. A moved one also keeps the events that may come to pass its cut.
        cuts: of the channels whose cut a move changes.
    """

    def __init__(
        self,
        file: AnalysisFile,
        outline: Problem,
        sources: Mapping[str, Source],
        measurements: Sequence[Measurement],
    ) -> None:
        self.sources, self.cuts = dict(sources), dict[str, Quantity]()
        self._following: dict[str, _Following] = {}
        sections = named_sections(file)
        for channel in sources:
            moved, unmoved = list[str](), list[str]()
            for use in outline.applications(channel):
                if isinstance(section := sections[use.map], MovingSection):
                    moved += map(use.column, section.of)
                    unmoved += section.unmoved
            if moved:
                with located(f"channels.{channel}"):
                    self._follow(channel, moved, unmoved, measured_columns(measurements, channel))
        for own, host in outline.backgrounds.items():
            (use,) = outline.applications(own)
            if isinstance(kind := outline.maps[use.map], Background) and kind.flat_over:
                with located(f"The flat_over of {use.map!r}"):
                    texts = measured_columns(measurements, host)
                    self._on_spans(own, sources[host], list(kind.flat_over), texts)

    def followed(self, measurement: Measurement) -> Measurement:
        sums = [
            Sum(
                term.channel,
                term.of and self._quantity(term.of),
                [replace(axis, of=self._quantity(axis.of)) for axis in term.bins],
            )
            for term in measurement.sums
        ]
        return replace(measurement, sums=sums) if self._following else measurement

    def _quantity(self, quantity: Any) -> Quantity:
        if isinstance(quantity, str):
            return self._following.get(quantity, quantity)
        inputs = tuple(map(self._quantity, quantity.columns))
        return _OnFollowed(quantity, inputs) if any(map(callable, inputs)) else quantity

    def _follow(self, channel: str, moved: list[str], unmoved: list[str], texts: list[str]) -> None:
        source, mark = self.sources[channel], f"a mark of the moved channel {channel}"
        moves_of = partial(Moves, moved=moved, unmoved=unmoved)
        parts: dict[str, Any] = {mark: lambda program: program.link("1")}

        def formula(method: Any, text: str) -> Formula | None:
            first = method(moves, text)

            def in_file(program: Program, name: str) -> int:
                split: Split | None = method(moves_of(program), text)
                if split is None or split.formula != first.formula:
                    raise InputError(f"{quoted(text)} means different things in different files.")
                return split.resting[name]

            parts.update(
                {name: partial(in_file, name=name) for name in first.resting} if first else {}
            )
            return first and first.formula

        with _program(source) as program:
            moves = moves_of(program)
            for text in texts:
                if text not in moved and (found := formula(Moves.split, text)):
                    self._following.setdefault(text, _Following(text)).moved[mark] = found
            if (cut := source.cut) and (found := formula(Moves.split_cut, cut)):
                self.cuts[channel] = partial(_passes, found)
                source = replace(source, cut=f"{cut}, where a move cannot change it")
                parts[str(source.cut)] = lambda program: moves_of(program).may_pass(cut)
        self.sources[channel] = replace(source, parts=parts)

    def _on_spans(self, channel: str, host: Source, spans: list[str], texts: list[str]) -> None:
        with _program(host) as program:
            for text in (text for text in texts if text not in spans):
                split = Moves(program, spans).split(text)
                if split is None or split.resting:
                    raise InputError(f"{quoted(text)} cannot be computed from {spans} alone.")
                self._following.setdefault(text, _Following(text)).flat[channel] = split.formula


@contextmanager
def _program(source: Source) -> Iterator[Program]:
    with open_table(source.files[0], source.tree, source.csv) as table:
        yield Program(source.definitions, table)


def _passes(cut: Formula, events: Mapping[str, np.ndarray]) -> np.ndarray:
    if not is_condition(verdicts := cut(events)):
        raise InputError(f"{quoted(cut.text)} gives numbers, not true or false.")
    return verdicts == 1
