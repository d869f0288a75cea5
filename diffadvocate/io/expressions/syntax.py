"""From the text of an expression to a flat list of steps."""

import itertools
import re
from dataclasses import dataclass
from functools import cache, lru_cache, partial, reduce
from typing import Any

import lark
import numpy as np

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.io.expressions import ambiguities
from diffadvocate.io.expressions.ambiguities import Part
from diffadvocate.io.expressions.numbers import INTEGERS_EXACT_BELOW
from diffadvocate.io.expressions.operations import OPERATIONS
from diffadvocate.io.expressions.vectors import with_methods_as_names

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
            | bit_or "in" members -> among
            | bit_or "not" "in" members -> among
members: "(" _listed ")" | "[" _listed "]" | "{" _listed "}"
_listed: choice ("," choice)* ","?
!?bit_or: bit_and | bit_or "|" bit_and -> binary
!?bit_and: shift | bit_and "&" shift -> binary
!?shift: sum | shift SHIFT sum -> binary
!?sum: product | sum SIGN product -> binary
!?product: signed | product TIMES signed -> binary
!?signed: power | (SIGN | DENIAL) signed -> unary
!?power: atom | atom POWER signed -> binary
?atom: INTEGER -> integer | DECIMAL -> decimal | TEXT -> text
     | NAME -> name | QUOTED_NAME -> name
     | NAME "(" (choice ("," choice)*)? ")" -> call
     | IN -> name
     | "@" NAME "(" ")" -> call
     | atom METHOD "(" choice? ")" -> method
     | atom "[" "]" -> group
     | atom "[" choice "]" -> index
     | "(" choice ")" -> group
