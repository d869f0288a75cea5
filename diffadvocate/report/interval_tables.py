"""The tables of what to quote, of its causes, and of the data's agreement."""

from collections.abc import Iterable, Mapping

import numpy as np

from diffadvocate.advocate.interval.figures import ONE_SIGMA, Agreement, Comparison, Interval
from diffadvocate.advocate.interval.wording import CAUSES
from diffadvocate.advocate.result import Result, Target
from diffadvocate.report.tables import MISSING, Line, Table
from diffadvocate.report.wording import bin_labels, level, shift_text, size_text


def levels(interval: Interval) -> list[float]:
    """The confidence that was asked for, then one standard deviation if that is less."""
    return [interval.cl, ONE_SIGMA] if interval.cl > ONE_SIGMA else [interval.cl]


def quotations(result: Result) -> dict[str, str]:
    """For each confidence, what to quote."""
    if (interval := result.interval) is None:
        return {}
    target, texts = result.target, {}
    for each in map(interval.at, levels(interval)):
        if each.is_two_sided:
            texts[level(each.cl)] = "Correct by {}, assign {}".format(*target.quote(each))
        else:
            texts[level(each.cl)] = f"The shift is {_one_sided(result, each)}"
    return texts


def _one_sided(result: Result, interval: Interval) -> str:
    word, end = ("most", interval.high) if result.up else ("least", interval.low)
    return f"at {word} {result.target.format(end)}"


def width_tables(target: Target, interval: Interval) -> list[Table]:
    """The uncertainty by its causes and, where there are several, by the mismodellings."""

    def table(heading: str, parts: Mapping[str, float]) -> Table:
        lines = [
            Line([name, size_text(target, part), f"{max(part, 0) / interval.half_width:.0%}"])
            for name, part in sorted(parts.items(), key=lambda pair: -pair[1])
        ]
        return Table([heading, "part", "share"], lines)

    least = 1e-3 * interval.half_width
    causes = {CAUSES[name]: part for name, part in interval.parts.items() if part > least}
    by_map = len(interval.by_map) > 1 and any(interval.by_map.values())
    return [table("By cause", causes), *[table("By mismodelling", interval.by_map)] * by_map]


def target_bin_table(result: Result) -> Table:
    first = next((each.interval for each in result.bins if each.interval), None)
    cls = levels(first) if first else []
    head = [f"at {level(cl)}" for cl in cls]
    if first and first.is_two_sided:
        head = ["correct by", *(f"assign {each}" for each in head)]
    lines = []
    for index, (label, each) in enumerate(zip(bin_labels(result), result.bins, strict=True), 1):
        if (interval := each.interval) is None:
            quoted = [MISSING] * len(head)
        elif interval.is_two_sided:
            widths = [each.target.quote(interval.at(cl))[1] for cl in cls]
            quoted = [each.target.quote(interval)[0], *widths]
        else:
            quoted = [_one_sided(each, interval.at(cl)) for cl in cls]
        limits = _ends(each.target, (side.limit for side in each.sides.values()))
        found = _ends(each.target, (side.found for side in each.sides.values()))
        lines.append(Line([f"{index}. {label}", *quoted, limits, found]))
    return Table(["Bin", *head, "limit", "found"], lines)


def _ends(target: Target, shifts: Iterable[float | None]) -> str:
    texts = ["none" if shift is None else target.format(shift) for shift in shifts]
    return "none" if set(texts) == {"none"} else " to ".join(texts)


def agreement_table(agreement: Agreement) -> Table:
    """One line for each check, however many bins it has."""
    lines = []
    for each in agreement.checks:
        before, after = _pulls(each, each.observed), _pulls(each, each.observed - each.fitted)
        sizes = [f"{np.sqrt(np.mean(pulls**2)):.1f}" for pulls in (before, after)]
        worst = each.labels[after.argmax()] if len(after) > 1 and after.any() else MISSING
        lines.append(Line([each.name, str(len(after)), *sizes, f"{after.max():.1f}", worst]))
    head = ["Check", "bins", "rms pull before", "rms pull after", "largest after", "in the bin"]
    return Table(head, lines)


def _pulls(check: Comparison, distances: np.ndarray) -> np.ndarray:
    """How many errors each bin lies beyond its tolerance."""
    excess = np.maximum(abs(distances) - check.tolerance, 0)
    return np.divide(excess, check.error, out=np.zeros_like(excess), where=check.error > 0)


def comparison_table(check: Comparison) -> Table:
    columns = check.labels, check.observed, check.error, check.tolerance, check.fitted
    lines = [
        Line(
            [
                f"{index}. {label}" if label else check.name,
                shift_text(observed, check.relative, error),
                shift_text(tolerance, check.relative).replace("+", "±") if tolerance else MISSING,
                shift_text(fitted, check.relative),
            ]
        )
        for index, (label, observed, error, tolerance, fitted) in enumerate(
            zip(*columns, strict=True), 1
        )
    ]
    return Table(["Bin", "shift in data", "tolerance", "best fit"], lines)
