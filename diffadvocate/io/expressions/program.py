"""Expressions linked to their definitions and to one file's columns, ready to run on its rows."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from diffadvocate.errors import InputError
from diffadvocate.io.context import located
from diffadvocate.io.expressions.jagged import Jagged, Values, entrywise
from diffadvocate.io.expressions.numbers import floats, from_column
from diffadvocate.io.expressions.operations import CONSTANTS, OPERATIONS
from diffadvocate.io.expressions.syntax import (
    MAX_NESTING,
    Call,
    Constant,
    Name,
    as_name,
    parse,
    quoted,
)

Definitions = Mapping[str, Sequence[str]]
"""Each name's expressions, outermost first. In one of them, the name itself means the next, and
in the last it means the file's column: `pt = "pt / 1000"`."""


@dataclass(frozen=True)
class Column:
    """A column of the file."""

    name: str
    as_text: bool = False
    """Whether it is compared with text, which a format without types has to be told."""


@dataclass(frozen=True)
class Count:
    """One of `COUNTS` or the file's number, which only the pass over the files knows."""

    name: str


COUNTS = ("Entry$", "Entries$", "LocalEntry$", "LocalEntries$")
FILE_NUMBER = Count("the file's number")
Linked = Constant | Column | Count | Call
Parts = Mapping[str, Callable[["Program"], int]]
"""Columns that no text spells: for each, a function that gives its step's position."""


class Catalogue(Protocol):
    """The columns of a file."""

    @property
    def aliases(self) -> Mapping[str, str]:
        """The expressions that the file itself has names for."""

    def find(self, name: str) -> str | None:
        """The file's own spelling of a column, if it has it."""

    def unknown(self, name: str, defined: Sequence[str]) -> InputError:
        """The error for a name that is neither in the file nor among those `defined`."""


class _Task(NamedTuple):
    position: int
    step: Linked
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

    @property
    def counts(self) -> list[Count]:
        return [task.step for task in self.tasks if isinstance(task.step, Count)]

    def without(self, texts: Collection[str]) -> "Plan":
        """For the other expressions."""
        outputs = {text: each for text, each in self.outputs.items() if text not in texts}
        return planned({task.position: task.step for task in self.tasks}, outputs)

    def run(
        self, columns: Mapping[Any, Values], size: int, lists: Collection[str] = ()
    ) -> dict[str, Any]:
        """Each expression's value in each of `size` events, as float64 or bool.

        Args:
            columns: the values of this plan's `columns` and `counts`.
            lists: the expressions that may give a `Jagged`.
        """
        values: dict[int, Values] = {}
        results = {}
        try:
            for position, step, text, last_uses in self.tasks:  # noqa: B007 (text is for errors)
                values[position] = _value(step, values, columns)
                for each in last_uses:
                    del values[each]
            for text, position in self.outputs.items():
                if text in lists and isinstance(values[position], Jagged):
                    results[text] = entrywise(floats, values[position])
                else:
                    results[text] = _one_for_each_event(values[position], size)
        except InputError as error:
            raise InputError(f"Cannot compute {quoted(text)}: {error}.") from error
        return results


