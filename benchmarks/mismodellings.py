"""Each kind of mismodelling, and a fitted target, beside SciPy's SLSQP on plain NumPy sums.

    python benchmarks/mismodellings.py [--out DIR] [--events 10000 1000000]

Our time is a whole `bound` upwards: the limit or the linearised figure, found and their errors.
The peer only climbs once, on all the events, with a map of 17 knots and finite differences.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.optimize
import scipy.special
from harness import benchmark_parser, save, timed
from tables import Table, amount, race

import diffadvocate as da

KNOTS = np.linspace(0, 1, 17)
EDGES = np.linspace(0, 1, 41)
COUPLING_RANGE = (-0.5, 0.5)
TABLE = Table(
    "mismodellings",
    "case",
    "events a channel",
    "our limit or linearised figure",
    "SLSQP's shift",
    "our time",
    "SLSQP's time",
    "speed-up",
)


class Case(NamedTuple):
    problem: da.Problem
    measure: Callable[[np.ndarray], tuple[float, float]]
    """From the values at the knots to the target and the one check."""
    tolerance: float
    step: float = 1e-6
    """Of the peer's differences. Where events migrate it must let enough of them cross."""


def on_knots(x):
    """A function from the knots' values to each event's, with the search done once."""
    cell = np.minimum((x * (len(KNOTS) - 1)).astype(int), len(KNOTS) - 2)
    right = x * (len(KNOTS) - 1) - cell
    return lambda values: values.take(cell) + np.diff(values).take(cell) * right


def scale(rng, count):
    signal = {"pt": rng.exponential(1, count), "x": rng.beta(3, 1.5, count)}
    control = {"pt": rng.exponential(3, count), "x": rng.random(count)}
    at_signal, at_control = on_knots(signal["x"]), on_knots(control["x"])
    problem = da.Problem(
        {"signal": da.Channel(signal, cut=lambda events: events["pt"] > 1), "control": control},
        da.efficiency("signal"),
        [da.Check(da.mean("control", "pt"), 0.03)],
        da.Scale(["x"], (-0.1, 0.1), {"x": 0.2}, of="pt"),
    )
    passing = np.mean(signal["pt"] > 1)

    def measure(values):
        moved = np.mean(signal["pt"] * (1 + at_signal(values)) > 1)
        return moved / passing, np.mean(control["pt"] * at_control(values))

    return Case(problem, measure, 0.03, 0.02)


def resolution(rng, count):
    signal = {"m": rng.normal(size=count), "x": rng.beta(3, 1.5, count)}
    control = {"m": rng.normal(size=count), "x": rng.random(count)}
    at_signal, at_control = on_knots(signal["x"]), on_knots(control["x"])
    problem = da.Problem(
        {"signal": da.Channel(signal, cut=lambda events: abs(events["m"]) < 1), "control": control},
        da.efficiency("signal"),
        [da.Check(da.mean("control", lambda events: events["m"] ** 2), 0.04)],
        da.Widening(["x"], (-0.2, 0.2), {"x": 0.4}, of="m", about=0),
    )
    passing = np.mean(abs(signal["m"]) < 1)

    def measure(values):
        moved = np.mean(abs(signal["m"]) * (1 + at_signal(values)) < 1)
        return moved / passing, np.mean((control["m"] * (1 + at_control(values))) ** 2)

    return Case(problem, measure, 0.04, 0.04)


def background(rng, count):
    signal, template = {"x": rng.beta(60, 60, count)}, {"x": rng.random(count)}
    at_template, distance = on_knots(template["x"]), abs(template["x"] - 0.5)
    sidebands = da.share("signal", bins=da.Bins(lambda events: abs(events["x"] - 0.5), [0.4, 0.5]))
    problem = da.Problem(
        {"signal": signal},
        da.share("signal", bins=da.Bins("x", [0.4, 0.6])),
        [da.Check(sidebands, 0.004)],
        da.Background(["x"], (0, 1), {"x": 0.3}, hides_in="signal", like=template),
    )
    regions = np.stack([distance < 0.1, distance > 0.4]) / count
    return Case(problem, lambda values: regions @ at_template(values), 0.004)


def physics_model(rng, count):
    x = rng.random(count)
    selected, at_events = rng.random(count) < x**2, on_knots(x)
    problem = da.Problem(
        {"signal": da.Channel({"x": x, "selected": selected}, cut="selected")},
        da.efficiency("signal"),
        [],
        da.PhysicsModel(["x"], (0.7, 1.3), {"x": 1}, channel="signal"),
    )
    means = np.stack([selected / selected.sum(), np.full(count, 1 / count)])
    return Case(problem, lambda values: means @ at_events(values), 6e-5)