COMPARISON: "<" | "<=" | ">" | ">=" | "==" | "!="
SHIFT.2: "<<" | ">>"
SIGN: "+" | "-"
TIMES: "*" | "/" | "//" | "%"
DENIAL: "!" | "~"
POWER.2: "**" | "^"
NAME: /[^\W\d]\w*(?:(?:\.|::)[^\W\d]\w*)*\$?/
IN: "in"
METHOD.2: /(?:@?\.|->)[^\W\d]\w*/
QUOTED_NAME: /`[^`]+`/
INTEGER.2: /(?:0[xX][0-9a-fA-F]+|0[bB][01]+|[0-9]+)[uUlL]{0,3}(?![0-9.f]|[eE][-+]?[0-9])/
DECIMAL: /(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eEf]))(?:[eE][-+]?[0-9]+)?f?/
TEXT: /"[^"]*"|'[^']*'/
%ignore /\s+/
"""
_NAMESPACE = re.compile(r"^((root::)?(tmath|std|math|vecops|tvector2)::|(np|numpy|math)\.)")
_METHODS = {"size": 0, "empty": 0, "front": 0, "back": 0, "at": 1}
"""Those of a C++ vector, with their numbers of arguments."""
_EVEN_FUNCTIONS = {"abs", "fabs", "cos", "square", "sq", "hypot"}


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
        flattener.transform(_parser().parse(with_methods_as_names(text)))
        flattener.require_clear_signs()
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


@lark.v_args(inline=True)
class _Flattener(lark.visitors.Transformer_NonRecursive):
    """Turns the parse tree into steps."""

    def __init__(self) -> None:
        super().__init__(visit_tokens=False)
        self.steps: list[Step] = []
        self._unsure_of_sign: set[int] = set()

    def require_clear_signs(self) -> None:
        if self._unsure_of_sign:
            raise InputError(
                "DeltaPhi(a, b) is b - a in RDataFrame, and a - b elsewhere. Write delta_phi(a, b) "
                "for a - b, or take abs of it."
            )

    def _add(self, step: Step) -> Part:
        self.steps.append(step)
        return Part(len(self.steps) - 1, step.operation if isinstance(step, Call) else "")

    def _call(self, operation: str, *arguments: Part) -> Part:
        return self._add(Call(str(operation), tuple(each.position for each in arguments)))

    def integer(self, token: str) -> Part:
        digits = token.lower().rstrip("ul")
        if is_decimal := digits.isdigit():
            ambiguities.require_clear_integer(digits)
            # Python refuses to read thousands of digits as an int.
            value = float(digits) if float(digits) >= INTEGERS_EXACT_BELOW else int(digits)
        elif (value := int(digits, 0)) >= INTEGERS_EXACT_BELOW:
            raise InputError(f"{quoted(digits)} has more than 512 bits.")
        kind = ambiguities.NUMBER if is_decimal else ambiguities.HEXADECIMAL
        return self._add(Constant(value))._replace(operation=kind)

    def decimal(self, token: str) -> Part:
        # As in C++, 0.1f is the very number that a float32 column holds for 0.1.
        with np.errstate(over="ignore"):
            value = float(np.float32(token[:-1]) if token.endswith("f") else token)
        return self._add(Constant(value))._replace(operation=ambiguities.NUMBER)

    def text(self, token: str) -> Part:
        return self._add(Constant(token[1:-1]))

    def name(self, token: str) -> Part:
        return self._add(Name(token.strip("`")))

    def group(self, inner: Part) -> Part:
        return inner._replace(in_parentheses=True)

    def index(self, lists: Part, index: Part) -> Part:
        return self._call("[]", lists, index)

    def c_choice(self, condition: Part, if_true: Part, if_false: Part) -> Part:
        return self._call("where", condition, if_true, if_false)

    def python_choice(self, if_true: Part, condition: Part, if_false: Part) -> Part:
        return self._call("where", condition, if_true, if_false)

    def unary(self, sign: str, operand: Part) -> Part:
        if sign == "+":
            return operand
        ambiguities.require_clear_unary(sign, operand)
        result = self._call("negative" if sign == "-" else sign, operand)
        return result._replace(is_signed_power=operand.is_bare_power)

    def binary(self, left: Part, sign: str, right: Part) -> Part:
        ambiguities.require_clear_binary(left, sign, right)
        if sign in ("^", "**") and self.steps[right.position] == Constant(2):
            self._unsure_of_sign.discard(left.position)
        return self._call(sign, left, right)

    def members(self, *listed: Part) -> list[Part]:
        return list(listed)

    def among(self, value: Part, *rest: Any) -> Part:
        ambiguities.require_clear_comparison([value], [])
        *words, members = rest
        matches = [self._call("==", value, member) for member in members]
        is_among = reduce(partial(self._call, "||"), matches)
        return self._call("!", is_among) if "not" in words else is_among

    def comparison(self, *children: Part | str) -> Part:
        sides = [child for child in children if isinstance(child, Part)]
        signs = [str(child) for child in children if isinstance(child, str)]
        ambiguities.require_clear_comparison(sides, signs)
        result = self._call(signs[0], *sides[:2])
        for sign, pair in zip(signs[1:], itertools.pairwise(sides[1:]), strict=True):
            result = self._call("&&", result, self._call(sign, *pair))
        return result

    def method(self, owner: Part, token: str, *arguments: Part) -> Part:
        name = token.lstrip("@.->")
        if _METHODS.get(name) != len(arguments):
            raise InputError(
                f"It calls the method {name}, but the only ones are a list's size(), empty(), "
                "at(i), front() and back(), and a vector's Pt(), Eta(), M() and the like. "
                "Write an object's members as columns, as in p4.fE."
            )
        if name == "size":
            return self._call("len", owner)
        if name == "empty":
            return self._call("!", self._call("len", owner))
        return self.index(owner, *arguments or [self._add(Constant(-(name == "back")))])

    def call(self, token: str, *arguments: Part) -> Part:
        name = _NAMESPACE.sub("", token.lower())
        if "." in name:
            owner, _, method = token.rpartition(".")
            return self.method(self.name(owner), method, *arguments)
        if name not in OPERATIONS:
            raise unknown_name("function", name, filter(str.isidentifier, OPERATIONS))
        _, fewest, most = OPERATIONS[name]
        if not fewest <= len(arguments) <= most:
            fault, limit = ("few", fewest) if len(arguments) < fewest else ("many", most)
            raise InputError(f"{token} has too {fault} arguments: {len(arguments)}, not {limit}.")
        if name in _EVEN_FUNCTIONS:
            self._unsure_of_sign -= {each.position for each in arguments}
        if token.lower().endswith("vecops::deltaphi"):
            return self._call(name, *reversed(arguments))
        result = self._call(name, *arguments)
        if token == "DeltaPhi":
            self._unsure_of_sign.add(result.position)
        return result
