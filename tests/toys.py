"""Small problems, and an independent solver for them."""

import itertools

import numpy as np
import scipy.optimize
import scipy.sparse

import diffadvocate as da

CHECKS = (
    da.Check(da.efficiency("control"), 0.03),
    da.Check(da.efficiency("second", "control"), 0.01),
)


def names(dimensions):
    return [f"x{axis}" for axis in range(dimensions)]


def columns(points):
    return dict(zip(names(points.shape[1]), points.T, strict=True))


def gaussians(seed=0, dimensions=2, events=20_000, distance=1.0, second=-0.3):
    """Unit Gaussians, set apart along the diagonal."""
    rng = np.random.default_rng(seed)
    offsets = {"signal": distance, "control": 0.0, "second": second}
    return {
        name: columns(rng.normal(size=(events, dimensions)) + offset / np.sqrt(dimensions))
        for name, offset in offsets.items()
    }


def problem(channels, slope=0.3, checks=CHECKS, target=None, range=(0, 2), **map_options):
    first = next(iter(channels.values()))
    features = [name for name in getattr(first, "columns", first) if name.startswith("x")]
    slopes = {} if slope is None else dict.fromkeys(features, slope)
    assumed = da.Map(features, range, slopes, **map_options)
    return da.Problem(channels, target or da.efficiency("signal"), checks, assumed)


def random_problem(seed, dimensions, events):
    """Skewed or heavy-tailed, correlated channels, with a slope anywhere from gentle to steep."""
    rng = np.random.default_rng(seed)
    mixing = np.eye(dimensions) + 0.4 * rng.normal(size=(dimensions, dimensions))
    shape = (events, dimensions)
    draw = [
        lambda: rng.normal(size=shape),
        lambda: rng.standard_t(3, shape),
        lambda: np.exp(0.7 * rng.normal(size=shape)),
        lambda: rng.uniform(-2, 2, shape),
    ][seed % 4]
    offsets = {"signal": rng.uniform(0.3, 1.5), "control": 0, "second": 0.3}
    channels = {
        name: columns(draw() @ mixing + offset * rng.normal(size=dimensions) / dimensions**0.5)
        for name, offset in offsets.items()
    }
    return problem(channels, slope=10 ** rng.uniform(-1.3, 0))


def hat_functions(knots, points):
    """Each event's share in each knot, as a product of one-dimensional hat functions."""
    shares = np.ones((len(points), 1))
    for axis, values in zip(knots, points.T, strict=True):
        hats = np.stack([np.interp(values, axis, unit) for unit in np.eye(len(axis))], axis=1)
        shares = (shares[:, :, None] * hats[:, None, :]).reshape(len(points), -1)
    return shares


def highs_optimum(knots, slope, sign, above, below, rows, low=0.0, high=2.0):
    """The extreme of above·w / below·w on a grid, by HiGHS, after the Charnes–Cooper change.

    Vectors have one more entry than there are knots, for a constant. Each of `rows` is ≤ 0.
    """
    numbers = np.arange(len(above) - 1).reshape([len(axis) for axis in knots])
    walls = []
    for index in itertools.product(*map(range, numbers.shape)):
        walls += [{numbers[index]: 1, numbers.size: -high}, {numbers[index]: -1, numbers.size: low}]
        for axis, place in enumerate(index):
            if place and slope is not None:
                before = numbers[(*index[:axis], place - 1, *index[axis + 1 :])]
                step = slope * (knots[axis][place] - knots[axis][place - 1])
                walls += [{numbers[index]: s, before: -s, numbers.size: -step} for s in (1, -1)]
    entries = [(row, *pair) for row, wall in enumerate(walls) for pair in wall.items()]
    row, column, value = map(np.array, zip(*entries, strict=True))
    matrix = scipy.sparse.vstack([scipy.sparse.coo_array((value, (row, column))), np.array(rows)])
    solution = scipy.optimize.linprog(
        -sign * above, matrix, np.zeros(matrix.shape[0]), below[None], [1.0]
    )
    assert solution.success
    return -sign * solution.fun


def steepest(w, points, rng):
    """The largest finite-difference slope in each feature, over short and long steps."""
    slopes = []
    for unit in np.eye(points.shape[1]):
        step = 10 ** rng.uniform(-1.5, 0.5, len(points))
        change = w(columns(points + step[:, None] * unit)) - w(columns(points))
        slopes.append(np.abs(change / step).max())
    return np.array(slopes)
