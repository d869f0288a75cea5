"""A tighter proof for a middling sample whose first one leaves much open."""

from dataclasses import replace

import numpy as np

from diffadvocate.advocate.exact.optimum import PRECISION, GridOptimum
from diffadvocate.advocate.proof.certificate import Case
from diffadvocate.advocate.proof.ledger import proved_limit
from diffadvocate.advocate.proof.search.lemmas import OPEN_IN_A_PLANE, OPEN_IN_SPACE
from diffadvocate.advocate.proof.search.node_maps import NodeMaps
from diffadvocate.advocate.proof.search.on_events import is_refinable, on_events
from diffadvocate.advocate.proof.search.prover import Proved
from diffadvocate.advocate.proof.statement import held_channels
from diffadvocate.advocate.proof.view import View
from diffadvocate.advocate.sequential_lp import SequentialLP
from diffadvocate.events.sample import Sample

# The steps have reached the saddle point if their limit is at most this share looser.
SETTLED = 0.03


def refined(
    sample: Sample, sign: int, proved: Proved, optimum: GridOptimum | None, effort: float
) -> Proved:
    """By steps on the single events, where those are worth their time."""
    if proved.saddle or not sample.is_fractional:
        return proved
    if not is_refinable(view := View(sample, held_channels(sample)), effort):
        return proved
    if optimum:
        start, maximum = optimum.shapes, optimum.maximum
    else:
        family = NodeMaps(view)
        slp = SequentialLP(sample, "all", family)
        maximum = slp.maximise(sign, sample.intervals, family.unchanged, PRECISION)
        start = family.shapes(maximum.point.x)
    is_plane = max(len(each.axes) for each in view.spaces.values()) == 2
    least = (OPEN_IN_A_PLANE if is_plane else OPEN_IN_SPACE) / max(effort, 1) ** 0.5
    is_open = sign * (proved.limit - maximum.reach) > least * abs(maximum.reach)
    if not sample.reducer.agreed("judging the slack", bool(is_open)):
        return proved
    if not (saddle := on_events(view, sign, start, maximum)):
        return proved
    cases = (Case(0, saddle.lemma),)
    certificate = replace(proved.certificate, ratio=None, cuts=np.empty(0), cases=cases)
    limit = sample.reducer.agreed("pricing", proved_limit(sample, certificate))
    if sign * limit < sign * proved.limit:
        return proved._replace(limit=limit, certificate=certificate, saddle=saddle)
    is_settled = sign * (limit - proved.limit) < SETTLED * abs(proved.limit)
    return proved._replace(saddle=saddle) if is_settled else proved
