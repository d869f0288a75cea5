"""The page's tables, as plain text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from diffadvocate.advocate.advice.scenarios import Scenario
from diffadvocate.advocate.result import SIGNS, SLACK, Direction, Outcome, Result, Target
from diffadvocate.report.outcomes import Compared
from diffadvocate.report.wording import KINDS, WORST_CASES, level, number, shift_text

LOOSENING = 0.1
"""The share by which a tolerance grows, to put prices in different units on one scale."""
NEGLIGIBLE_SHARE = 1e-6
MOST_LISTED_BINS = 40
MISSING = "–"


@dataclass(frozen=True)
class Line:
    cells: list[str]
    look: str = ""
    """A class of the style sheet."""


@dataclass(frozen=True)
class Table:
    head: list[str]
    lines: list[Line]


def bracket_table(result: Result) -> Table:
    sides = result.sides.values()
    (_, *directions), *rows = result.table()
    cells = {kind: figures for kind, *figures in rows}
    floor = ", only a floor" if any(side.limit is None for side in sides) else ""
    limit = Line(["Limit: exceeded by no w of the stated kind", *cells["limit"]], "main")
    if result.has_estimated_limit:
        limit = Line(["Estimated limit, which may be too small", *cells["limit"]], "unproved")
    lines = [Line([f"Found: caused by an explicit w{floor}", *cells["found"]], "main"), limit]
    if SLACK in cells:
        lines.append(Line(["of which slack, at most", *cells[SLACK]], "part"))
    if "linearised" in cells:
        lines.append(Line([KINDS["linearised"].capitalize(), *cells["linearised"]], "unproved"))
    return Table(["Shift", *directions], lines)


def outcome_table(measurements: list[Compared]) -> Table:
    """One line for each measurement; of a binned one, the span over its bins."""
    lines = []
    for each in measurements:
        common = each.common
        name = common.name + (f" ({each.bins} bins)" if each.bins > 1 else "")
        intervals = {_interval(each, index) for index in range(each.bins)}
        shifts = [
            _shift(outcome, 0) if each.bins == 1 else _span(outcome.shift, common.relative)
            for outcome in each.under.values()
        ]
        lines.append(Line([name, intervals.pop() if len(intervals) == 1 else "by bin", *shifts]))
    cases = [WORST_CASES[direction] for each in measurements[:1] for direction in each.under]
    return Table(["Measurement", "allowed shift", *cases], lines)


def bin_table(result: Result, measurement: Compared) -> Table:
    outcomes = measurement.under
    prices = _prices(result, measurement)
    lines = [
        Line(
            [
                f"{index + 1}. {label}",
                _interval(measurement, index),
                *(_shift(outcome, index) for outcome in outcomes.values()),
                *(number(price[index], 3) for price in prices.values()),
            ]
        )
        for index, label in enumerate(measurement.common.labels)
    ]
    cases = [WORST_CASES[direction] for direction in outcomes]
    costs = [
        f"{'price' if result.sides[d].linearised is None else 'linearised price'} {d}"
        for d in prices
    ]
    return Table(["Bin", "allowed shift", *cases, *costs], lines)


def price_table(result: Result, measurements: list[Compared]) -> Table:
    """The checks that have prices. A binned check's is that of loosening all its bins."""
    lines = []
    prices: dict[Direction, np.ndarray] = {}
    for each in measurements:
        if each.is_hard and (prices := _prices(result, each)):
            tolerance = (each.common.high - each.common.low) / 2
            totals = [number(price.sum(), 3) for price in prices.values()]
            moves = [
                result.target.format(SIGNS[direction] * LOOSENING * price @ tolerance + 0.0)
                if np.isfinite(tolerance).all()
                else "one-sided"
                for direction, price in prices.items()
            ]
            lines.append(Line([each.common.name, *totals, *moves]))
    looser = [f"{LOOSENING:.0%} looser, {direction}" for direction in prices]
    return Table(["Check", *(f"price {direction}" for direction in prices), *looser], lines)


def scan_table(heading: str, scan: Mapping[float, Scenario], target: Target) -> Table:
    named = [replace(each, name=f"× {factor:g}") for factor, each in scan.items()]
    return scenario_table(heading, named, target)


def scenario_table(
    heading: str, scenarios: Sequence[Scenario], target: Target, baseline: Scenario | None = None
) -> Table:
    """The interval comes first, where there is one. A baseline adds the share of it left."""
    interval = next((each.interval for each in scenarios if each.interval), None)
    head = ["correct by", f"assign at {level(interval.cl)}"] if interval else []
    lines = []
    for each in scenarios:
        quoted = target.quote(each.interval) if each.interval else [MISSING] * len(head)
        cells = [each.name, *quoted, target.format(each.down), target.format(each.up)]
        cells.append(KINDS[each.kind])
        if baseline:
            share = width_left(each, baseline)
            cells.append(MISSING if share is None else f"{share:.0%}")
        lines.append(Line(cells, "" if each.kind == "limit" else "unproved"))
    return Table([heading, *head, "down", "up", "kind", *["width left"] * bool(baseline)], lines)


def width_left(scenario: Scenario, baseline: Scenario) -> float | None:
    """Of the interval or, without two, of the range of shifts. Different kinds do not compare."""
    after, before = scenario.width, baseline.width
    if scenario.interval and baseline.interval:
        after, before = scenario.interval.half_width, baseline.interval.half_width
    return after / before if scenario.kind == baseline.kind and before > 0 else None


def _prices(result: Result, measurement: Compared) -> dict[Direction, np.ndarray]:
    """Each bin's price, without the solver's residue that a slack one has in place of a zero."""
    prices = {}
    for direction, outcome in measurement.under.items():
        if outcome.price is not None:
            effect = outcome.price * (np.abs(outcome.shift) + outcome.error)
            negligible = effect < NEGLIGIBLE_SHARE * abs(result.sides[direction].found)
            prices[direction] = np.where(negligible, 0, outcome.price)
    return prices


def _shift(outcome: Outcome, index: int) -> str:
    return shift_text(outcome.shift[index], outcome.relative, outcome.error[index])


def _span(shifts: np.ndarray, relative: bool) -> str:
    return f"{shift_text(shifts.min(), relative)} to {shift_text(shifts.max(), relative)}"


def _interval(measurement: Compared, index: int) -> str:
    common = measurement.common
    if not measurement.is_hard:
        return "any: a spectator" if measurement.role == "spectator" else "as the data allow"
    return _span(np.array([common.low[index], common.high[index]]), common.relative)
