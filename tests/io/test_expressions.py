import math

import numpy as np
import pytest

from diffadvocate.errors import InputError, unknown_name
from diffadvocate.io.expressions.jagged import Jagged
from diffadvocate.io.expressions.program import Program
from diffadvocate.io.expressions.syntax import MAX_LENGTH, MAX_NESTING

NAN = math.nan


def lists(*events):
    entries = np.array([entry for event in events for entry in event], np.float32)
    return Jagged(entries, np.array([len(event) for event in events]))


COLUMNS = {
    "a": np.array([0.0, 2.0, 4.0]),
    "b": np.array([1.0, -1.0, 3.0], np.float32),
    "gap": np.array([NAN, 1.0, 5.0]),
    "small": np.array([100, 7, -128], np.int8),
    "unsigned": np.array([1, 2, 2**32 - 1], np.uint32),
    "huge": np.array([1, 2, 2**60 + 1], np.uint64),
    "flags": np.array([5, 2, 12]),
    "ok": np.array([True, False, True]),
    "kind": np.array(["GG", "GT", "GG"]),
    "null": np.ma.array(["GG", "GT", "GG"], mask=[0, 0, 1]),
    "tenth": np.full(3, 0.1, np.float32),
    "pt": lists([30, 10], [], [5, 50, 20]),
    "eta": lists([3, 1], [], [0, 1, -3]),
    "jets": lists([1], [2], [3]),
    "match": np.array([1, 0, -1]),
    "p T [GeV]": np.array([1.0, 2.0, 3.0]),
    "mu.pt": np.array([7.0, 8.0, 9.0]),
    "order": np.array([3, 2, 1]),
}


class Catalogue:
    def __init__(self, columns, aliases=()):
        self.columns, self.aliases = columns, dict(aliases)

    def find(self, name):
        return name if name in self.columns else None

    def unknown(self, name, defined):
        return unknown_name("column", name, [*self.columns, *defined])


