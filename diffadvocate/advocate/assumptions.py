"""A problem's assumptions in words, for every result to carry."""

import math

from diffadvocate.problem.mismodelling import Map
from diffadvocate.problem.problem import Problem


def listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def assumptions(problem: Problem, bounded: bool = True) -> tuple[str, ...]:
    """Without `bounded`, for an advocate that does not keep to the range and the slopes."""
    sentences = []
    for name, assumed in problem.maps.items():
        subject = "w" if isinstance(problem.mismodelling, Map) else f"The map {name}"
        sentence = f"{subject} depends on {listed(list(assumed.features))} alone"
        if bounded:
            low, high = assumed.range
            sentences += [f"{sentence}, and lies between {low:g} and {high:g}."]
            sentences += [f"{subject} {'; it '.join(_smoothness(assumed))}."]
        else:
            sentences += [f"{sentence}. This method does not keep to the range or the slopes."]
        counts = {
            c: [use.map for use in problem.applications(c)].count(name) for c in problem.channels
        }
        users = [c if n == 1 else f"{c} ({n} times, multiplied)" for c, n in counts.items() if n]
        verb = "is one and the same in" if len(users) > 1 else "applies only to"
        sentences.append(f"{subject} {verb} {listed(users)}.")
    if perfect := [name for name in problem.channels if not problem.applications(name)]:
        sentences.append(f"The efficiency is modelled perfectly in {listed(perfect)}.")
    return tuple(sentences)


def _smoothness(assumed: Map) -> list[str]:
    slopes = dict(zip(assumed.features, assumed.slopes, strict=True))
    limited = [f"{s:g} per unit of {name}" for name, s in slopes.items() if s < math.inf]
    gridded = [f"in {name} between multiples of {s:g}" for name, s in assumed.resolution.items()]
    free = [n for n, slope in slopes.items() if slope == math.inf and n not in assumed.resolution]
    clauses = {"changes by at most": limited, "is linear": gridded, "may jump with": free}
    return [f"{verb} {listed(words)}" for verb, words in clauses.items() if words]
