"""An interval and the data's agreement, in sentences."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from diffadvocate._util.wording import listed
from diffadvocate.advocate.interval.figures import ONE_SIGMA, Agreement, Interval

if TYPE_CHECKING:
    from diffadvocate.advocate.result import Result, Target

CAUSES = {
    "data": "the data's noise",
    "simulation": "the simulation's noise",
    "hidden": "what hides from the checks",
    "tolerances": "the checks' tolerances",
}
CURES = {
    "more data": "More data would help most: four times as much",
    "more simulation": "More simulation would help most: four times as much",
    "finer bins": "Finer bins or a further check would help most: halving what hides",
    "tighter tolerances": "Tighter tolerances would help most: halving them",
}


def findings(
    target: "Target", interval: Interval | None, fit: Agreement | None, bins: Sequence["Result"]
) -> tuple[str, ...]:
    sentences = _causes(target, interval) if interval and interval.is_two_sided else []
    for each in bins:
        if each.interval and each.interval.is_two_sided:
            correction, uncertainty = each.target.quote(each.interval)
            sentences.append(
                f"Correct {each.target.name} by {correction} and assign {uncertainty}."
            )
    return (*sentences, *(_agreement(fit) if fit else ()))


def most_useful(target: "Target", interval: Interval) -> str:
    """Whether more data, finer bins or more simulation would narrow the interval most."""
    cure, width = next(iter(interval.prospects.items()))
    return f"{CURES[cure]} would leave about ±{_size(target, width)}."


def _causes(target: "Target", interval: Interval) -> list[str]:
    def shown(parts: Mapping[str, float]) -> str:
        ordered = sorted(parts.items(), key=lambda pair: -pair[1])
        least = 1e-3 * interval.half_width
        return listed(
            [f"{_size(target, part)} from {name}" for name, part in ordered if part > least]
        )

    sentences = []
    if interval.cl > ONE_SIGMA:
        sentences.append(f"At 68% confidence, assign {target.quote(interval.at(ONE_SIGMA))[1]}.")
    if interval.half_width > 1e-12:
        causes = {CAUSES[name]: part for name, part in interval.parts.items()}
        sentences.append(f"The uncertainty holds {shown(causes)}. {most_useful(target, interval)}")
        if interval.slack > 0.1 * interval.half_width:
            slack = _size(target, interval.slack)
            sentences.append(f"Of what hides, up to {slack} is the slack of the proof.")
        if len(interval.by_map) > 1 and any(interval.by_map.values()):
            sentences.append(f"By mismodelling, it holds {shown(interval.by_map)}.")
    return sentences


def _agreement(fit: Agreement) -> list[str]:
    sentence = (
        f"The best allowed mismodelling fits the data with χ² = {fit.chi2:.1f} for {fit.degrees} "
        f"bin{'s' * (fit.degrees > 1)}, so p = {fit.p_value:.2g}."
    )
    several = len(fit.gentlest_slopes) > 1
    slopes = [
        f"{slope:.2g} per unit of {feature}" + f" in {name}" * several
        for name, table in fit.gentlest_slopes.items()
        for feature, slope in table.items()
    ]
    if not slopes:
        return [sentence]
    if fit.gentlest == 0:
        return [sentence, "The data need no slope at all. That does not show that there is none."]
    if fit.gentlest == math.inf:
        return [sentence, "No slopes fit the data, however steep."]
    needed = f"The data need at least {fit.gentlest:.2g} times the stated slopes: {listed(slopes)}."
    return [sentence, needed]


def _size(target: "Target", width: float) -> str:
    return target.format(width).lstrip("+")
