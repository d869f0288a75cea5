"""Jobs that give the same figures in one process and in several. test_cluster.py launches them."""

import json
import os
import signal
import sys
import time
from functools import partial

import awkward as ak
import jax
import numpy as np
import toys

import diffadvocate as da
from diffadvocate.distributed.coordination import Mailbox

NEURAL = da.NeuralSettings(blocks=4, block_steps=50)


def shared(cluster, channels):
    """Unequal shares of sorted rows; the second control lies with one process."""
    if cluster.is_alone:
        return channels
    ends = {"signal": 0.3, "control": 0.8, "second": 0.0}
    shares = {}
    for name, columns in channels.items():
        order = np.argsort(columns["x0"])
        rows = np.split(order, [int(ends[name] * len(order))])[cluster.rank]
        shares[name] = {column: values[rows] for column, values in columns.items()}
    return shares


def figures(result):
    names = ("found", "found_error", "limit", "limit_error", "linearised")
    return [getattr(side, name) or 0 for side in result.sides.values() for name in names]


def weighted_problem(cluster, events=20_000, dimensions=2):
    channels = toys.gaussians(events=events, dimensions=dimensions)
    channels["control"]["u"] = np.random.default_rng(1).normal(1, 0.7, events)
    own = shared(cluster, channels)
    own["control"] = da.Channel(own["control"], "u", cut=lambda events: events["x0"] < 2)
    shape = da.Check(da.efficiency("control", "control", bins=da.Bins("x0", count=4)), 0.1)
    return toys.problem(own, checks=[*toys.CHECKS, shape]).replace(cluster=cluster)


def exact(cluster):
    return figures(da.bound(weighted_problem(cluster)))


def refined(cluster):
    """In three features, where steps on the single events tighten the limit."""
    problem = weighted_problem(cluster, events=2000, dimensions=3)
    result = da.bound(problem, directions="up")
    da.verify(result, weighted_problem(da.Cluster(), events=2000, dimensions=3))
    return result.up.limit


def product(cluster):
    """A proof made on shares holds for all the events, read by one process."""

    def problem(cluster):
        uses = [da.Apply("w", x="x0"), da.Apply("w", x="x1")]
        own = shared(cluster, toys.gaussians(events=3000))
        channels = {name: da.Channel(columns, apply=uses) for name, columns in own.items()}
        assumed = da.Map(["x"], (0.9, 1.1), {"x": 0.02})
        return da.Problem(channels, da.efficiency("signal"), toys.CHECKS, assumed, cluster=cluster)

    result = da.bound(problem(cluster), directions="up")
    da.verify(result, problem(da.Cluster()))
    return figures(result)


def objects(cluster):
    """One process holds all the long lists, and the other all the objects outside the table."""

    def problem(cluster):
        rng = np.random.default_rng(0)
        counts = np.repeat(np.arange(5), [300, 900, 600, 100, 3])
        x = ak.unflatten(rng.uniform(-1, np.repeat(np.where(counts == 1, 1.2, 1), counts)), counts)
        rows = slice(None) if cluster.is_alone else [slice(1200), slice(1200, None)][cluster.rank]
        signal = da.Channel({"x": x[rows]}, apply=[da.Apply("w", each=True)])
        control = {"x": cluster.share(rng.uniform(-1, 1, 2000))}
        options = {"calibration": "control", "in_weights": True, "outside": "one"}
        table = da.Table({"x": [-1, 0, 1]}, [0.97, 0.99], 0.01, **options)
        assumed = da.Map(["x"], (0.9, 1.1), {"x": 0.05}, table=table)
        channels = {"signal": signal, "control": control}
        return da.Problem(channels, da.efficiency("signal"), [], assumed, cluster=cluster)

    result = da.bound(problem(cluster), directions="up")
    da.verify(result, problem(da.Cluster()))
    return [result.up.limit, [note for note in result.notes if "table of" in note]]


def data(cluster):
    """A binned target and a check with data. Each process holds the other's twin of an event."""
    x, recorded = np.random.default_rng(0).normal(size=(2, 4000))
    channels = {
        "signal": da.Channel({"x": cluster.share(x)}, cluster.share(np.exp(0.2 * x))),
        "control": {"x": cluster.share(x[::-1])},
    }
    shape = da.efficiency("control", "control", bins=da.Bins("x", count=4))
    check = da.Check(shape, data={"x": cluster.share(recorded)})
    target = da.efficiency("signal", "control", bins=da.Bins("x", [-9, 0, 9]))
    assumed = da.Map(["x"], (0.8, 1.2), {"x": 0.1})
    result = da.bound(da.Problem(channels, target, [check], assumed, cluster=cluster))
    interval, widths = result.interval, np.diag(result.variations.covariance) ** 0.5
    return [interval.low, interval.high, interval.simulation_error, result.agreement.chi2, *widths]


def large(cluster):
    return figures(da.bound(weighted_problem(cluster, 1_200_000, 1), directions="up"))


