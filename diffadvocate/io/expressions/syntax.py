"""From the text of an expression to a flat list of steps."""

import itertools
import re
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

import lark

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.io.expressions.operations import OPERATIONS

MAX_LENGTH = 20_000
MAX_NESTING = 100

# `!` binds tightly, as in ROOT, and `not` loosely, as in Python.
_GRAMMAR = r"""
?start: choice
?choice: either | either "?" choice ":" choice -> c_choice
       | either "if" either "else" choice -> python_choice
!?either: both | either ("||" | "or") both -> binary
!?both: denial | both ("&&" | "and") denial -> binary
!?denial: comparison | "not" denial -> unary
!?comparison: bit_or (COMPARISON bit_or)*
!?bit_or: bit_and | bit_or "|" bit_and -> binary
!?bit_and: shift | bit_and "&" shift -> binary
!?shift: sum | shift SHIFT sum -> binary
!?sum: product | sum SIGN product -> binary
!?product: signed | product TIMES signed -> binary
!?signed: power | (SIGN | DENIAL) signed -> unary
!?power: atom | atom POWER signed -> binary
?atom: NUMBER -> number | TEXT -> text | NAME -> name | QUOTED_NAME -> name
     | NAME "(" (choice ("," choice)*)? ")" -> call
     | atom "[" choice "]" -> index
     | "(" choice ")" -> group
COMPARISON: "<" | "<=" | ">" | ">=" | "==" | "!="
SHIFT.2: "<<" | ">>"
SIGN: "+" | "-"
TIMES: "*" | "/" | "%"
DENIAL: "!" | "~"
POWER: "**" | "^"
NAME: /[^\W\d]\w*(?:(?:\.|::)[^\W\d]\w*)*\$?/
QUOTED_NAME: /`[^`]+`/
NUMBER: /0[xX][0-9a-fA-F]{1,16}|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?f?/
TEXT: /"[^"]*"|'[^']*'/
%ignore /\s+/
"""
_NAMESPACE = re.compile(r"^(tmath::|std::|root::vecops::|np\.|numpy\.|math\.)")
_CONDITIONS = {"<", "<=", ">", ">=", "==", "!=", "&&", "and", "||", "or", "!", "not", "~"}


@dataclass(frozen=True)
class Constant:
    value: float | str


@dataclass(frozen=True)
class Name:
    name: str


@dataclass(frozen=True)
class Call:
    operation: str
    arguments: tuple[int, ...]
    """The positions of earlier steps."""


Step = Constant | Name | Call


def quoted(text: str) -> str:
    """An expression as messages show it."""
    return repr(text if len(text) <= 80 else f"{text[:77]}…")


def as_name(column: str) -> str:
    """The expression that stands for one column, whatever characters its name has."""
    is_plain = all(part.isidentifier() for part in column.split("."))
    is_keyword = column in ("and", "or", "not", "if", "else")
    return column if is_plain and not is_keyword else f"`{column}`"


@lru_cache(maxsize=1024)
def parse(text: str) -> tuple[Step, ...]:
    """Steps of which each uses only earlier ones; the last gives the value.

    Being flat, they are linked and run without recursion, however long the expression is.
    """
    try:
        _require_within_limits(text)
        flattener = _Flattener()
        flattener.transform(_parser().parse(text))
        return tuple(flattener.steps)
    except lark.UnexpectedInput as error:
        reason = _syntax_fault(text, error)
    except lark.exceptions.VisitError as error:
        reason = str(error.orig_exc)
    except InputError as error:
        reason = str(error)
    raise InputError(f"Cannot read {quoted(text)}. {reason}")


@cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, parser="lalr", lexer="basic")


def _require_within_limits(text: str) -> None:
    cure = "Name its parts in [define]."
    if len(text) > MAX_LENGTH:
        raise InputError(f"It has {len(text)} characters; the most is {MAX_LENGTH}. {cure}")
    depths = itertools.accumulate((sign in "([") - (sign in ")]") for sign in text)
    if max(depths, default=0) > MAX_NESTING:
        raise InputError(f"It nests brackets more than {MAX_NESTING} deep. {cure}")