def evaluate(text, columns=COLUMNS, aliases=(), **definitions):
    plan = Program(definitions, Catalogue(columns, aliases)).plan([text])
    return plan.run({column: columns[column.name] for column in plan.columns}, 3)[text]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 + a * 2 - 6 / 3 / 2", [0, 4, 8]),
        ("-a**2", [0, -4, -16]),
        ("-a^2 + 2^(3^2) + 2**-1", [512.5, 508.5, 496.5]),
        (".5e1 + 1.f + 0x1f", 37),
        ("`p T [GeV]` + mu.pt + order", [11, 12, 13]),
        ("a > 1 && b < 2", [0, 1, 0]),
        ("a > 3 or a > 1 and b > 5", [0, 0, 1]),
        ("a > 3 || a > 1 && b > 5", [0, 0, 1]),
        ("(a > 1) & (b < 2) | ~ok", [0, 1, 0]),
        ("!a > 3", [0, 0, 0]),
        ("not a > 3", [1, 1, 0]),
        ("1 < a < 3", [0, 1, 0]),
        ("4 >= a > b > 0", [0, 0, 1]),
        ("ok ? a : b > 0 ? 10 : 20", [0, 20, 4]),
        ("a if ok else b", [0, -1, 4]),
        ("ok + ok - kTRUE", [1, -1, 1]),
        ("(flags & 4) != 0", [1, 0, 1]),
        ("(flags >> 1) | (1 << 3)", [10, 9, 14]),
        ("flags % 4", [1, 2, 0]),
        ("small * small", [10_000, 49, 16_384]),
        ("abs(small)", [100, 7, 128]),
        ("unsigned - 2", [-1, 0, 2**32 - 3]),
        ("flags / order + 1/2", [5 / 3 + 0.5, 1.5, 12.5]),
        ("TMath::Abs(b) + std::sqrt(a * a) + np.log(1)", [1, 3, 7]),
        ("TMath::Sign(2, b) + sign(b)", [3, -3, 3]),
        ("TMath::ATan2(a, a) / TMath::Pi()", [0, 0.25, 0.25]),
        ("arccos(-1) + TMath::ACos(0)", 1.5 * math.pi),
        ("hypot(a, b)", [1, math.sqrt(5), 5]),
        ("min(a, b) + 10 * max(a, b, 2)", [20, 19, 43]),
        ("fmod(b, 2) + 10 * mod(b, 2)", [11, 9, 11]),
        ("delta_phi(3, -3)", 6 - 2 * math.pi),
        ("kind == 'GG' && \"GT\" != kind", [1, 0, 1]),
        ("pt[0]", [30, NAN, 5]),
        ("pt[2]", [NAN, NAN, 20]),
        ("pt[-1]", [10, NAN, 20]),
        ("pt[match]", [10, NAN, NAN]),
        ("Alt$(pt[2], -1)", [-1, -1, 20]),
        ("len(pt) + Length$(pt)", [4, 0, 6]),
        ("max(pt)", [30, NAN, 50]),
        ("Max$(pt) - Min$(pt)", [20, 0, 45]),
        ("mean(pt)", [20, NAN, 25]),
        ("Sum$(pt > 8 && abs(eta) < 2)", [1, 0, 1]),
        ("sum(pt[abs(eta) < 2] * b)", [10, 0, 165]),
        ("eta[argmax(pt)] + argmin(pt)", [4, NAN, 1]),
        ("any(pt > 40)", [0, 0, 1]),
        ("all(pt > 8)", [1, 1, 0]),
        ("gap > 2", [NAN, 0, 1]),
        ("!(gap > 2)", [NAN, 1, 0]),
        ("where(gap > 2, 1, 2)", [NAN, 2, 1]),
        ("max(gap, 2)", [NAN, 2, 5]),
        ("isfinite(gap) && gap > 2", [0, 0, 1]),
        ("len(pt) == 0 || pt[0] > 10", [1, 1, 0]),
        ("pt.size() + @pt.size() + pt@.size() + pt->size()", [8, 0, 12]),
        ("pt[pt > 15].size() + 10 * `pt`.empty()", [1, 10, 2]),
        ("pt.at(1) + pt.front() - pt.back()", [30, NAN, 35]),
        ("Sum$(pt[])", [40, 0, 75]),
        ("MinIf$(pt, eta < 2)", [10, 0, 5]),
        ("MaxIf$(-pt, pt > 40) + MaxIf$(pt, ok)", [30, 0, 0]),
        ("MaxIf$(pt, gap > 2)", [NAN, 0, 50]),
        ("TVector2::Phi_mpi_pi(a)", [0, 2, 4 - math.tau]),
        ("TVector2::Phi_mpi_pi(pi)", -math.pi),
        ("TVector2::Phi_0_2pi(b)", [1, math.tau - 1, 3]),
        ("TMath::PiOver2() * TMath::RadToDeg() + TMath::PiOver4() / TMath::DegToRad()", 135),
        ("ROOT::VecOps::DeltaPhi(1, 0.25)", -0.75),
        ("deltaPhi(1, 0.25) + abs(DeltaPhi(0, 1)) + DeltaPhi(0, 2)^2", 5.75),
        ("flags in (2, 12)", [0, 1, 1]),
        ("gap not in [5, 7,]", [NAN, 1, 0]),
        ("kind in {'GT', 'TT'}", [0, 1, 0]),
        ("flags // -2 + 7.5 // 2", [0, 2, -3]),
        ("0b101 + 1ULL + 0XfFu + 007 + 1e1 + 2f + 1.e1", 290),
        ("tenth == 0.1f && tenth > 0.1", 1),
        ("(7 % 4) * 2 + 7 % (4 * 2) + 2 * 7 % 4", 15),
        ("(1 << 1) + (1 << 2 * 2) + (-1 << 1)", 16),
        ("(2^3)^2 + 2^(a > 1)", [65, 66, 66]),
        ("int(7.5) % 2 + mod(7.5, 2)", 2.5),
        ("a / 0", [NAN, math.inf, math.inf]),
        ("flags % 0", NAN),
        ("sqrt(b) + sign(0)", [1, NAN, math.sqrt(3)]),
        ("log(0)", -math.inf),
        ("9**(9**9) + (1 << 10**9)", math.inf),
        ("flags ** -1", [1 / 5, 1 / 2, 1 / 12]),
        ("null != 'GG'", [0, 1, NAN]),
        ("!(null == 'GG')", [0, 1, NAN]),
        ("null not in ('GG',)", [0, 1, NAN]),
        ("null == kind", [1, 1, NAN]),
        ("isnan(null) || null != 'GG'", [0, 1, 1]),
        ("fill(null, 'none') == 'none'", [0, 0, 1]),
    ],
)
def test_value(text, expected):
    np.testing.assert_allclose(evaluate(text).astype(float), np.broadcast_to(expected, 3))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a > 1 & b < 2", "ambiguous"),
        ("(a > 1) | b < 2", "ambiguous"),
        ("flags & 4 != 0", "ambiguous"),
        ("a < b == 1", "run one way"),
        ("1 < a > b", "run one way"),
        ("(a > 1) ^ (b > 1)", "is a power"),
        ("~flags", "negates a condition"),
        ("a / 8 & 1", "whole numbers"),
        ("b % 2", "fmod"),
        ("double(huge) % 2", r"2\^53"),
        ("7.5 % 2", r"int\(a\) % int\(b\).*mod\(a, b\)"),
        ("7 % 4 * 2", r"a % \(b \* c\).*\(a % b\) \* c"),
        ("7 % 4 / 2", "one of the two"),
        ("7 % 4 % 2", "one of the two"),
        ("1 << 1 + 1", r"\(a << b\) \+ c or a << \(b \+ c\)"),
        ("9 - 4 >> 1", r"\(a - b\) >> c or a - \(b >> c\)"),
        ("8 >> 1 << 1", "groups"),
        ("1 << 5 % 3", "groups"),
        ("-3 >> 1", "groups"),
        ("flags >> 2 > 0", r"\(a >> b\) > c"),
        ("!a^0", r"!\(a\^b\)"),
        ("1.5 << 1", "whole numbers"),
        ("4 << -1", "negative"),
        ("2^3^2", r"\(a \^ b\) \^ c.*a \^ \(b \^ c\)"),
        ("2**-3**2", "one of the two"),
        ("flags ^ 0x4", "exclusive or"),
        ("(flags & 3) ^ 1", "exclusive or"),
        ("ok ^ (a > 1)", "exclusive or"),
        ("(flags & ~1) != 0", "flips bits"),
        ("(flags & ~(1 << 0)) != 0", "flips bits"),
        ("flags & 1 in (0, 1)", "ambiguous"),
        ("flags == 010", "octal"),
        ("DeltaPhi(a, b) > 0", "RDataFrame"),
        ("mu.Boost()", "method Boost"),
        ("pt.at()", "method at"),
        ("Entry$", "not known here"),
        ("a = 1", "=="),
        ("a > 1,5", "point"),
        ("(a + 1", "ends too early"),
        ("", "ends too early"),
        ("sqr(a)", "Did you mean 'sqrt'"),
        ("sqrt(a, b)", "too many"),
        ("hypot(a)", "too few"),
        ("flag", "Did you mean 'flags'"),
        ("pt + 1", "list for each event"),
        ("sum(pt + jets)", "different lengths"),
        ("a[0]", "one value for each event"),
        ("pt[0.5]", "whole number"),
        ("kind + 1", "text"),
        ("a == 'GG'", "text"),
        ("__import__('os')", "Unknown function"),
        ("a.__class__", "Unknown column"),
        ("[x for x in a]", "goes wrong"),
    ],
)
def test_refusal(text, message):
    with pytest.raises(InputError, match=message):
        evaluate(text)