def couplings(rng, count):
    x, y = rng.beta(3, 1.5, count), rng.random(count)

    def weights(p, events):
        x = events["x"]
        return (1 + p["a"] * x + p["b"] * x**2) ** 2 + (p["c"] * (1 - x)) ** 2

    problem = da.Problem(
        {"signal": {"x": x}, "control": {"x": y}},
        da.mean("signal", "x"),
        [da.Check(da.efficiency("control"), 0.03)],
        da.Parameters(dict.fromkeys("abc", COUPLING_RANGE), weights=weights),
    )

    def measure(values):
        named = dict(zip("abc", values, strict=True))
        return np.average(x, weights=weights(named, {"x": x})), weights(named, {"x": y}).mean()

    return Case(problem, measure, 0.03)


def fitted_mass(rng, count):
    x = np.where(
        rng.random(count) < 0.5, rng.normal(0.5, 0.08, count).clip(0, 1), rng.random(count)
    )
    components = {
        "peak": lambda x, p: jnp.exp(-0.5 * ((x - p["mass"]) / p["width"]) ** 2),
        "flat": np.ones(len(EDGES) - 1),
    }
    fit = da.Fit("signal", da.Bins("x", EDGES), components, {"mass": 0.5, "width": 0.08})
    problem = da.Problem(
        {"signal": {"x": x}},
        fit.parameter("mass"),
        [da.Check(da.efficiency("signal"), 0.01)],
        da.Map(["x"], (0.8, 1.2), {"x": 0.5}),
    )
    at_events, bins = on_knots(x), np.digitize(x, EDGES[1:-1])

    def measure(values):
        contents = np.bincount(bins, at_events(values)) / count

        def residuals(p):
            peak = np.diff(scipy.special.ndtr((EDGES - p[0]) / p[1]))
            expected = p[2] * peak / peak.sum() + p[3] / len(peak)
            deviances = scipy.special.kl_div(contents, expected)
            return np.sign(contents - expected) * np.sqrt(np.abs(deviances))

        best = scipy.optimize.least_squares(residuals, [0.5, 0.08, 0.5, 0.5], method="lm")
        return best.x[0], contents.sum()

    return Case(problem, measure, 0.01, 1e-3)


def by_slsqp(case):
    """The target's shift, and by how many tolerances the check is off."""
    assumed = case.problem.mismodelling
    is_map = not isinstance(assumed, da.Parameters)
    start = np.full(len(KNOTS), assumed.unchanged, float) if is_map else np.zeros(3)
    nominal, seen = np.array(case.measure(start)), {}

    def shifts(values):
        if (key := values.tobytes()) not in seen:
            seen[key] = case.measure(values) - nominal
        return seen[key]

    walls = [
        {"type": "ineq", "fun": lambda v: 1 + np.array([1, -1]) * shifts(v)[1] / case.tolerance}
    ]
    if is_map:
        reach = assumed.slopes[0] * KNOTS[1]
        walls.append(scipy.optimize.LinearConstraint(np.diff(np.eye(len(KNOTS))).T, -reach, reach))
    best = scipy.optimize.minimize(
        lambda values: -100 * shifts(values)[0],
        start,
        method="SLSQP",
        bounds=scipy.optimize.Bounds(*(assumed.range if is_map else COUPLING_RANGE)),
        constraints=walls,
        options={"eps": case.step, "ftol": 1e-4},
    )
    return shifts(best.x) / [1, case.tolerance]


def table_row(row):
    shifts = (f"{row[name]:.3g}" for name in ("far_end", "peer_shift"))
    times = race(row["later"], row["peer"])
    return [row["case"].replace("_", " "), amount(row["events"]), *shifts, *times]


def main():
    parser = benchmark_parser(__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[10_000, 1_000_000])
    options, record = parser.parse_args(), []
    for make in (scale, resolution, background, physics_model, couplings, fitted_mass):
        for count in options.events:
            case = make(np.random.default_rng(count), count)
            _, first = timed(da.bound, case.problem, directions="up")
            result, later = timed(da.bound, case.problem, directions="up")
            (shift, check), peer = timed(by_slsqp, case)
            row = {"case": make.__name__, "events": count, "first": first, "later": later}
            row |= {"peer": peer, "far_end": result.up.limit or result.up.linearised}
            record.append(row | {"peer_shift": float(shift), "peer_check": float(check)})
            print(*(f"{k}={v:.4g}" if isinstance(v, float) else v for k, v in record[-1].items()))
    save(options.out, record)
    TABLE.write(options, map(table_row, record))


if __name__ == "__main__":
    main()