def _syntax_fault(text: str, error: lark.UnexpectedInput) -> str:
    if isinstance(error, lark.UnexpectedToken) and error.token.type == "$END":
        return "It ends too early: is a value or a closing bracket missing?"
    position = error.pos_in_stream or 0
    cures = {
        "=": "Compare with ==, <= or >=.",
        ",": "Decimals take a point.",
        "−": "Type the minus sign as -.",
    }
    cure = cures.get(text[position], "A name with spaces or signs goes in `backticks`.")
    return f"It goes wrong at {text[position : position + 20]!r}, character {position + 1}. {cure}"


class _Part(NamedTuple):
    position: int
    operation: str = ""
    in_parentheses: bool = False


@lark.v_args(inline=True)
class _Flattener(lark.visitors.Transformer_NonRecursive):
    """Turns the parse tree into steps, and refuses what ROOT and Python would read differently."""

    def __init__(self) -> None:
        super().__init__(visit_tokens=False)
        self.steps: list[Step] = []

    def _add(self, step: Step) -> _Part:
        self.steps.append(step)
        return _Part(len(self.steps) - 1, step.operation if isinstance(step, Call) else "")

    def _call(self, operation: str, *arguments: _Part) -> _Part:
        return self._add(Call(str(operation), tuple(each.position for each in arguments)))

    def number(self, token: str) -> _Part:
        if token.lower().startswith("0x"):
            return self._add(Constant(int(token, 16)))
        is_integer = token.isdigit() and len(token) < 150
        return self._add(Constant(int(token) if is_integer else float(token.rstrip("f"))))

    def text(self, token: str) -> _Part:
        return self._add(Constant(token[1:-1]))

    def name(self, token: str) -> _Part:
        return self._add(Name(token.strip("`")))

    def group(self, inner: _Part) -> _Part:
        return inner._replace(in_parentheses=True)

    def index(self, lists: _Part, index: _Part) -> _Part:
        return self._call("[]", lists, index)

    def c_choice(self, condition: _Part, if_true: _Part, if_false: _Part) -> _Part:
        return self._call("where", condition, if_true, if_false)

    def python_choice(self, if_true: _Part, condition: _Part, if_false: _Part) -> _Part:
        return self._call("where", condition, if_true, if_false)

    def unary(self, sign: str, operand: _Part) -> _Part:
        return operand if sign == "+" else self._call("negative" if sign == "-" else sign, operand)

    def binary(self, left: _Part, sign: str, right: _Part) -> _Part:
        if sign == "^" and left.operation in _CONDITIONS:
            raise InputError("^ is a power, as in ROOT. For an exclusive or, write (a) != (b).")
        return self._call(sign, left, right)

    def comparison(self, *children: _Part | str) -> _Part:
        sides = [child for child in children if isinstance(child, _Part)]
        signs = [str(child) for child in children if isinstance(child, str)]
        if any(side.operation in ("&", "|") and not side.in_parentheses for side in sides):
            raise InputError(
                "& or | beside a comparison is ambiguous. Write && or ||, or add parentheses: "
                "(a > 1) & (b < 2), or (flags & 4) != 0."
            )
        if len(signs) > 1 and {sign[0] for sign in signs} not in ({"<"}, {">"}):
            raise InputError("A chain of comparisons must run one way, as in 1 < a < 3. Use &&.")
        result = self._call(signs[0], *sides[:2])
        for sign, pair in zip(signs[1:], itertools.pairwise(sides[1:]), strict=True):
            result = self._call("&&", result, self._call(sign, *pair))
        return result

    def call(self, token: str, *arguments: _Part) -> _Part:
        name = _NAMESPACE.sub("", token.lower())
        if name not in OPERATIONS:
            raise unknown_name("function", name, filter(str.isidentifier, OPERATIONS))
        _, fewest, most = OPERATIONS[name]
        if not fewest <= len(arguments) <= most:
            fault, limit = ("few", fewest) if len(arguments) < fewest else ("many", most)
            raise InputError(f"{token} has too {fault} arguments: {len(arguments)}, not {limit}.")
        return self._call(name, *arguments)
