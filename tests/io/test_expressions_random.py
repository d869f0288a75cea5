"""Random expressions against NumPy and against Python's own integers, and mangled ones."""

import math
import operator
import random
from contextlib import suppress

import numpy as np
import pytest

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.io.expressions.jagged import Jagged
from diffadvocate.io.expressions.operations import OPERATIONS
from diffadvocate.io.expressions.program import Program

SIZE = 12
START = 1_700_000_000_000_000_000
RELATIONS = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    ">=": operator.ge,
}


def _columns():
    rng = np.random.default_rng(0)
    near = rng.integers(0, 4, (6, SIZE))
    counts = rng.integers(0, 4, SIZE)
    entries = rng.integers(0, 4, counts.sum())
    return {
        "x": rng.normal(size=SIZE),
        "y": rng.uniform(0.5, 3, SIZE).astype("f4"),
        "n": rng.integers(-5, 6, SIZE).astype("i1"),
        "run": (2**32 - 1 - near[0]).astype("u4"),
        "stamp": (START + near[1]).astype(">i8"),
        "debt": np.iinfo("i8").min + near[2],
        "mask": np.uint64(2**64 - 1) - near[3].astype("u8"),
        "edge": (2**53 - 2 + near[4]).astype("u8"),
        "null": np.ma.array(START + near[5], mask=near[0] == 0),
        "stamps": Jagged(START + entries, counts),
        "masks": Jagged(np.uint64(2**64 - 1) - entries.astype("u8"), counts),
        "nulls": Jagged(np.ma.array(START + entries[::-1], mask=entries == 0), counts),
        "pt": Jagged(np.where(entries, entries * 1.5, np.nan), counts),
        "kind": np.ma.array(np.where(near[1] > 1, "GG", "GT"), mask=near[2] == 0),
    }


COLUMNS = _columns()


class Catalogue:
    aliases = {}  # noqa: RUF012

    def find(self, name):
        return name if name in COLUMNS else None

    def unknown(self, name, defined):
        return unknown_name("column", name, COLUMNS)


def evaluate(text, **definitions):
    plan = Program(definitions, Catalogue()).plan([text])
    return plan.run({column: COLUMNS[column.name] for column in plan.columns}, SIZE)[text]


def arithmetic_text(rng, depth):
    """Python's syntax with few parentheses, so that Python judges the precedence too."""
    if not depth:
        return rng.choice(["x", "y", "n", "2", "0.5", "3e0"])
    a, b, c = (arithmetic_text(rng, rng.randrange(depth)) for _ in range(3))
    return rng.choice(
        [f"{a} {sign} {b}" for sign in "+-*"]
        + [f"{a} / y", f"-{a}", f"({a})", f"({a}) * -y ** 2", f"abs({a})", f"tanh({a})"]
        + [f"minimum({a}, {b})", f"hypot({a}, {b})", f"where({a} > x / 7, {b}, {c})"]
        + [f"where(({a} < x / 7) & ~({b} > y / 7) | (n == 2), {c}, 1)"]
    )


def test_random_arithmetic_agrees_with_numpy():
    rng = random.Random(0)
    names = vars(np) | {name: COLUMNS[name].astype(float) for name in "xyn"}
    for _ in range(300):
        text = arithmetic_text(rng, 4)
        expected = np.broadcast_to(eval(text, names), SIZE)
        np.testing.assert_allclose(evaluate(text), expected, atol=1e-9, err_msg=text)


def rows_of(name):
    column = COLUMNS[name]
    if not isinstance(column, Jagged):
        return column.tolist()
    entries = iter(column.entries.tolist())
    return [[next(entries) for _ in range(count)] for count in column.counts]


def in_each_row(function, *operands):
    """None stands for a missing value."""
    return [None if None in row else function(*row) for row in zip(*operands, strict=True)]


OF_A_LIST = {
    "{}[1]": lambda row: row[1] if len(row) > 1 else None,
    "{}.size()": len,
    "sum({})": lambda row: None if None in row else sum(row),
    "prod({})": lambda row: None if None in row else math.prod(row),
    "max({})": lambda row: None if None in row else max(row, default=None),
    "Min$({} * 8 + 1)": lambda row: None if None in row else 8 * min(row) + 1 if row else 0,
    "MaxIf$({0}, {0} % 2)": lambda row: (
        None if None in row else max((each for each in row if each % 2), default=0)
    ),
}
OF_TWO = {
    "({} + {})": operator.add,
    "({} - {})": operator.sub,
    "({} * {})": operator.mul,
    "({} // {})": lambda a, b: a // b if b else None,
    "mod({}, {})": lambda a, b: a % b if b else None,
    "fmod({}, {})": lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1) if b else None,
    "(abs({}) % abs({}))": lambda a, b: abs(a) % abs(b) if b else None,
    "({} & (2 * {} | 2))": lambda a, b: a & (2 * b | 2),
    "(({} >> 3) - ({} << 7))": lambda a, b: (a >> 3) - (b << 7),
    "(-{} + floor({}) ** 1)": lambda a, b: b - a,
    "min({}, {})": min,
    "max({}, {})": max,
    "({0} > {1} ? {1} : {0})": min,
}


