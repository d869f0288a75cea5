"""Expressions as functions of the columns that a mismodelling moves."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from diffadvocate.errors import InputError
from diffadvocate.io.expressions.operations import needs_lists
from diffadvocate.io.expressions.program import Column, Linked, Program, planned
from diffadvocate.io.expressions.syntax import Call, Constant, quoted


class Formula(NamedTuple):
    """The steps that have to be taken again after a move. The last gives the value."""

    text: str
    steps: tuple[Linked, ...]

    def __call__(self, events: Mapping[str, np.ndarray]) -> np.ndarray:
        plan = planned(self.steps, {self.text: len(self.steps) - 1})
        columns = {each: events[each.name] for each in plan.columns}
        return plan.run(columns, len(next(iter(columns.values()))))[self.text]


class Split(NamedTuple):
    formula: Formula
    resting: dict[str, int]
    """The largest parts that no move changes: their names as columns, and their steps."""


class Moves:
    """The moved steps of one file's program.

    Args:
        moved: their expressions, which are also their names as columns.
        unmoved: expressions that are to keep their values, though a moved one is made of them.
    """

    def __init__(self, program: Program, moved: Sequence[str], unmoved: Sequence[str] = ()) -> None:
        self._program = program
        self._unmoved = set(map(program.link, unmoved))
        self._moved: dict[int, str] = {}
        for text in moved:
            if (other := self._moved.setdefault(program.link(text), text)) != text:
                raise InputError(f"{other!r} and {text!r} are one column. Move it by one name.")
        for position, text in self._moved.items():
            for inner in self._below(position) & self._moved.keys() - {position}:
                raise InputError(
                    f"{text!r} is computed from {self._moved[inner]!r}, and both are moved. "
                    "Move only one of the two."
                )

    def split(self, text: str) -> Split | None:
        """None if no move changes it."""
        position = self._checked(text)
        return self._split(text, position) if self._movers(position) else None

    def split_cut(self, cut: str) -> Split | None:
        """Of those of its conditions that a move changes."""
        moving = [each for each in self._conditions(self._checked(cut)) if self._movers(each)]
        if not moving:
            return None
        return self._split(f"the cut {cut}", reduce(partial(self._call, "&&"), moving))

    def may_pass(self, cut: str) -> int:
        """The step that is true unless an event fails a condition that no move can change."""
        chances = []
        for condition in self._conditions(self._program.link(cut)):
            # What is missing stays so, however it is moved.
            can_move = [self._call("isfinite", each) for each in self._movers(condition)]
            chances.append(reduce(partial(self._call, "||"), can_move, condition))
        return reduce(partial(self._call, "&&"), chances)

    def _call(self, operation: str, *arguments: int) -> int:
        return self._program.add(Call(operation, arguments))

    def _conditions(self, position: int) -> Iterator[int]:
        """Those that must all hold."""
        waiting = [position]
        while waiting:
            step = self._program.steps[position := waiting.pop()]
            is_both = isinstance(step, Call) and step.operation in ("&&", "and")
            if isinstance(step, Call) and is_both and position not in self._moved:
                waiting += reversed(step.arguments)
            else:
                yield position

    def _below(self, position: int, ends: Collection[int] = ()) -> set[int]:
        """The step and all that it rests on, but not through `ends`."""
        found, waiting = {position}, [position]
        while waiting:
            step = self._program.steps[position := waiting.pop()]
            if isinstance(step, Call) and position not in ends:
                waiting += set(step.arguments) - found
                found.update(step.arguments)
        return found

    def _movers(self, position: int) -> list[int]:
        below = self._below(position)
        return [each for each in self._moved if each in below]

    def _checked(self, text: str) -> int:
        """Its step, unless it reads what a moved column is made of, and so would stay behind."""
        position, steps = self._program.link(text), self._program.steps
        lengths = {
            each
            for each, step in enumerate(steps)
            if isinstance(step, Call) and step.operation in ("len", "length$")
            if isinstance(steps[step.arguments[0]], Column)
        }
        ends = {*self._moved, *self._unmoved, *lengths}
        read = self._below(position, ends) - ends
        for mover, moved in self._moved.items():
            for step in (steps[each] for each in sorted(read & self._below(mover))):
                if isinstance(step, Column):
                    raise InputError(
                        f"{quoted(text)} reads {step.name!r}, of which the moved {quoted(moved)} "
                        f"is made, so it would not follow. Write it with {quoted(moved)}, or move "
                        f'{step.name!r}. If it is meant to stay, say unmoved = ["{step.name}"].'
                    )
        return position

    def _split(self, text: str, output: int) -> Split:
        steps = self._program.steps
        moving, constant = set(self._moved), set[int]()
        for position in sorted(self._below(output)):
            step = steps[position]
            if isinstance(step, Call) and moving.intersection(step.arguments):
                moving.add(position)
            elif (isinstance(step, Call) and constant.issuperset(step.arguments)) or isinstance(
                step, Constant
            ):
                constant.add(position)
        ends = set(range(len(steps))) - moving - constant | self._moved.keys()
        places: dict[int, int] = {}
        own: list[Linked] = []
        resting: dict[str, int] = {}
        # In the order of the text, which unlike that of the program is the same in every file.
        waiting = [output]
        while waiting:
            step = steps[position := waiting.pop()]
            if position in places:
                continue
            if position in self._moved:
                step = Column(self._moved[position])
            elif position in ends:
                step = Column(f"part {len(resting) + 1} of {text}")
                resting[step.name] = position
            elif isinstance(step, Call):
                if unplaced := [each for each in step.arguments if each not in places]:
                    waiting += [position, *reversed(unplaced)]
                    continue
                self._require_no_lists(text, position, step)
                step = Call(step.operation, tuple(places[each] for each in step.arguments))
            places[position] = len(own)
            own.append(step)
        return Split(Formula(text, tuple(own)), resting)

    def _require_no_lists(self, text: str, position: int, step: Call) -> None:
        if needs_lists(step.operation, len(step.arguments)):
            for mover in self._movers(position):
                raise InputError(
                    f"{quoted(text)} uses the moved {quoted(self._moved[mover])} as a list, or "
                    "within one, and lists cannot follow a move. Move single entries, as in "
                    'of = "Muon_pt[0]".'
                )
