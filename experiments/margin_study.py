"""Does a much finer grid stay under the limit? On random problems in one to three features.

python experiments/margin_study.py --out DIR
"""

import numpy as np
from matplotlib.figure import Figure
from options import experiment_parser, save

import diffadvocate as da

# By the number of features: the problems, the limit's level, and the finer level. In three features
# the default level's successor is out of reach, so the level below stands in for it.
PLAN = {1: (20, 3, 7), 2: (12, 3, 5), 3: (8, 2, 3)}
QUICK_PLAN = {1: (3, 2, 4), 2: (2, 2, 3)}


def random_problem(rng: np.random.Generator, dimensions: int) -> da.Problem:
    """Correlated channels with heavy tails, skew, edges or clusters, and all sorts of slopes."""
    shape = (dimensions, int(10 ** rng.uniform(3, 5)))
    draw = [
        lambda: rng.normal(size=shape),
        lambda: rng.standard_t(3, shape),
        lambda: rng.lognormal(0, 0.8, shape),
        lambda: rng.uniform(-2, 2, shape),
        lambda: 0.4 * rng.normal(size=shape) + 2 * (rng.random(shape) < 0.3),
    ][rng.integers(5)]
    mixing = np.eye(dimensions) + rng.choice([0, 0.3, 0.6]) * rng.normal(size=(dimensions,) * 2)
    names = [f"x{axis}" for axis in range(dimensions)]
    channels = {}
    for name, distance in {"signal": rng.choice([0, 0.3, 1, 2]), "a": 0, "b": 0.3}.items():
        offset = distance * rng.normal(size=(dimensions, 1)) / dimensions**0.5
        channels[name] = dict(zip(names, mixing @ draw() + offset, strict=True))
    checks = [da.Check(da.efficiency("a"), 0.03), da.Check(da.efficiency("b", "a"), 0.01)]
    if rng.random() < 0.3:
        checks.append(da.Check(da.efficiency("a", "a", bins=da.Bins("x0", count=6)), 0.03))
    slopes = 10 ** (rng.uniform(-1.5, 0.5) + rng.uniform(-0.3, 0.3, dimensions))
    assumed = da.Map(names, (0, 2), dict(zip(names, slopes, strict=True)))
    return da.Problem(channels, da.efficiency("signal"), checks, assumed)


def main() -> None:
    parser = experiment_parser(__doc__.splitlines()[0], quick="few problems, on coarse grids")
    options = parser.parse_args()
    rng, record = np.random.default_rng(options.seed), {}
    figure = Figure(layout="constrained")
    panel = figure.subplots()
    for dimensions, (count, *levels) in (QUICK_PLAN if options.quick else PLAN).items():
        problems = [random_problem(rng, dimensions) for _ in range(count)]
        coarse, fine = (
            [
                r.up.proof
                for r in da.sweep(problems, directions="up", settings=da.ExactSettings(level))
            ]
            for level in levels
        )
        margins = np.array([proof.margin / proof.proved for proof in coarse])
        gains = np.array([b.optima[-1] / a.proved - 1 for a, b in zip(coarse, fine, strict=True)])
        record[dimensions] = {"levels": levels, "margin": list(margins), "gain": list(gains)}
        print(
            f"{dimensions} features: {np.sum(gains <= margins)} of {count} stay under the limit;",
            f"median margin {np.median(margins):.2%},",
            f"most used {np.max(gains / (margins + 1e-9)):.0%}",
            flush=True,
        )
        panel.loglog(margins.clip(1e-6), gains.clip(1e-6), "o", label=f"{dimensions} features")
    panel.axline((0.1, 0.1), (1, 1), color="0.6")
    panel.set(xlabel="margin / optimum", ylabel="gain on the finer grid / optimum")
    panel.legend()
    options.out.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.out / "margins.png")
    save(options.out, record)


if __name__ == "__main__":
    main()
