"""Intervals, agreements and variations as result.json holds them, where null is an infinity."""

import dataclasses
import math
from typing import Any

import numpy as np

from diffadvocate.advocate.interval.figures import (
    ONE_SIGMA,
    Agreement,
    Comparison,
    Interval,
    Variations,
)

_NULLS = {"low": -math.inf, "high": math.inf, "centre": math.nan, "hidden": math.inf}


def interval_record(interval: Interval | None) -> dict[str, Any] | None:
    if interval is None:
        return None
    if not interval.is_two_sided:
        return vars(interval)
    figures = {name: getattr(interval, name) for name in ("half_width", "parts", "prospects")}
    at_68 = interval.at(ONE_SIGMA).half_width if interval.cl >= ONE_SIGMA else None
    return vars(interval) | figures | {"half_width_68": at_68}


def interval_from(record: dict[str, Any] | None) -> Interval | None:
    if record is None:
        return None
    given = {field.name: record[field.name] for field in dataclasses.fields(Interval)}
    given.update((name, null) for name, null in _NULLS.items() if given[name] is None)
    return Interval(**given)


def agreement_from(record: dict[str, Any] | None) -> Agreement | None:
    if record is None:
        return None
    arrays = "nominal", "observed", "error", "tolerance", "fitted"
    checks = tuple(
        Comparison(c["name"], tuple(c["labels"]), c["relative"], *(np.array(c[a]) for a in arrays))
        for c in record["checks"]
    )
    slopes = {
        name: {feature: _or_infinite(slope) for feature, slope in each.items()}
        for name, each in record["gentlest_slopes"].items()
    }
    chi2, gentlest = _or_infinite(record["chi2"]), _or_infinite(record["gentlest"])
    return Agreement(record["p_value"], chi2, record["degrees"], gentlest, slopes, checks)


def variations_from(record: dict[str, Any] | None) -> Variations | None:
    if record is None:
        return None
    edges = tuple(
        np.array([-math.inf if first is None else first, *map(_or_infinite, others)])
        for first, *others in record["edges"]
    )
    centre = np.array(record["centre"])
    return Variations(edges, centre, np.reshape(record["shapes"], (-1, len(centre))))


def _or_infinite(number: float | None) -> float:
    return math.inf if number is None else number
