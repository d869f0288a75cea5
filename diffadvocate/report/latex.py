"""A result as rows of a LaTeX table, for pdflatex and with no package."""

import re
import unicodedata

from diffadvocate.advocate.result import Result
from diffadvocate.errors import InputError

_GREEK = dict(
    zip(
        "αβγδεϵζηθϑικλμµνξπρσςτυφϕχψωΓΔΘΛΞΠΣΥϒΦΨΩ",
        re.findall(
            r"\w+",
            "alpha beta gamma delta varepsilon epsilon zeta eta theta vartheta iota kappa lambda "
            "mu mu nu xi pi rho sigma varsigma tau upsilon varphi phi chi psi omega "
            "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Upsilon Phi Psi Omega",
        ),
        strict=True,
    )
)
_SYMBOLS = {
    **{letter: f"\\{name}" for letter, name in _GREEK.items()},
    **{"<": "<", ">": ">", "|": "|", "−": "-", "\u2032": "'", "°": r"^\circ", "ℓ": r"\ell"},
    **{"≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "≈": r"\approx", "∞": r"\infty", "√": r"\surd"},
    **{"×": r"\times", "±": r"\pm", "∓": r"\mp", "·": r"\cdot", "→": r"\to", "⟨": r"\langle"},
    **{"⟩": r"\rangle"},
}
_SPELLINGS = {
    **{letter: f"\\{letter}" for letter in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"},
    # After the \\ of the row above, a bracket or a star would be read as its argument.
    **{"[": "{[}", "]": "{]}", "*": "{*}"},
    # These would turn into other signs, alone or in pairs.
    **{'"': r"\texttt{\char34}", "`": r"\textasciigrave{}", "'": "{'}"},
    **{"–": "--", "—": "---", "…": r"\ldots{}", "ß": r"\ss{}", "ø": r"\o{}"},
    # TeX has no command for the Greek letters that look like Latin ones.
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)),
    **{letter: f"${symbol}$" for letter, symbol in _SYMBOLS.items()},
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0305\u0307\u0308\u030a\u030c\u0327",
        "`'^~==.\"rvc",
        strict=True,
    )
)
_SCRIPTS = {"<super>": "textsuperscript", "<sub>": "textsubscript"}


def latex_row(result: Result, name: str | None = None, cl: float | None = None) -> str:
    r"""Return a row for the table of systematics: `name & correction & uncertainty \\`.

    A binned target gives one row for each bin. Names are set as text, and never read as LaTeX.

    Args:
        name: the first cell, in place of the target's name.
        cl: a lower confidence than the result's, such as 0.6827 for one standard deviation.

    Raises:
        InputError: if there is no interval to quote.
    """
    if not has_row(result):
        raise InputError(
            f"There is no interval to quote for {result.target.name}. The result's notes say why."
        )
    rows, whole = [], result.target.name
    for each in result.bins or [result]:
        label = (whole if name is None else name) + each.target.name.removeprefix(whole)
        rows.append(" & ".join([as_text(label), *_cells(each, cl)]) + r" \\")
    return "\n".join(rows)


def has_row(result: Result) -> bool:
    return any(each.interval for each in result.bins or [result])


def _cells(result: Result, cl: float | None) -> tuple[str, ...]:
    if result.interval is None:
        return "--", "--"
    interval = result.interval if cl is None else result.interval.at(cl)
    target = result.target
    if interval.is_two_sided:
        return tuple(map(_as_maths, target.quote(interval)))
    sign, end = ("≤", interval.high) if result.up else ("≥", interval.low)
    return "--", _as_maths(sign + target.format(end))


def _as_maths(figure: str) -> str:
    signs = (_SYMBOLS.get(each, each) for each in figure)
    return "$" + "".join(signs).replace("%", r"\%") + "$"


def as_text(name: str) -> str:
    """LaTeX that prints `name`. A letter that pdflatex lacks is written as its code point."""
    name = re.sub(r"(?<![^\s(\[])-(?=\d|inf)", "−", " ".join(name.split()))
    pieces: list[str] = []
    for letter in name:
        for part in letter if letter in _SPELLINGS else unicodedata.normalize("NFD", letter):
            if part in _ACCENTS and pieces:
                pieces[-1] = f"\\{_ACCENTS[part]}{{{pieces[-1]}}}"
            elif part == "-" and pieces[-1:] == ["-"]:
                pieces += ["{}", "-"]
            else:
                pieces.append(_spelt(part))
    return "".join(pieces)


def _spelt(letter: str) -> str:
    if letter in _SPELLINGS:
        return _SPELLINGS[letter]
    if letter.isascii() and letter.isprintable():
        return letter
    if script := _SCRIPTS.get(unicodedata.decomposition(letter).partition(" ")[0]):
        return f"\\{script}{{{as_text(unicodedata.normalize('NFKC', letter))}}}"
    return f"(U+{ord(letter):04X})"