def whole_number(rng, depth):
    """A text, and its value in each row as Python's integers give it."""
    if depth:
        (a, first), (b, second) = (whole_number(rng, rng.randrange(depth)) for _ in range(2))
        if rng.random() < 0.1:
            filled = [q if p is None else p for p, q in zip(first, second, strict=True)]
            return f"fill({a}, {b})", filled
        form, function = rng.choice(list(OF_TWO.items()))
        return form.format(a, b), in_each_row(function, first, second)
    if (kind := rng.random()) < 0.5:
        name = rng.choice(["n", "run", "stamp", "debt", "mask", "edge", "null"])
        return name, rows_of(name)
    if kind < 0.75:
        name = rng.choice(["stamps", "masks", "nulls"])
        form, function = rng.choice(list(OF_A_LIST.items()))
        return form.format(name), list(map(function, rows_of(name)))
    value = rng.choice([3, START + 1, 2**53 + 1, 2**63, 2**64 - 2, 2**64 + 1])
    return rng.choice([str, hex])(value), [value] * SIZE


def assert_verdicts(text, expected, **definitions):
    verdicts = [math.nan if each is None else each for each in expected]
    np.testing.assert_array_equal(evaluate(text, **definitions), verdicts, err_msg=text)


def test_random_integer_arithmetic_keeps_every_digit():
    rng = random.Random(1)
    for _ in range(500):
        text, values = whole_number(rng, 2)
        if max(abs(value or 0) for value in values) > 2**500:
            continue
        pivot = rng.choice(values) or 0
        sign, relation = rng.choice(list(RELATIONS.items()))
        for other in (pivot, float(pivot)):
            expected = in_each_row(relation, values, [other] * SIZE)
            assert_verdicts(f"value {sign} {other!r}", expected, value=[text])


@pytest.mark.parametrize("name", ["stamps", "masks", "nulls"])
def test_the_largest_of_close_integers_is_found(name):
    expected = [None if None in row or not row else row.index(max(row)) for row in rows_of(name)]
    assert_verdicts(f"argmax({name})", expected)


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("stamp - 1.7e18", "stamp", lambda stamp: stamp - START),
        ("stamp % 1e9", "stamp", lambda stamp: stamp - START),
        ("stamp - double(stamp)", "stamp", lambda stamp: stamp - START),
        ("max(stamp, x) - 17 * 10**17", "stamp", lambda stamp: stamp - START),
        ("run * 1e10 + 1 - run * 10**10", "run", lambda run: 1),
        ("((run << 32) | 1) & 3", "run", lambda run: 1),
        (f"null in ({START + 1}, {START + 3})", "null", lambda null: null % 2),
        ("clip(mask, 0, 2**64 - 2) - mask", "mask", lambda mask: -(mask == 2**64 - 1)),
        ("(mask & 1ULL << 63) != 0", "mask", lambda mask: True),
    ],
)
def test_integers_stay_exact_among_floats(text, name, expected):
    assert_verdicts(text, in_each_row(expected, rows_of(name)))


OPERANDS = [*COLUMNS, "0", "1", "2", "-1", "0.5", "1e308", "inf", "0xffffffffffffffff", "'GG'"]
OPERANDS += ["9" * 30, "9" * 150, "9" * 400, "(0/0)", "true", "1e99f"]
SIGNS = ["+", "-", "*", "/", "//", "%", "**", "^", "<<", ">>", "&", "|", "&&", "||", *RELATIONS]
FORMS = ["-{}", "!{}", "~{}", "{}[{}]", "({}).at({})", "({} ? {} : {})", "({} in ({}, {}))"]
DEBRIS = [*"()[]{},.?:`'\"@$\\#;= \n\0−²π٣", "if", "not", "in", "->", "::", "0x", "e", "9" * 5000]


def careless_text(rng, depth, functions):
    """Well formed, but with no regard for what its operands are."""
    if not depth:
        return rng.choice(OPERANDS)
    parts = [careless_text(rng, rng.randrange(depth), functions) for _ in range(3)]
    if (kind := rng.random()) < 0.4:
        return f"({parts[0]} {rng.choice(SIGNS)} {parts[1]})"
    if kind < 0.55:
        return rng.choice(FORMS).format(*parts)
    name, (_, fewest, most) = rng.choice(functions)
    return f"{name}({', '.join(parts[: rng.randint(fewest, min(most, 3))])})"


def test_careless_and_mangled_expressions_give_values_or_an_input_error():
    rng = random.Random(2)
    functions = [each for each in OPERATIONS.items() if each[0][0].isalpha()]
    for _ in range(1500):
        text = careless_text(rng, 3, functions)
        start = rng.randrange(len(text))
        mangled = text[:start] + rng.choice(DEBRIS + SIGNS) + text[start + rng.randrange(3) :]
        for each in (text, mangled):
            with suppress(InputError):
                values = evaluate(each)
                assert type(values) is np.ndarray, each
                assert values.dtype in (bool, np.float64), each


@pytest.mark.parametrize(
    "text",
    ["-" * 3000 + "x", "x ? 1 : " * 1500 + "0", "mask*" * 500 + "1", "pt" + "[0]" * 2000],
    ids=["signs", "choices", "products", "indices"],
)
def test_long_chains_without_brackets_neither_recurse_nor_grow(text):
    with suppress(InputError):
        evaluate(text)