def neural(cluster):
    return figures(da.bound(weighted_problem(cluster), settings=NEURAL))


def advice(cluster):
    problem = weighted_problem(cluster, 8000, 1)
    scenarios = [*da.advise(problem).ranking, *da.sensitivity(problem).slope.values()]
    return [end for each in scenarios for end in (each.down, each.up)]


def shift_and_background(cluster):
    own = shared(cluster, toys.gaussians(events=30_000, dimensions=1))
    own["signal"] = da.Channel(own["signal"], cut=lambda events: events["x0"] > 1)
    mismodelling = {
        "offset": da.Shift(["x0"], (-0.05, 0.05), {"x0": 0.02}, of="x0"),
        "extra": da.Background(
            ["x0"], (0, 0.02), {"x0": 0.01}, hides_in="signal", flat_over={"x0": (1, 3)}
        ),
    }
    checks = [da.Check(da.mean("control", "x0"), 0.01)]
    problem = da.Problem(own, da.efficiency("signal"), checks, mismodelling, cluster=cluster)
    result = da.bound(problem, directions="up", settings=da.ExactSettings(level=2))
    data = da.mismodelled(problem, result.up.w, "signal", ["x0"])
    return [*figures(result), cluster.combined("adding", data.weights.sum, sum)]


def sweep(cluster):
    made = []

    def problem(distance):
        made.append(distance)
        return toys.problem(toys.gaussians(events=5000, dimensions=1, distance=distance))

    distances = [0.5, 1.0, 1.5]
    results = da.sweep([partial(problem, each) for each in distances], cluster=cluster)
    assert made == cluster.share(distances)
    for result, distance in zip(results, distances, strict=True):
        assert abs(result.up.proof.verify(problem(distance)) - result.up.limit) < 1e-12
    at_zero = [float(result.up.w({"x0": np.zeros(1)})[0]) for result in results]
    squares = cluster.map(lambda n: {"square": n**2}, range(5))
    return [*np.ravel(list(map(figures, results))), *at_zero, *(s["square"] for s in squares)]


def refusals(cluster):
    """Each is raised in every process, and the job goes on."""
    messages = []
    spoilt = weighted_problem(cluster)
    if cluster.rank == 1:
        spoilt.channels["signal"].columns["x1"][7] = np.nan
    order = np.random.default_rng(cluster.rank).permutation(5000)
    shuffled = jax.tree.map(lambda values: values[order], toys.gaussians(events=5000))
    whole = toys.problem(shuffled).replace(cluster=cluster)
    sound = weighted_problem(cluster)
    for attempt in (
        partial(da.bound, spoilt),
        partial(da.bound, whole),
        partial(da.bound, sound, "paper"),
        partial(da.bound, sound, checkpoint="unused"),
        partial(da.sweep, [sound, sound], cluster=cluster),
        partial(cluster.map, da.bound, [sound, sound]),
        partial(cluster.map, lambda n: {n: 1}, range(2)),
    ):
        try:
            attempt()
        except da.InputError as error:
            messages.append(str(error))
    return messages


def crash(cluster):
    return cluster.map(lambda n: 1 / (n - 1), range(2))


def early_exit(cluster):
    if cluster.rank == 1:
        raise KeyError("lost")
    return exact(cluster)


def other_way(cluster):
    problem = weighted_problem(cluster)
    return figures(da.bound(problem if cluster.is_leader else problem.replace(checks=toys.CHECKS)))


def other_tolerance(cluster):
    checks = [check.widened(1 + cluster.rank) for check in toys.CHECKS]
    return figures(da.bound(weighted_problem(cluster).replace(checks=checks)))


def killed(cluster):
    def die(label, done, total):
        if cluster.rank == 1 and done:
            os.kill(os.getpid(), signal.SIGKILL)

    problem = weighted_problem(cluster, dimensions=1)
    return figures(da.sweep([problem, problem], progress=die)[1])


def _delay(cluster, step, seconds):
    prompt = getattr(Mailbox, step)

    def late(*arguments):
        time.sleep(seconds)
        return prompt(*arguments)

    if not cluster.is_leader:
        setattr(Mailbox, step, late)


def slow_to_read(cluster):
    _delay(cluster, "wait_for", 1)


def slow_to_leave(cluster):
    # A service that is told to stop keeps its open calls for 5 s.
    _delay(cluster, "close", 8)


def devices(_):
    """Three problems in one direction are three lanes, which fill no even number of devices."""
    problems = [toys.problem(toys.gaussians(events=5000, distance=d)) for d in (0.5, 1.0, 1.5)]
    return [each.up.found for each in da.sweep(problems, directions="up", settings=NEURAL)]


if __name__ == "__main__":
    port, rank, *jobs = sys.argv[1:]
    with da.join_cluster(f"127.0.0.1:{port}", 2, int(rank), patience=12) as cluster:
        answers = {job: globals()[job](cluster) for job in jobs}
    print(json.dumps(answers))
