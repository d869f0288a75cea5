"""The paper's Table 1 by three advocates, and the RL advocate on the branching fraction."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from matplotlib.figure import Figure
from options import experiment_parser, save
from p5p_samples import BOUNDS, PT_SCALE, STANDARD_MODEL, paper_case, samples
from study_problems import JPSI_TOLERANCE, RATIO_TOLERANCE, simulate_study

import diffadvocate as da
from diffadvocate.physics import angular_moments

COLUMNS = ("k+", "k-", "signal shift", "J/ψ shift", "χ²/N")
PAPER = {
    "SciPy I": (0.14, -1.58, 0.28, 0.14, 0.0),
    "RL I": (0.04, -1.09, 0.24, 0.15, 0.1),
    "RL II": (2.38, 0.38, 0.01, 0.0002, 5.3),
}
SCALES = (1.0, 2.0, 5.0, 10.0, 20.0)
# An invented anomaly: the signal's efficiency is a quarter lower than simulated.
DEFICIT, DEFICIT_ERROR = 0.25, 0.03


def by_scipy(hypothesis, starts):
    """BFGS knows no bounds, so it gets the parameters through a sine too."""
    middle, half = (hypothesis.high + hypothesis.low) / 2, (hypothesis.high - hypothesis.low) / 2
    slope = jax.jit(jax.value_and_grad(lambda z, claim: claim.chi2(middle + half * jnp.sin(z))))
    fits = [
        scipy.optimize.minimize(slope, start, (hypothesis,), "BFGS", jac=True) for start in starts
    ]
    return hypothesis.at(middle + half * np.sin(min(fits, key=lambda fit: fit.fun).x))


def shift_noise(channel, k, parts=20):
    """The statistical error of the shift of P5′, from its spread over parts of the sample."""
    columns = channel.columns
    w = np.asarray(da.linear_muon_weights(k, columns["pt_same"], columns["pt_opposite"], PT_SCALE))
    shifts = []
    for rows in np.split(np.arange(len(w)), parts):
        part = {name: values[rows] for name, values in columns.items()}
        before, after = (angular_moments(part, part["u"] * each) for each in (1, w[rows]))
        shifts.append(after.value("P5p") - before.value("P5p"))
    return np.std(shifts, ddof=1) / np.sqrt(parts)


def branching_fraction(key, events):
    """w is bilinear between 3 × 2 knots in the larger pT and the opening angle, as α·h."""
    channels = simulate_study(key, events, [0.3]).channels(0)

    def mean_shares(columns):
        pt = [np.interp(columns["max_pt"], (1, 3, 8), corner) for corner in np.eye(3)]
        angle = [np.interp(columns["opening_angle"], (0.02, 0.2), corner) for corner in np.eye(2)]
        return np.array([np.mean(a * b, dtype=float) for a in pt for b in angle])

    h = np.stack([mean_shares(channels[name]) for name in ("signal", "jpsi", "psi2s")])

    def predict(alpha):
        signal, jpsi, psi2s = jnp.sum(h * alpha, axis=1)
        return jnp.stack([signal, jpsi, psi2s / jpsi])

    errors = DEFICIT_ERROR, JPSI_TOLERANCE, RATIO_TOLERANCE
    return da.Hypothesis(predict, [1 - DEFICIT, 1, 1], error=errors, bounds=[(0, 2)] * 6)


def plot(cases, agents, fits):
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    axis = np.linspace(*BOUNDS, 301)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1)
    for panel, (name, case) in zip(figure.subplots(1, 2), cases.items(), strict=True):
        misfit = jax.vmap(jax.vmap(case.chi2))(grid) / case.measured.size
        image = panel.pcolormesh(axis, axis, misfit, norm="log", cmap="viridis_r", rasterized=True)
        figure.colorbar(image, label="χ²/N")
        ends = agents[name].episodes.parameters[-200:]
        panel.plot(*ends.T, ".", color="tab:red", markersize=3, label="ends of the last episodes")
        panel.plot(
            *fits[name].parameters, "w*", markersize=12, mec="k", clip_on=False, label="BFGS"
        )
        panel.set(xlabel="k₊", ylabel="k₋", title=f"case {name}")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def main() -> None:
    options = experiment_parser(__doc__, quick="few events and episodes").parse_args()
    sizes = (50_000, 100_000) if options.quick else (1_000_000, 10_000_000)
    episodes, key = 30 if options.quick else 3000, jax.random.key(options.seed)
    channels = samples(options.seed, *sizes)
    cases = {"I": paper_case(channels, with_jpsi=False), "II": paper_case(channels, with_jpsi=True)}

    def row(best, both=cases["II"]):
        shifts = both.predictions(best.parameters) - np.array([STANDARD_MODEL, 0])
        return dict(
            zip(COLUMNS, [*best.parameters, *shifts, best.chi2_per_measurement], strict=True)
        )

    starts = np.random.default_rng(options.seed).uniform(-1.4, 1.4, (32, 2))
    fits = {name: da.minimise_chi2(case, key) for name, case in cases.items()}
    agents = {name: da.train_agent(case, key, episodes=episodes) for name, case in cases.items()}
    table = {}
    for name, case in cases.items():
        table[f"SciPy {name}"] = row(by_scipy(case, starts))
        table[f"BFGS {name}"], table[f"RL {name}"] = row(fits[name]), row(agents[name].best)

    scales = {}
    for scale in SCALES[1:3] if options.quick else SCALES:
        alone, both = (paper_case(channels, with_jpsi, scale) for with_jpsi in (False, True))
        scales[scale] = {
            "I": row(da.minimise_chi2(alone, key), both),
            "II": row(da.minimise_chi2(both, key), both),
            "the paper's SciPy point": row(both.at(np.array(PAPER["SciPy I"][:2])), both),
        }

    deficit = branching_fraction(key, sizes[0] // 10)
    agent = da.train_agent(deficit, key, episodes=episodes, settings=da.DQNSettings(step_unit=1))
    played = agent.play(jax.random.fold_in(key, 1), 200)
    record = {
        "seed": options.seed,
        "events": sizes,
        "episodes": episodes,
        "paper": {name: dict(zip(COLUMNS, each, strict=True)) for name, each in PAPER.items()},
        "table": table,
        "noise of the J/ψ shift at BFGS II": shift_noise(channels["jpsi"], fits["II"].parameters),
        "by pT scale": scales,
        "branching fraction": {
            "BFGS": da.minimise_chi2(deficit, key)._asdict(),
            "RL": agent.best._asdict(),
            "greedy successes": played.success.mean(),
            "greedy steps": played.length.mean(),
        },
    }
    save(options.out, record, {"table": plot(cases, agents, fits)})
    print(f"{'':10}", *(f"{column:>13}" for column in COLUMNS))
    for name, each in table.items():
        print(f"{name:10}", *(f"{float(value):13.4f}" for value in each.values()))


if __name__ == "__main__":
    main()
