"""Does the limit hold against every allowed w, with no grid? On small random problems.

python experiments/gridless_study.py --out DIR
"""

import numpy as np
import scipy.sparse
from matplotlib.figure import Figure
from options import experiment_parser, save
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

import diffadvocate as da

RANGE, TOLERANCE = (0, 2), 0.03


def gridless_optimum(signal: np.ndarray, control: np.ndarray, slopes: np.ndarray) -> float:
    """The largest rise in the signal's efficiency, with w free at each event.

    Values at the events extend to a map within the slopes just if no two differ by more than
    Σ slope·|Δx| (McShane, 1934). The pairs that break this are added until none does.
    """
    scaled = np.vstack([signal, control]) * slopes
    distances = cdist(scaled, scaled, "cityblock")
    events = np.arange(len(scaled))
    is_signal = events < len(signal)
    is_held = np.zeros(distances.shape, bool)
    is_held[events[:, None], np.argsort(distances)[:, 1:9]] = True
    is_held |= is_held.T
    picks = scipy.sparse.eye_array(len(events), format="csr")
    while True:
        higher, lower = np.nonzero(is_held)
        rows = scipy.sparse.vstack([picks[higher] - picks[lower], ~is_signal[None] / len(control)])
        bounds = np.r_[distances[is_held], 1 + TOLERANCE]
        w = linprog(-1.0 * is_signal, rows, bounds, bounds=RANGE, method="highs-ipm").x
        excess = w[:, None] - w - distances
        if excess.max() < 1e-5:
            return w[is_signal].mean() - 1
        is_held[events, excess.argmax(axis=1)] = is_held[excess.argmax(axis=0), events] = True


def upward_limit(signal: np.ndarray, control: np.ndarray, slopes: np.ndarray) -> float:
    names = [f"x{axis}" for axis in range(len(slopes))]
    events = {"signal": signal, "control": control}
    problem = da.Problem(
        {name: dict(zip(names, rows.T, strict=True)) for name, rows in events.items()},
        da.efficiency("signal"),
        [da.Check(da.efficiency("control"), TOLERANCE)],
        da.Map(names, RANGE, dict(zip(names, slopes, strict=True))),
    )
    return da.bound(problem, directions="up").up.limit


def random_case(rng: np.random.Generator, events: int) -> tuple[np.ndarray, ...]:
    """One to three features, whose slopes lie anywhere within four powers of ten."""
    features = rng.choice([1, 2, 2, 2, 3])
    shape = (2, events, features)
    signal, control = [
        lambda: rng.normal(size=shape),
        lambda: rng.standard_t(3, shape),
        lambda: rng.exponential(size=shape),
        lambda: rng.uniform(-2, 2, shape),
        lambda: 0.9 * rng.normal(size=(2, events, 1)) + 0.44 * rng.normal(size=shape),
    ][rng.integers(5)]()
    offset = rng.choice([0.03, 0.3]) * rng.normal(size=features)
    return signal + offset, control, 10 ** rng.uniform(-2, 2, features)


def main() -> None:
    parser = experiment_parser(__doc__.splitlines()[0], quick="three problems, of 100 events")
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    sizes = [100] * 3 if options.quick else [300, 1000] * 50
    cases = [random_case(rng, events) for events in sizes]
    optima = np.array([gridless_optimum(*case) for case in cases])
    ratios = np.array([upward_limit(*case) for case in cases]) / optima
    print(
        f"limit / optimum: least {ratios.min():.3f}, median {np.median(ratios):.3f},",
        f"most {ratios.max():.3f}; under 0.999 in {np.sum(ratios < 0.999)} of {len(cases)}",
    )
    figure = Figure(layout="constrained")
    panel = figure.subplots()
    panel.semilogx([slopes.max() for *_, slopes in cases], ratios, "o")
    panel.axhline(1, color="0.6")
    panel.set(xlabel="steepest slope", ylabel="limit / optimum over all maps")
    save(options.out, {"events": sizes, "optima": optima, "ratios": ratios}, {"ratios": figure})


if __name__ == "__main__":
    main()
