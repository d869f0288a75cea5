"""Nonlinear problems have several maxima, and w = 1 may be a saddle between them."""

import jax.numpy as jnp
import numpy as np
import pytest

import diffadvocate as da
from diffadvocate.advocate.exact.multigrid import prepare
from diffadvocate.advocate.exact.plain_maps import plain_maps
from diffadvocate.advocate.exact.restarts import best_start


def close_tracks(seed, maps=("w", "w"), mirrored=False, idle=False, size=10_000):
    """Two tracks that lie close together, or opposite each other, in the signal alone."""
    rng = np.random.default_rng(seed)
    first = rng.uniform(-2.5, 2.5, size)
    second = (-first if mirrored else first) + rng.normal(0, 0.1, size)
    second = np.where(abs(second) > 2.5, 5 * np.sign(second) - second, second)
    signal = {"first": first, "second": second}
    control = {name: rng.uniform(-2.5, 2.5, size) for name in signal}
    slopes = {"phi": 0.02, "eta": 0.5} if idle else {"eta": 0.5}
    uses = [da.Apply(name, eta=track) for name, track in zip(maps, signal, strict=True)]
    return da.Problem(
        {
            name: da.Channel(tracks | {"phi": rng.uniform(-3, 3, size)}, apply=uses)
            for name, tracks in (("s", signal), ("c", control))
        },
        da.efficiency("s", "c"),
        [da.Check(da.efficiency("c"), 0.02)],
        dict.fromkeys(maps, da.Map(list(slopes), (0.5, 1.5), slopes)),
    )


def by_ramps(problem, signs=(1, 1)):
    """The shift by the steepest ramp on each track."""

    def efficiency(channel):
        columns = problem.channels[channel].columns
        tracks = zip(signs, (columns["first"], columns["second"]), strict=True)
        return np.prod([np.clip(1 + 0.5 * s * eta, 0.5, 1.5) for s, eta in tracks], axis=0).mean()

    assert abs(efficiency("c") - 1) < 0.02
    return efficiency("s") / efficiency("c") - 1


def summit_from_best_start(problem, sign):
    sample, multigrid = prepare(problem)
    start = multigrid.outline(best_start(multigrid, sign), 2)
    return multigrid.slp("all", 2).maximise(sign, sample.intervals, start, 1e-3).reach


@pytest.mark.parametrize("seed", range(5))
def test_one_map_on_two_close_tracks_reaches_the_ramp(seed):
    problem = close_tracks(seed)
    assert summit_from_best_start(problem, 1) > by_ramps(problem) - 1e-3


def test_found_starts_there_too():
    problem = close_tracks(1)
    up = da.bound(problem, directions="up").up
    assert up.found > by_ramps(problem) - 3 * up.found_error


@pytest.mark.parametrize(
    ("options", "sign", "ramps"),
    [
        ({"idle": True}, 1, (1, 1)),
        ({"mirrored": True}, -1, (1, 1)),
        ({"maps": ("a", "b")}, 1, (1, 1)),
        ({"maps": ("a", "b")}, -1, (1, -1)),
    ],
)
def test_other_saddles_are_left_too(options, sign, ramps):
    problem = close_tracks(2, **options)
    assert sign * summit_from_best_start(problem, sign) > sign * by_ramps(problem, ramps) - 1e-3


def test_a_nonlinear_function_of_linear_sums_leaves_its_saddle():
    x = np.random.default_rng(0).uniform(0, 1, 10_000)
    x = np.r_[x, -x]
    squared = da.Measurement("squared", [da.Sum("s", "x"), da.Sum("s")], lambda a, b: (a / b) ** 2)
    problem = da.Problem({"s": {"x": x}}, squared, [], da.Map(["x"], (0.5, 1.5), {"x": 0.3}))
    assert summit_from_best_start(problem, 1) > 0.999 * np.average(x, weights=1 + 0.3 * x) ** 2


def test_plain_maps_keep_to_the_range_and_the_slopes():
    rng = np.random.default_rng(0)
    events = {
        "pt": rng.pareto(2, 5000),
        "charge": rng.choice([-1, 1], 5000),
        "flat": rng.random(5000),
    }
    maps = {
        "a": da.Map(list(events), (0.9, 2), {"pt": 0.3, "flat": 0}),
        "b": da.Map(["flat"], (0.5, 1), {"flat": 4}),
    }
    channel = da.Channel(events, apply=[da.Apply("a"), da.Apply("b")])
    _, multigrid = prepare(da.Problem({"s": channel}, da.efficiency("s"), [], maps))
    lattice, places = multigrid.family(0).lattice, np.array(list(plain_maps(multigrid, 0)))
    assert np.all((lattice.low <= places) & (places <= lattice.high))
    assert np.all(np.abs(places @ lattice.differences.T) <= lattice.steps + 1e-12)


def test_a_shift_that_its_check_holds_on_average_tilts():
    """No constant passes, and at no shift the window has no slope."""
    rng = np.random.default_rng(0)
    m, eta = rng.normal(size=(2, 20_000))
    events = {"m": np.r_[m, -m], "eta": np.r_[eta, eta]}
    problem = da.Problem(
        {"s": da.Channel(events, cut=lambda events: abs(events["m"]) < 1), "c": events},
        da.efficiency("s"),
        [da.Check(da.mean("c", "m"), 0.01)],
        da.Shift(["eta"], (-0.5, 0.5), {"eta": 0.4}, of="m"),
    )
    ramp = np.clip(0.4 * events["eta"], -0.5, 0.5)
    shift = np.mean(abs(events["m"] + ramp) < 1) / np.mean(abs(m) < 1) - 1
    assert summit_from_best_start(problem, -1) < 0.95 * shift


def test_a_fitted_width_reaches_what_a_ramp_gives():
    rng = np.random.default_rng(0)
    m, eta = rng.normal(size=20_000), rng.uniform(-1, 1, 20_000)
    events = {"m": np.r_[m, m], "eta": np.r_[eta, -eta]}

    def peak(x, parameters):
        return jnp.exp(-0.5 * ((x - parameters["mass"]) / parameters["width"]) ** 2)

    fit = da.Fit("s", da.Bins("m", np.linspace(-3, 3, 21)), {"peak": peak}, {"mass": 0, "width": 1})
    problem = da.Problem(
        {"s": events},
        fit.parameter("width"),
        [da.Check(da.mean("s", "m"), 0.01)],
        da.Shift(["eta"], (-0.5, 0.5), {"eta": 0.5}, of="m"),
    )
    widening = np.std(events["m"] + 0.5 * events["eta"]) - np.std(m)
    assert summit_from_best_start(problem, 1) > 0.85 * widening
