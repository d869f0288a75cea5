"""How often the interval holds the true shift, in toys that draw new data and a new simulation.

    python experiments/interval_coverage.py --out DIR

The signal is N(0.3, 0.6) and the control N(0.7, 0.6), with a slope of at most 0.05. The true shifts
and bin means come from quadrature, and owe nothing to the package.
"""

from functools import partial

import numpy as np
import scipy.stats
from options import experiment_parser, save
from scipy.special import ndtri

import diffadvocate as da

SLOPE, EVENTS, LEVELS = 0.05, 5000, (0.95, 0.6827)
TARGET, ASSUMED = da.efficiency("signal", "control"), da.Map(["x"], (0.5, 1.5), {"x": SLOPE})
QUANTILES = 0.6 * ndtri((np.arange(600_000) + 0.5) / 600_000)
SIGNAL, CONTROL = 0.3 + QUANTILES, 0.7 + QUANTILES


def ramp(x):
    return 1 + SLOPE * (x - 0.7)


def flat(x):
    return np.ones_like(x)


def simulated(rng, events=EVENTS):
    return {n: {"x": rng.normal(m, 0.6, events)} for n, m in (("signal", 0.3), ("control", 0.7))}


def edges(bins):
    return 0.7 + 0.6 * ndtri(np.arange(bins + 1) / bins)


def binned_check(bins, w, noise):
    """The control in equally filled bins, whose errors together are always the same."""
    error, means = 0.005 * np.sqrt(bins / 20), w(CONTROL).reshape(bins, -1).mean(axis=1)
    measurement = da.efficiency("control", bins=da.Bins("x", edges(bins)))
    return da.Check(measurement, observed=means + error * noise, error=error)


def worst_map(bins):
    """It shifts the target furthest while the bins, weighted as in the estimate, show least."""
    channels = {"signal": {"x": SIGNAL}, "control": {"x": CONTROL}}
    problem = da.Problem(channels, TARGET, [binned_check(bins, flat, 0)], ASSUMED)
    w = da.bound(problem, directions="up").up.w
    knots = np.linspace(-3, 4, 7001)
    return partial(np.interp, xp=knots, fp=w({"x": knots}))


def with_bins(bins, w, rng):
    check = binned_check(bins, w, rng.normal(size=bins))
    return da.Problem(simulated(rng), TARGET, [check], ASSUMED)


def with_data(w, rng):
    """The data have a background that weights subtract, and the simulation is the smaller."""
    x = rng.normal(0.7, 0.6, 400_000)
    x = x[rng.random(len(x)) < w(x) / 2]
    columns = {"x": np.r_[x, rng.uniform(-1, 2, 100_000)]}
    weights = np.r_[np.ones(len(x)), rng.choice([-0.5, 0.5], 100_000)]
    shape = da.efficiency("control", "control", bins=da.Bins("x", edges(20)))
    checks = [
        da.Check(shape, data=da.Channel(columns, weights)),
        da.Check(da.efficiency("control"), 0.02),
    ]
    return da.Problem(simulated(rng, 20_000), TARGET, checks, ASSUMED)


def with_shared_events(w, rng):
    """Only a hard check. The signal is the control's own events, with lognormal weights."""
    x = rng.normal(0.7, 0.6, EVENTS)
    channels = {"signal": da.Channel({"x": x}, np.exp(-0.4 * x / 0.36)), "control": {"x": x}}
    return da.Problem(channels, TARGET, [da.Check(da.efficiency("control"), 1e-4)], ASSUMED)


def study(problem_of, w, toys, seed):
    truth = w(SIGNAL).mean() / w(CONTROL).mean() - 1
    problems = [partial(problem_of, w, np.random.default_rng([*seed, toy])) for toy in range(toys)]
    intervals = [result.interval for result in da.sweep(problems)]
    given = [each for each in intervals if each is not None]
    record = {"toys": toys, "without_interval": toys - len(given), "truth": truth}
    for cl in LEVELS:
        # A toy without an interval counts as a miss.
        covered = sum(each.at(cl).low <= truth <= each.at(cl).high for each in given)
        record[f"{cl:g}"] = {
            "covered": covered / toys,
            "chance_of_so_few": scipy.stats.binom.cdf(covered, toys, cl),
            "half_width": np.median([each.at(cl).half_width for each in given]),
        }
    return record


def main():
    options = experiment_parser(__doc__.splitlines()[0], quick="3 toys a case").parse_args()
    cases = {
        "5 bins, their worst map": (partial(with_bins, 5), worst_map(5)),
        "20 bins, their worst map": (partial(with_bins, 20), worst_map(20)),
        "60 bins, the steepest ramp": (partial(with_bins, 60), ramp),
        "weighted data, the steepest ramp": (with_data, ramp),
        "shared events, the steepest ramp": (with_shared_events, ramp),
    }
    records = {}
    for number, (name, case) in enumerate(cases.items()):
        records[name] = study(*case, 3 if options.quick else 200, (options.seed, number))
        print(name, records[name], flush=True)
    save(options.out, records)


if __name__ == "__main__":
    main()
