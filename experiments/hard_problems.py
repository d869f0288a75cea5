"""Small random problems on which a grid goes blind, and their optima with w free at each event."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

import diffadvocate as da

SHAPES = ("gaussian", "tails", "decades", "ridge", "comb", "clusters", "discrete")
TARGETS = ("efficiency", "ratio", "mean", "corner")
WEIGHTS = ("none", "wild", "negative")


class HardProblem(NamedTuple):
    """The problem, and the same as a program over w at the events, with a last entry for 1."""

    problem: da.Problem
    sign: int
    kind: str
    points: np.ndarray
    """(events, features), times the slopes."""
    numerator: np.ndarray
    denominator: np.ndarray
    rows: np.ndarray
    """Each is zero or less where the checks pass."""


def draw_points(
    rng: np.random.Generator, shape: str, size: tuple[int, int], side: int
) -> np.ndarray:
    """`side` is 1 for the signal and 0 for the control."""
    normal = rng.normal(size=size) + 0.3 * side
    if shape == "comb":
        normal[:, 0] = (rng.integers(40, size=size[0]) + side / 2 + 0.05 * normal[:, 0]) / 10
    if shape == "discrete":
        normal[:, -1] = np.round(normal[:, -1])
    return {
        "tails": rng.standard_t(2, size) + 0.3 * side,
        "decades": np.exp(2 * normal),
        "ridge": rng.normal(size=(size[0], 1)) + 0.02 * normal * (-1) ** np.arange(size[1]),
        "clusters": 3 * rng.integers(3, size=size) + 0.1 * normal,
    }.get(shape, normal)


def hard_problem(seed: int, events: int) -> HardProblem:
    """One to eight features, whose slopes lie anywhere within three powers of ten."""
    rng = np.random.default_rng(seed)
    features, shape = 1 + seed % 8, SHAPES[seed % 7]
    target, weighting, sign = rng.choice(TARGETS), rng.choice(WEIGHTS), rng.choice([-1, 1])
    x = np.vstack([draw_points(rng, shape, (events, features), side) for side in (1, 0)])
    u = {
        "none": np.ones(2 * events),
        "wild": np.exp(rng.uniform(-12, 6, 2 * events).clip(max=0)),
        "negative": rng.normal(1, 0.8, 2 * events),
    }[weighting]
    is_signal = np.arange(2 * events) < events
    edge = np.median(x[~is_signal, 0])
    corner = np.quantile(x[is_signal, 0], 0.85)
    if target == "corner":
        u[x[:, 0] >= corner] = 1e-4 * np.abs(u[x[:, 0] >= corner])

    def mean_over(mask: np.ndarray, of: np.ndarray | float = 1.0) -> np.ndarray:
        return np.r_[u * mask * of / (u * mask).sum(), 0]

    one, signal, control = np.eye(2 * events + 1)[-1], mean_over(is_signal), mean_over(~is_signal)
    in_corner, height = mean_over(is_signal & (x[:, 0] >= corner)), np.tanh(x[:, 0])
    measurement, numerator, denominator = {
        "efficiency": (da.efficiency("signal"), signal, one),
        "ratio": (da.efficiency("signal", "control"), signal, control),
        "mean": (da.mean("signal", "height"), mean_over(is_signal, height), signal),
        "corner": (da.efficiency("signal", bins=da.Bins("x0", [corner, np.inf])), in_corner, one),
    }[target]
    numerator = numerator - numerator.sum() / denominator.sum() * denominator
    loose, tight = rng.uniform(0.02, 0.05), rng.uniform(0.005, 0.03)
    checks = [da.Check(da.efficiency("control"), loose)]
    rows = [control - (1 + loose) * one, (1 - loose) * one - control]
    if rng.random() < 0.6:
        halves = da.efficiency("control", "control", bins=da.Bins("x0", [-np.inf, edge, np.inf]))
        checks.append(da.Check(halves, tight))
        for half in (mean_over(~is_signal & side) for side in (x[:, 0] < edge, x[:, 0] >= edge)):
            rows += [half - (1 + tight) * control, (1 - tight) * control - half]
    names = [f"x{axis}" for axis in range(features)]
    slopes = 10 ** rng.uniform(-2.5, 0.5, features)
    stated = dict(zip(names, slopes, strict=True))
    if shape == "discrete" and features > 1:
        slopes[-1] = 10
        del stated[names[-1]]
    columns = dict(zip(names, x.T, strict=True)) | {"height": height}
    channels = {
        name: da.Channel({column: each[mask] for column, each in columns.items()}, u[mask])
        for name, mask in (("signal", is_signal), ("control", ~is_signal))
    }
    span = [(0.5, 1.5), (0.9, 1.1), (0.2, 3.0)][rng.integers(3)]
    problem = da.Problem(channels, measurement, checks, da.Map(names, span, stated))
    kind = f"{features} features, {shape}, {target}, {weighting} weights"
    return HardProblem(problem, int(sign), kind, x * slopes, numerator, denominator, np.array(rows))


def gridless_optimum(case: HardProblem) -> float:
    """By HiGHS, after the Charnes–Cooper change of variables.

    Values at the events extend to a map within the slopes just if no two differ by more than
    Σ slope·|Δx| (McShane, 1934). The pairs that break this are added until none does.
    """
    distances, (low, high) = (
        cdist(case.points, case.points, "cityblock"),
        case.problem.mismodelling.range,
    )
    events = np.arange(len(distances))
    is_held = np.zeros(distances.shape, bool)
    is_held[events[:, None], np.argsort(distances)[:, :7]] = True
    is_held |= is_held.T
    unit = scipy.sparse.eye_array(len(events) + 1, format="csr")
    w_of, one = unit[:-1], unit[np.full(len(events), -1)]
    size = np.abs(case.numerator).max()
    while True:
        higher, lower = np.nonzero(is_held & (distances < high - low))
        steps = w_of[higher] - w_of[lower] - distances[higher, lower, None] * one[higher]
        rows = scipy.sparse.vstack(
            [steps, w_of - high * one, low * one - w_of, len(events) * case.rows]
        )
        solution = linprog(
            -case.sign * case.numerator / size,
            rows,
            np.zeros(rows.shape[0]),
            case.denominator[None],
            [1],
            options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
        )
        w = solution.x[:-1] / solution.x[-1]
        excess = w[:, None] - w - distances
        if excess.max() < 1e-9:
            return float(case.numerator @ solution.x)
        worst = np.argsort(-excess, axis=1)[:, :3]
        is_held[events[:, None], worst] = is_held[excess.argmax(axis=0), events] = True
