"""Spellings that ROOT's TTreeFormula, C++ and Python read in different ways, and their cures."""

from collections.abc import Sequence
from typing import NamedTuple

from diffadvocate.errors import InputError

NUMBER, HEXADECIMAL = "number", "hexadecimal"
_CONDITIONS = {"<", "<=", ">", ">=", "==", "!=", "&&", "and", "||", "or", "!", "not", "~"}
_POWERS = {"^", "**"}
_SHIFTS = {"<<", ">>"}
_BITS = {"&", "|", *_SHIFTS}


class Part(NamedTuple):
    """A piece of an expression, as it was written."""

    position: int
    """Of the step that gives its value."""
    operation: str = ""
    """Its outermost operator or function, or the kind of number that it is."""
    in_parentheses: bool = False
    is_signed_power: bool = False
    """Whether it is like -a^b."""

    @property
    def bare_operation(self) -> str:
        return "" if self.in_parentheses else self.operation

    @property
    def is_bare_power(self) -> bool:
        return not self.in_parentheses and (self.operation in _POWERS or self.is_signed_power)


def require_clear_integer(digits: str) -> None:
    if digits.startswith("0") and digits.lstrip("0") not in ("", *"1234567"):
        raise InputError(
            f"C++ reads {digits} as an octal number, and ROOT's trees do not. Drop the leading 0."
        )


def require_clear_unary(sign: str, operand: Part) -> None:
    if sign == "!" and operand.is_bare_power:
        raise InputError("ROOT reads !a^b as (!a)^b. Write that, or !(a^b).")
    if sign == "~" and operand.operation in (NUMBER, HEXADECIMAL, *_SHIFTS):
        raise InputError(
            "~ negates a condition here, and flips bits in C++. "
            "For flags & ~mask, write flags - (flags & mask)."
        )


def require_clear_binary(left: Part, sign: str, right: Part) -> None:
    if sign == "^":
        _require_no_exclusive_or(left, right)
    if sign in _POWERS and right.is_bare_power:
        raise InputError(
            f"ROOT reads a {sign} b {sign} c as (a {sign} b) {sign} c, and Python reads powers "
            f"from the right, as a {sign} (b {sign} c). Write one of the two."
        )
    if sign in ("*", "/", "%") and left.bare_operation == "%":
        raise InputError(
            f"ROOT reads a % b {sign} c as a % (b {sign} c), and C++ and Python read it as "
            f"(a % b) {sign} c. Write one of the two."
        )
    if sign in _SHIFTS:
        _require_clear_shift(left.bare_operation, sign, right.bare_operation)


def _require_no_exclusive_or(left: Part, right: Part) -> None:
    # 2^(a > 1) and 2^(flags & 3) can only be meant as powers.
    sides = {left.operation, *([] if left.operation == NUMBER else [right.operation])}
    if sides & {*_CONDITIONS, *_BITS, HEXADECIMAL}:
        raise InputError(
            "^ is a power, as in ROOT. For an exclusive or, write (a) != (b) of conditions and "
            "(a | b) - (a & b) of bits. For a power, write a ** b."
        )


def _require_clear_shift(left: str, sign: str, right: str) -> None:
    if left in ("+", "-", "%", *_SHIFTS):
        readings = f"(a {left} b) {sign} c or a {left} (b {sign} c)"
    elif right in ("+", "-", "%"):
        readings = f"(a {sign} b) {right} c or a {sign} (b {right} c)"
    elif left == "negative" and sign == ">>":
        readings = "(-a) >> b or -(a >> b)"
    else:
        return
    raise InputError(f"ROOT groups this {sign} in another way than C++ does. Write {readings}.")


def require_clear_comparison(sides: Sequence[Part], signs: Sequence[str]) -> None:
    if any(side.bare_operation in ("&", "|") for side in sides):
        raise InputError(
            "& or | beside a comparison is ambiguous. Write && or ||, or add parentheses: "
            "(a > 1) & (b < 2), or (flags & 4) != 0."
        )
    for side, sign in zip(sides, signs, strict=False):
        if (shift := side.bare_operation) in _SHIFTS and shift == 2 * sign:
            raise InputError(
                f"ROOT groups a {shift} b {sign} c in another way than C++ does. "
                f"Write (a {shift} b) {sign} c or a {shift} (b {sign} c)."
            )
    if len(signs) > 1 and {sign[0] for sign in signs} not in ({"<"}, {">"}):
        raise InputError("A chain of comparisons must run one way, as in 1 < a < 3. Use &&.")
