"""Which bins of a table its calibration sample fills."""

from dataclasses import replace

import numpy as np

from diffadvocate.errors import InputError
from diffadvocate.events.reducer import Reducer
from diffadvocate.problem.channel import Events
from diffadvocate.problem.measurement import Measurement, Sum
from diffadvocate.problem.mismodellings.table import TableCheck, cells_of
from diffadvocate.problem.problem import Problem

# With a smaller effective number of objects, a half of them may leave the bin empty.
FEWEST_OBJECTS = 25


def measurable(problem: Problem, reducer: Reducer) -> list[Measurement]:
    """The problem's measurements, without the tables' bins that their calibrations hardly fill."""
    measurements = list(problem.measurements)
    for index, check in enumerate(problem.checks, 1):
        if isinstance(check, TableCheck) and not problem.is_exact(
            check.measurement.sums[0].channel
        ):
            measurements[index] = _filled(problem, reducer, check.measurement)
    return measurements


def _filled(problem: Problem, reducer: Reducer, measurement: Measurement) -> Measurement:
    name, cells = measurement.sums[0].channel, cells_of(measurement)

    def moments(events: Events) -> np.ndarray:
        places, weights = cells.of(events) + 1, events.weights * events.passed
        return np.array([np.bincount(places, weights**n, cells.size + 1)[1:] for n in (1, 2)])

    slices = problem.channels[name].slices(name)
    totals = reducer.total(f"filling the {measurement.name}", map(moments, slices))
    if totals is None:
        return measurement  # The survey refuses an empty channel.
    is_filled = totals[0] > np.sqrt(FEWEST_OBJECTS * totals[1])
    if not is_filled.any():
        raise InputError(
            f"No bin of the {measurement.name} holds {FEWEST_OBJECTS} objects of its calibration "
            f"{name!r}. Are the table's axes in another order or unit?"
        )
    return replace(measurement, sums=[Sum(name, bins=cells.only(is_filled))])