class Program:
    """The steps of several expressions, in which what they share appears once."""

    def __init__(
        self, definitions: Definitions, catalogue: Catalogue, parts: Parts | None = None
    ) -> None:
        self._parts = parts or {}
        self._definitions = definitions
        self._catalogue = catalogue
        self.steps: list[Linked] = []
        self._positions: dict[Linked, int] = {}
        self._defined: dict[tuple[str, int], int] = {}
        self._aliased: dict[str, int] = {}

    def link(self, text: str) -> int:
        """The position of the step that gives an expression, or a defined name, its value."""
        if text in self._parts:
            return self._parts[text](self)
        if text in self._definitions:
            return self._name(text, ())
        return self._expression(text, partial(self._name, within=()))

    def plan(self, texts: Sequence[str]) -> "Plan":
        """The steps that these expressions need, and no others."""
        return planned(self.steps, {text: self.link(text) for text in texts})

    def add(self, step: Linked) -> int:
        """Return the step's position."""
        if step not in self._positions:
            self._positions[step] = len(self.steps)
            self.steps.append(step)
        return self._positions[step]

    def _expression(self, text: str, link_name: Callable[[str], int]) -> int:
        positions: list[int] = []
        for step in parse(text):
            if isinstance(step, Name):
                positions.append(link_name(step.name))
            elif isinstance(step, Call):
                positions.append(self._call(step.operation, [positions[a] for a in step.arguments]))
            else:
                positions.append(self.add(step))
        return positions[-1]

    def _call(self, operation: str, arguments: list[int]) -> int:
        steps = [self.steps[each] for each in arguments]
        if any(isinstance(step, Constant) and isinstance(step.value, str) for step in steps):
            arguments = [
                self.add(Column(step.name, as_text=True) if isinstance(step, Column) else step)
                for step in steps
            ]
        return self.add(Call(operation, tuple(arguments)))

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
                link_name = partial(self._name, within=(*within, name))
                self._defined[name, layer] = self._expression(layers[layer], link_name)
            return self._defined[name, layer]
        if (position := self._in_file(name, ())) is not None:
            return position
        defined = [each for each in self._definitions if each not in within]
        error = self._catalogue.unknown(name, [*defined, *self._catalogue.aliases])
        raise InputError(f"In the definition of {within[-1]!r}: {error}") if within else error

    def _in_file(self, name: str, within: tuple[str, ...]) -> int | None:
        """What a name means without the definitions. `within` lists the aliases being linked."""
        if (spelling := self._catalogue.find(name)) is not None:
            return self.add(Column(spelling))
        aliases = self._catalogue.aliases
        if name in aliases:
            return self._alias(name, aliases[name], within)
        # An alias may also stand for an object, whose members then go by it: mu.pt.
        owner, _, member = name.partition(".")
        if owner in aliases:
            return self._alias(name, as_name(f"{aliases[owner].strip()}.{member}"), within)
        if name in COUNTS:
            return self.add(Count(name))
        return self.add(Constant(CONSTANTS[name])) if name in CONSTANTS else None

    def _alias(self, name: str, text: str, within: tuple[str, ...]) -> int:
        """An alias was written for the file's own columns, so no definition hides them from it."""
        if name in within or len(within) > MAX_NESTING:
            raise InputError(f"It rests on itself, or on aliases more than {MAX_NESTING} deep.")

        def link_name(inner: str) -> int:
            if (position := self._in_file(inner, (*within, name))) is None:
                raise self._catalogue.unknown(inner, list(self._catalogue.aliases))
            return position

        if name not in self._aliased:
            with nullcontext() if within else located(f"The tree's alias {name!r}"):
                self._aliased[name] = self._expression(text, link_name)
        return self._aliased[name]


def planned(steps: Sequence[Linked] | Mapping[int, Linked], outputs: Mapping[str, int]) -> Plan:
    """Each of the `steps` is found by its position."""
    wanted_by = {position: text for text, position in outputs.items()}
    kept = set(wanted_by)
    tasks = []
    # Going backwards, the first step met that reads a value is the last to need it.
    for position in range(max(wanted_by, default=-1), -1, -1):
        if position in wanted_by:
            step = steps[position]
            last_uses = set(step.arguments if isinstance(step, Call) else ()) - kept
            kept |= last_uses
            wanted_by |= dict.fromkeys(last_uses, wanted_by[position])
            tasks.append(_Task(position, step, wanted_by[position], last_uses))
    return Plan(tasks[::-1], outputs)


def _value(step: Linked, earlier: Mapping[int, Values], columns: Mapping[Any, Values]) -> Values:
    if isinstance(step, Constant):
        return np.asarray(step.value)
    if isinstance(step, Count) and step not in columns:
        raise InputError(f"{step.name} is not known here")
    if isinstance(step, Column | Count):
        return entrywise(from_column, columns[step])
    # Whoever uses the result counts its NaNs and infinities, and can say more than NumPy.
    with np.errstate(all="ignore"):
        return OPERATIONS[step.operation].compute(*(earlier[each] for each in step.arguments))


def _one_for_each_event(values: Values, size: int) -> np.ndarray:
    if isinstance(values, Jagged):
        raise InputError(
            "it gives a list for each event. Take one entry, as in x[0], or reduce it, as in "
            "max(x), sum(x) or any(x > 1)"
        )
    return np.broadcast_to(values if values.dtype == bool else floats(values), size)
