"""A problem's assumptions in words, for every result to carry."""

import math

import numpy as np

from diffadvocate._util.wording import listed
from diffadvocate.events.sample import Sample
from diffadvocate.problem.mismodellings.efficiency_map import Map
from diffadvocate.problem.mismodellings.protocol import Allowed
from diffadvocate.problem.problem import Problem


def subjects(problem: Problem) -> tuple[str, ...]:
    """What is mismodelled, unless that is the efficiency alone."""
    if all(each.kind == Map.kind for each in problem.maps.values()):
        return ()
    return tuple(dict.fromkeys(each.subject for each in problem.maps.values()))


def assumptions(problem: Problem, bounded: bool = True) -> tuple[str, ...]:
    """Without `bounded`, for an advocate that does not keep to the range and the slopes."""
    sentences: list[str] = []
    channels = [name for name in problem.channels if not problem.is_companion(name)]
    for name, assumed in problem.maps.items():
        subject = "w" if problem.mismodelling is assumed and name == Map.kind else f"The map {name}"
        sentences += filter(None, [assumed.meaning(subject.replace("The", "the", 1))])
        if assumed.allowed.names:
            subject = "Each"
        else:
            sentences += _bounds(subject, assumed.allowed, bounded)
        users = [each for c in channels if (each := _user(problem, name, c))]
        verb = "is one and the same in" if len(users) > 1 else "applies only to"
        if users:
            sentences.append(f"{subject} {verb} {listed(users)}.")
        if (table := problem.tables.get(name)) and table.in_weights:
            but = f", except in {table.calibration}" if table.calibration else ""
            sentences.append(f"{subject} has a table that is already in the weights{but}.")
    hosts = problem.backgrounds.values()
    if perfect := [name for name in channels if not (problem.applications(name) or name in hosts)]:
        what = "Everything" if subjects(problem) else "The efficiency"
        sentences.append(f"{what} is modelled perfectly in {listed(perfect)}.")
    return (*sentences, *_margins(problem))


def on_data(sample: Sample) -> list[str]:
    """What is taken for granted about the statistical checks and the tables."""
    problem, sentences = sample.stated, []
    if sample.stand_ins:
        names = listed([check.name for check in problem.checks if check.is_statistical])
        sentences.append(
            f"The observations of {names} are Gaussian, with the stated errors. Found and the "
            f"limit allow them the room that {100 * sample.stand_ins.cl:g}% confidence needs."
        )
    for name, table in problem.tables.items():
        where = f"its mean over {table.calibration}" if table.calibration else "its value somewhere"
        sentences.append(
            f"Each bin of the table of {name} is {where} in that bin. The table is "
            + ("already in the weights." if table.in_weights else "not yet in the weights.")
        )
    if names := listed(list(sample.recorded.normalised) or [""]):
        sentences.append(f"The weights of {names} predict the number of events in data.")
    return sentences


def _user(problem: Problem, name: str, channel: str) -> str | None:
    """The channel, and how often it applies that map unless that is once."""
    uses = [use for use in problem.applications(channel) if use.map == name]
    count = sum(use.each is None for use in uses)
    if count < len(uses):
        besides = f" and {count} more" * (count > 0)
        return f"{channel} (once for each selected object{besides}, multiplied)"
    how = "" if name in problem.nonlinear else ", multiplied"
    return {0: None, 1: channel}.get(count, f"{channel} ({count} times{how})")


def _margins(problem: Problem) -> list[str]:
    """A measured check becomes a hard bound only by the choice of `n_sigma`."""
    by_margin: dict[str, list[str]] = {}
    for check in problem.checks:
        if check.n_sigma is not None:
            margins = listed([f"{each:g}" for each in np.unique(check.n_sigma)])
            by_margin.setdefault(margins, []).append(check.name)
    return [
        f"The true value of {listed(names)} lies within n_sigma = {margin} errors of the observed "
        "one, in every bin at once."
        for margin, names in by_margin.items()
    ]


def _bounds(subject: str, assumed: Allowed, bounded: bool) -> list[str]:
    low, high = assumed.range
    if not assumed.features:
        return [f"{subject} is a constant between {low:g} and {high:g}."]
    sentence = f"{subject} depends on {listed(list(assumed.features))} alone"
    if not bounded:
        return [f"{sentence}. This method does not keep to the range or the slopes."]
    return [
        f"{sentence}, and lies between {low:g} and {high:g}.",
        f"{subject} {'; it '.join(_smoothness(assumed))}.",
    ]


def _smoothness(assumed: Allowed) -> list[str]:
    slopes = dict(zip(assumed.features, assumed.slopes, strict=True))
    limited = [f"{s:g} per unit of {name}" for name, s in slopes.items() if s < math.inf]
    gridded = [f"in {name} between multiples of {s:g}" for name, s in assumed.resolution.items()]
    free = [n for n, slope in slopes.items() if slope == math.inf and n not in assumed.resolution]
    clauses = {"changes by at most": limited, "is linear": gridded, "may jump with": free}
    return [f"{verb} {listed(words)}" for verb, words in clauses.items() if words]
