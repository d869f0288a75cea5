"""The exact advocate by features and bins, beside HiGHS on the finest grid's program alone.

    python benchmarks/exact.py [--out DIR]

Our time is a whole `bound` in one direction: the passes over 3 × 100,000 events, all nested grids,
found and the errors. Three features have a budget of 30 s.
"""

import time

import numpy as np
import scipy.optimize
import scipy.sparse
from harness import benchmark_parser, save

import diffadvocate as da

CASES = [(1, 0), (2, 0), (2, 200), (3, 0)]
HIGHS_SECONDS = 60


def gamma_problem(dimensions: int, bins: int) -> da.Problem:
    rng, names = np.random.default_rng(0), [f"x{axis}" for axis in range(dimensions)]
    channels = {
        channel: {name: rng.gamma(shape, 1, 100_000) for name in names}
        for channel, shape in {"signal": 2.0, "a": 3.0, "b": 3.3}.items()
    }
    checks = [da.Check(da.efficiency("a"), 0.03), da.Check(da.efficiency("b", "a"), 0.01)]
    if bins:
        checks.append(da.Check(da.efficiency("a", "a", bins=da.Bins("x0", count=bins)), 0.05))
    assumed = da.Map(names, (0, 2), dict.fromkeys(names, 0.25))
    return da.Problem(channels, da.efficiency("signal"), checks, assumed)


def highs_seconds(program) -> float | None:
    """None if it runs out of time. Fails unless it agrees with our proved optimum."""
    knots = scipy.sparse.eye_array(len(program.cost), format="csr")
    steps = knots[program.heads] - knots[program.tails]
    start = time.perf_counter()
    solution = scipy.optimize.linprog(
        program.cost,
        scipy.sparse.vstack([program.rows, steps, -steps]),
        np.r_[program.bounds, program.steps, program.steps],
        bounds=np.c_[program.low, program.high],
        options={"time_limit": HIGHS_SECONDS},
    )
    if not solution.success:
        return None
    assert abs(solution.fun + program.constant - program.lower_bound()) < 1e-4
    return time.perf_counter() - start


def main() -> None:
    parser = benchmark_parser(__doc__)
    options = parser.parse_args()
    da.bound(gamma_problem(1, 0))  # Imports and compiles.
    record = []
    for dimensions, bins in CASES:
        problem, start = gamma_problem(dimensions, bins), time.perf_counter()
        proof = da.bound(problem, directions="down").down.proof
        row = {"features": dimensions, "bins": bins, "knots": proof.knots[-1]}
        row["seconds"] = round(time.perf_counter() - start, 2)
        row["highs_seconds"] = highs_seconds(proof.bounds[0].excess)
        record.append(row)
        print(row, flush=True)
    save(options.out, record)


if __name__ == "__main__":
    main()
