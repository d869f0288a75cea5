"""Expressions linked to their definitions and to one file's columns, ready to run on its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from diffadvocate.errors import InputError
from diffadvocate.io.expressions.jagged import Jagged, Values, entrywise
from diffadvocate.io.expressions.operations import CONSTANTS, OPERATIONS, numbers
from diffadvocate.io.expressions.syntax import MAX_NESTING, Call, Constant, Name, parse, quoted

Definitions = Mapping[str, Sequence[str]]
"""Each name's expressions, outermost first. In one of them, the name itself means the next, and
in the last it means the file's column: `pt = "pt / 1000"`."""


@dataclass(frozen=True)
class Column:
    """A column of the file."""

    name: str
    as_text: bool = False
    """Whether it is compared with text, which a format without types has to be told."""


class Catalogue(Protocol):
    """The columns of a file."""

    def find(self, name: str) -> str | None:
        """The file's own spelling of a column, if it has it."""

    def unknown(self, name: str, defined: Sequence[str]) -> InputError:
        """The error for a name that is neither in the file nor among those `defined`."""


class _Task(NamedTuple):
    position: int
    step: Constant | Column | Call
    wanted_by: str
    last_uses: set[int]


@dataclass(frozen=True, eq=False)
class Plan:
    """How to compute some expressions from the columns of a file."""

    tasks: Sequence[_Task]
    outputs: Mapping[str, int]

    @property
    def columns(self) -> list[Column]:
        return [task.step for task in self.tasks if isinstance(task.step, Column)]

    def run(self, columns: Mapping[Column, Values], size: int) -> dict[str, np.ndarray]:
        """Each expression's value in each of `size` events, as float64 or bool."""
        values: dict[int, Values] = {}
        results = {}
        try:
            for position, step, text, last_uses in self.tasks:  # noqa: B007 (text is for errors)
                values[position] = _value(step, values, columns)
                for each in last_uses:
                    del values[each]
            for text, position in self.outputs.items():
                results[text] = _one_for_each_event(values[position], size)
        except InputError as error:
            raise InputError(f"Cannot compute {quoted(text)}: {error}.") from error
        return results


class Program:
    """The steps of several expressions, in which what they share appears once."""

    def __init__(self, definitions: Definitions, catalogue: Catalogue) -> None:
        self._definitions = definitions
        self._catalogue = catalogue
        self._steps: list[Constant | Column | Call] = []
        self._positions: dict[Constant | Column | Call, int] = {}
        self._defined: dict[tuple[str, int], int] = {}

    def link(self, text: str) -> int:
        """The position of the step that gives an expression, or a defined name, its value."""
        return self._name(text, ()) if text in self._definitions else self._expression(text, ())

    def plan(self, texts: Sequence[str]) -> "Plan":
        """The steps that these expressions need, and no others."""
        outputs = {text: self.link(text) for text in texts}
        wanted_by = {position: text for text, position in outputs.items()}
        kept = set(wanted_by)
        tasks = []
        # Going backwards, the first step met that reads a value is the last to need it.
        for position, step in reversed(list(enumerate(self._steps))):
            if position in wanted_by:
                last_uses = set(step.arguments if isinstance(step, Call) else ()) - kept
                kept |= last_uses
                wanted_by |= dict.fromkeys(last_uses, wanted_by[position])
                tasks.append(_Task(position, step, wanted_by[position], last_uses))
        return Plan(tasks[::-1], outputs)

    def _add(self, step: Constant | Column | Call) -> int:
        if step not in self._positions:
            self._positions[step] = len(self._steps)
            self._steps.append(step)
        return self._positions[step]

    def _expression(self, text: str, within: tuple[str, ...]) -> int:
        positions: list[int] = []
        for step in parse(text):
            if isinstance(step, Name):
                positions.append(self._name(step.name, within))
            elif isinstance(step, Call):
                positions.append(self._call(step.operation, [positions[a] for a in step.arguments]))
            else:
                positions.append(self._add(step))
        return positions[-1]

    def _call(self, operation: str, arguments: list[int]) -> int:
        steps = [self._steps[each] for each in arguments]
        if any(isinstance(step, Constant) and isinstance(step.value, str) for step in steps):
            arguments = [
                self._add(Column(step.name, as_text=True) if isinstance(step, Column) else step)
                for step in steps
            ]
        return self._add(Call(operation, tuple(arguments)))

    def _name(self, name: str, within: tuple[str, ...]) -> int:
        """`within` lists the definitions that are being linked, outermost first."""
        if name in within and name != within[-1]:
            circle = " → ".join([*within[within.index(name) :], name])
            raise InputError(f"The definitions {circle} form a circle. Rename one of them.")
        if len(within) > MAX_NESTING:
            raise InputError(f"{within[0]!r} rests on definitions more than {MAX_NESTING} deep.")
        layer = within.count(name)
        if layer < len(layers := self._definitions.get(name, ())):
            if (name, layer) not in self._defined:
                self._defined[name, layer] = self._expression(layers[layer], (*within, name))
            return self._defined[name, layer]
        if (spelling := self._catalogue.find(name)) is not None:
            return self._add(Column(spelling))
        if name in CONSTANTS:
            return self._add(Constant(CONSTANTS[name]))
        error = self._catalogue.unknown(name, [n for n in self._definitions if n not in within])
        raise InputError(f"In the definition of {within[-1]!r}: {error}") if within else error


def _value(
    step: Constant | Column | Call, earlier: Mapping[int, Values], columns: Mapping[Column, Values]
) -> Values:
    if isinstance(step, Constant):
        return np.asarray(step.value)
    if isinstance(step, Column):
        return entrywise(_widened, columns[step])
    # Whoever uses the result counts its NaNs and infinities, and can say more than NumPy.
    with np.errstate(all="ignore"):
        return OPERATIONS[step.operation].compute(*(earlier[each] for each in step.arguments))


def _widened(column: np.ndarray) -> np.ndarray:
    return column if column.dtype.kind in "bU" else column.astype(np.float64, copy=False)


def _one_for_each_event(values: Values, size: int) -> np.ndarray:
    if isinstance(values, Jagged):
        raise InputError(
            "it gives a list for each event. Take one entry, as in x[0], or reduce it, as in "
            "max(x), sum(x) or any(x > 1)"
        )
    return np.broadcast_to(values if values.dtype == bool else numbers(values), size)