def test_a_column_beats_a_constant():
    assert evaluate("pi", {"pi": np.array([1, 2, 3])}).tolist() == [1, 2, 3]
    assert evaluate("pi").tolist() == [math.pi] * 3


def test_a_definition_may_rescale_the_column_of_its_own_name():
    assert evaluate("twice + 1", twice=["2 * a"], a=["a + 1", "a / 2"]).tolist() == [3, 5, 7]


def test_a_column_may_be_called_in():
    assert evaluate("in + (in in [2])", {"in": np.array([1, 2, 3])}).tolist() == [1, 3, 3]


def test_an_alias_is_a_bracketed_expression_of_the_files_own_columns():
    aliases = {"next": "a + 1", "twice": "2 * next", "b": "7", "lepton": "mu", "type": "kind"}
    assert evaluate("3 * twice + a", aliases=aliases, a=["100"]).tolist() == [106, 118, 130]
    assert evaluate("next", aliases=aliases, next=["10 * next"]).tolist() == [10, 30, 50]
    assert evaluate("b + lepton.pt", aliases=aliases).tolist() == [8, 7, 12]
    assert evaluate("type == 'GG'", aliases=aliases).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("circle", "alias 'circle'.*rests on itself"),
        ("stale", "alias 'stale'.*Unknown column 'gone'"),
        ("unclear", "alias 'unclear'.*one of the two"),
        ("stal", "Did you mean 'stale'"),
        ("longer.x", "deep"),
    ],
)
def test_a_faulty_alias_is_named_when_it_is_used(text, message):
    aliases = {"circle": "round", "round": "circle", "stale": "gone", "unclear": "2^3^2"}
    with pytest.raises(InputError, match=message):
        evaluate(text, aliases=aliases | {"longer": "longer.y"})


def test_circular_definitions_are_named():
    with pytest.raises(InputError, match="x → y → x"):
        evaluate("x", x=["y + 1"], y=["x + 1"])


def test_shared_parts_are_computed_once():
    doubling = {f"x{n}": [f"x{n - 1} + x{n - 1}"] for n in range(1, 81)}
    assert evaluate("x80", x0=["a"], **doubling)[1] == 2.0**81


def test_the_longest_and_the_deepest_expressions_work():
    terms = MAX_LENGTH // 2
    assert evaluate("+".join("a" * terms))[1] == 2 * terms
    assert evaluate("abs(" * MAX_NESTING + "b" + ")" * MAX_NESTING)[1] == 1


def test_limits_are_refused():
    with pytest.raises(InputError, match=f"the most is {MAX_LENGTH}"):
        evaluate("a+" * MAX_LENGTH + "a")
    with pytest.raises(InputError, match="nests"):
        evaluate("(" * (MAX_NESTING + 1) + "a" + ")" * (MAX_NESTING + 1))
    with pytest.raises(InputError, match="deep"):
        evaluate("x999", **{f"x{n}": [f"x{n - 1}"] for n in range(1000)})
