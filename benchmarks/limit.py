"""`limit` against `bound` in a loop: the time for each problem, and how far the two agree.

    python benchmarks/limit.py [--out DIR] [--cpu-time]

Each case is four problems with the signal at different offsets, bounded upwards. `limit` takes
them as one `vmap`, with its gradient by the offset. `bound` also gives found and the errors.
"""

from functools import partial

import jax
import numpy as np
from harness import add_clock_option, benchmark_parser, save
from tables import Table, amount, duration, number

import diffadvocate as da

CASES = [(1, 2000), (1, 100_000), (2, 20_000), (3, 500)]
OFFSETS = np.linspace(0.3, 0.9, 4)
TABLE = Table(
    "limit",
    "features",
    "events a channel",
    "`limit` with its gradient",
    "its compilation",
    "`bound`",
    "largest difference of their limits",
)


def problem_at(points: np.ndarray, offset: float) -> da.Problem:
    names = [f"x{axis}" for axis in range(points.shape[1])]
    signal, control = (dict(zip(names, x, strict=True)) for x in (points[0] + offset, points[1]))
    return da.Problem(
        {"signal": signal, "control": control},
        da.efficiency("signal"),
        [da.Check(da.efficiency("control"), 0.03)],
        da.Map(names, (0, 2), dict.fromkeys(names, 0.2)),
    )


@jax.jit
@partial(jax.vmap, in_axes=(None, 0))
@partial(jax.value_and_grad, argnums=1)
def by_limit(points: jax.Array, offset: jax.Array) -> jax.Array:
    return da.limit(problem_at(points, offset), "up")


def by_bound(points: np.ndarray, offsets: np.ndarray) -> list[float]:
    return [da.bound(problem_at(points, each), directions="up").up.limit for each in offsets]


def table_row(row: dict) -> list[str]:
    times = (duration(row[name]) for name in ("limit", "limit_compiling", "bound"))
    percent = 100 * row["disagreement"]
    difference = f"{number(percent)}%" if percent >= 0.01 else "under 0.01%"
    return [str(row["features"]), amount(row["events"]), *times, difference]


def main() -> None:
    parser = benchmark_parser(__doc__)
    add_clock_option(parser)
    options, record = parser.parse_args(), []
    for dimensions, events in CASES:
        points = np.random.default_rng(0).normal(size=(2, dimensions, events))
        row, answers = {"features": dimensions, "events": events}, {}
        for name, function in (("limit", by_limit), ("bound", by_bound)):
            seconds = []
            for _ in range(2):
                start = options.clock()
                answers[name] = jax.device_get(function(points, OFFSETS))
                seconds.append(options.clock() - start)
            row[f"{name}_compiling"] = seconds[0] - seconds[1]
            row[name] = seconds[1] / len(OFFSETS)
        row["disagreement"] = float(np.abs(answers["limit"][0] / answers["bound"] - 1).max())
        record.append(row)
        print(row, flush=True)
    save(options.out, record)
    TABLE.write(options, map(table_row, record))


if __name__ == "__main__":
    main()
