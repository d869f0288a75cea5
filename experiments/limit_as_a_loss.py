"""Design an analysis against its own limit, and scan the limit over the mass.

    python experiments/limit_as_a_loss.py --out DIR

One network weights the J/ψ channel, and another softly selects the signal. Adam lowers the limit on
the signal's efficiency, plus a price on the statistical precision that the weights cost. `bound`
then proves the limit before and after, on fresh events. Last, one `vmap` simulates the signal and
works out its limit at several masses.
"""

import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
from options import experiment_parser, save

import diffadvocate as da
from diffadvocate.physics import pt
from diffadvocate.report.canvas import COLOURS, INK, new_figure, open_frame, shift_axis

MASS, SLOPE, TOLERANCE = 1.6, 0.25, 0.03
# What the limit must gain for a statistical error to be let grow by a factor of e.
PRICE_OF_PRECISION = 0.05
MUONS = {"pt_plus": "mup", "pt_minus": "mum"}

network, optimiser = da.MLP((16, 16, 1)), optax.adam(2e-2)


def draw(key: jax.Array, mass: float, events: int, features: list[str]) -> dict:
    decays = {"signal": da.b_to_k_v(mass), "jpsi": da.b_to_jpsi_k()}
    channels = {}
    for own, (name, decay) in zip(jax.random.split(key), decays.items(), strict=True):
        sample = da.simulate(own, decay, events)
        channels[name] = {feature: pt(sample[MUONS[feature]]) for feature in features}
    return channels


def weights_of(params: dict, channels: dict) -> dict:
    def score(name: str) -> jax.Array:
        inputs = jnp.log(jnp.stack([channels[name][f] for f in sorted(channels[name])], axis=1))
        return network.apply(params[name], inputs)[:, 0]

    return {"signal": jax.nn.sigmoid(2 + score("signal")), "jpsi": jnp.exp(score("jpsi"))}


def problem_of(channels: dict, weights: dict | None = None) -> da.Problem:
    features = list(channels["signal"])
    return da.Problem(
        {name: da.Channel(each, (weights or {}).get(name)) for name, each in channels.items()},
        da.efficiency("signal"),
        [da.Check(da.efficiency("jpsi"), TOLERANCE)],
        da.Map(features, (0, 2), dict.fromkeys(features, SLOPE)),
    )


def error_growth(weights: jax.Array) -> jax.Array:
    """The relative error of a weighted yield, over that of the plain one."""
    return jnp.sqrt((weights**2).mean()) / weights.mean()


def loss(params: dict, channels: dict) -> tuple[jax.Array, jax.Array]:
    weights = weights_of(params, channels)
    limit = da.limit(problem_of(channels, weights), "up")
    return limit + PRICE_OF_PRECISION * sum(
        jnp.log(error_growth(u)) for u in weights.values()
    ), limit


@jax.jit
def step(params: dict, state: optax.OptState, channels: dict) -> tuple:
    gradient, limit = jax.grad(loss, has_aux=True)(params, channels)
    updates, state = optimiser.update(gradient, state)
    return optax.apply_updates(params, updates), state, limit


def plot(record: dict, channels: dict, weights: dict):
    figure = new_figure(3.2)
    training, spectra, scan = figure.subplots(1, 3)
    training.plot(record["history"], color=INK)
    training.set(xlabel="step", ylim=0)
    edges = np.linspace(0, 12, 37)
    for (name, columns), colour in zip(channels.items(), COLOURS.values(), strict=True):
        style = {"histtype": "step", "density": True, "color": colour}
        total, label = np.asarray(sum(columns.values())), name.replace("jpsi", "J/ψ")
        spectra.hist(total, edges, linestyle=":", label=label, **style)
        spectra.hist(total, edges, weights=weights[name], label=f"{label}, weighted", **style)
    spectra.set(xlabel="summed muon pT, GeV", ylabel="density")
    masses = record["scan"]["masses"]
    scan.plot(masses, record["scan"]["limit"], color=INK, label="vmap of limit")
    scan.plot(masses, record["scan"]["bound"], "o", color=COLOURS["up"], label="bound")
    scan.set(xlabel="mass, GeV", ylim=0)
    for axes in (training, scan):
        shift_axis(axes.yaxis, True, "upward limit")
    for axes in (spectra, scan):
        axes.legend(frameon=False, fontsize="small")
    for axes in (training, spectra, scan):
        open_frame(axes)
    return figure


def main() -> None:
    options = experiment_parser(__doc__, "one feature, few events and few steps").parse_args()
    features = list(MUONS)[: 1 if options.quick else 2]
    events, fresh, steps, points = (2000, 2000, 20, 2) if options.quick else (6000, 10**5, 80, 7)
    keys = jax.random.split(jax.random.key(options.seed), 5)
    inputs = jnp.ones((1, len(features)))
    params = {"signal": network.init(keys[0], inputs), "jpsi": network.init(keys[1], inputs)}
    state, history = optimiser.init(params), []
    # New events at each step leave the networks no noise to fit.
    for key in jax.random.split(keys[2], steps):
        params, state, limit = step(params, state, draw(key, MASS, events, features))
        history.append(float(limit))

    channels = jax.device_get(draw(keys[3], MASS, fresh, features))
    weights = jax.device_get(weights_of(params, channels))
    record: dict = {"error_growth": {name: float(error_growth(u)) for name, u in weights.items()}}
    record["signal_kept"] = float(weights["signal"].mean() / weights["signal"].max())
    for name, own in (("before", None), ("after", weights)):
        result = da.bound(problem_of(channels, own))
        record[name] = {direction: side.limit for direction, side in result.sides.items()}

    def at_mass(mass: jax.Array) -> tuple[jax.Array, dict]:
        own = draw(keys[4], mass, min(fresh, 20_000), features)
        return da.limit(problem_of(own), "up"), own

    masses = jnp.linspace(0.5, 4.1, points)
    limits, samples = jax.jit(jax.vmap(at_mass))(masses)
    problems = [problem_of(jax.tree.map(lambda x, i=i: x[i], samples)) for i in range(points)]
    proved = [result.up.limit for result in da.sweep(problems, directions="up")]
    record["scan"] = {"masses": masses.tolist(), "limit": limits.tolist(), "bound": proved}
    print(json.dumps(record, indent=1))
    record["history"] = history
    save(options.out, record, {"limit_as_a_loss": plot(record, channels, weights)})


if __name__ == "__main__":
    main()
