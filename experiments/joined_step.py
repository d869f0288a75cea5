"""One jitted step that joins the sampler, a weighting, the LP, a moment estimator and DisCo.

    python experiments/joined_step.py --out DIR

The step trains a mismodelling w of the four tracks' pT that raises F_L of B0 → K*0 μμ. The LP keeps
the efficiency and F_L of B0 → J/ψ K*0 inside their tolerances. DisCo keeps w independent of the
pion's pT there, so that no binning of that spectrum shows it. Two runs share the step under `vmap`:
one with DisCo, one without. There are no track cuts, so the moments need no acceptance correction.
"""

import json
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from options import experiment_parser, save

import diffadvocate as da
from diffadvocate.ml import disco_loss
from diffadvocate.physics import JPSI_KSTAR, SM_4_TO_6, Angles, angular_moments, pt
from diffadvocate.report.canvas import COLOURS, INK, legend_above, new_figure, open_frame
from diffadvocate.simulation import angles_of, b_to_jpsi_kstar, b_to_kstar_mumu

SIGNAL, CONTROL = b_to_kstar_mumu((4.0, 6.0), SM_4_TO_6), b_to_jpsi_kstar(JPSI_KSTAR)
NO_CUTS = da.Detector(min_pt=0.0, min_eta=-20.0, max_eta=20.0)
TRACKS = ("pi", "K", "mup", "mum")
LOWEST, HIGHEST = 0.7, 1.3
EFFICIENCY_TOLERANCE, FL_TOLERANCE = 0.03, 0.01
STRENGTHS = {"without DisCo": 0.0, "with DisCo": 1.0}
EVENTS = 4096

network = da.MLP((32, 32, 2))
optimiser = optax.chain(optax.clip_by_global_norm(0.1), optax.adam(5e-3))


class Batch(NamedTuple):
    log_pt: jax.Array
    angles: Angles


class State(NamedTuple):
    params: dict
    optimiser: optax.OptState
    key: jax.Array


def draw(key: jax.Array) -> list[Batch]:
    """New events of the signal and of the control channel."""
    samples = (
        da.simulate(each, decay, EVENTS, detector=NO_CUTS, radiation=False)
        for each, decay in zip(jax.random.split(key), (SIGNAL, CONTROL), strict=True)
    )
    return [
        Batch(jnp.log(jnp.stack([pt(events[track]) for track in TRACKS], 1)), angles_of(events))
        for events in samples
    ]


def fl_shift(batch: Batch, w: jax.Array) -> jax.Array:
    return angular_moments(batch.angles, w).value("FL") - angular_moments(batch.angles).value("FL")


def advocate(params: dict, signal: Batch, control: Batch) -> tuple[dict, jax.Array]:
    """What the best w = α·h does on these events, and that w in the control channel."""
    scores = [jax.nn.softmax(network.apply(params, batch.log_pt)) for batch in (signal, control)]
    h = da.h_matrix(scores)
    # The efficiency times the shift of F_L is linear in α.
    gain, moved = (
        row * jax.vmap(fl_shift, (None, 1))(batch, each)
        for row, batch, each in zip(h, (signal, control), scores, strict=True)
    )
    allowed = FL_TOLERANCE * h[1]
    rows = jnp.vstack([moved - allowed, -moved - allowed, h[1], -h[1], jnp.eye(2), -jnp.eye(2)])
    bounds = [0, 0, 1 + EFFICIENCY_TOLERANCE, EFFICIENCY_TOLERANCE - 1]
    alpha = da.solve_lp(-gain, rows, jnp.array(bounds + 2 * [HIGHEST] + 2 * [-LOWEST])).x
    w_signal, w_control = (da.efficiency_weights(each, alpha) for each in scores)
    return {
        "signal_fl_shift": fl_shift(signal, w_signal),
        "control_fl_shift": fl_shift(control, w_control),
        "control_efficiency": da.weighted_efficiency(w_control),
        "disco": disco_loss(scores[1][:, 0], control.log_pt[:, 0], unbiased=True),
    }, w_control


def step(state: State, strengths: jax.Array) -> tuple[State, tuple]:
    key, events_key = jax.random.split(state.key)
    signal, control = draw(events_key)

    def loss(params: dict, strength: jax.Array) -> tuple[jax.Array, dict]:
        figures, w = advocate(params, signal, control)
        figures["spectrum"] = w[jnp.argsort(control.log_pt[:, 0])].reshape(8, -1).mean(1) / w.mean()
        return strength * figures["disco"] - figures["signal_fl_shift"], figures

    slopes, figures = jax.vmap(jax.grad(loss, has_aux=True))(state.params, strengths)
    updates, moments = jax.vmap(optimiser.update)(slopes, state.optimiser)
    return State(optax.apply_updates(state.params, updates), moments, key), figures


def plot(history: dict, final: dict):
    figure = new_figure(3.0)
    shift, disco, spectrum = figure.subplots(1, 3)
    lines = {}
    for run, (name, colour) in enumerate(zip(STRENGTHS, COLOURS.values(), strict=True)):
        (lines[name],) = shift.plot(history["signal_fl_shift"][:, run], color=colour)
        disco.plot(history["disco"][:, run], color=colour)
        spectrum.stairs(final[name]["spectrum"], np.linspace(0, 1, 9), baseline=None, color=colour)
    spectrum.axhline(1, color=INK, linestyle=":")
    shift.set(xlabel="step", ylabel="shift of the signal's $F_L$")
    disco.set(xlabel="step", ylabel="dCor² of w and the pion's pT")
    spectrum.set(xlabel="quantile of the pion's pT", ylabel="control channel: mean w")
    for axes in figure.axes:
        open_frame(axes)
    legend_above(figure, lines)
    return figure


def main() -> None:
    options = experiment_parser(__doc__.splitlines()[0], quick="100 steps, not 400").parse_args()
    start, key = jax.random.split(jax.random.key(options.seed))
    params = jax.vmap(lambda _: network.init(start, jnp.ones((1, len(TRACKS)))))(jnp.arange(2))
    state = State(params, jax.vmap(optimiser.init)(params), key)
    strengths = jnp.array(list(STRENGTHS.values()))
    history = da.train(
        step, state, strengths, steps=100 if options.quick else 400, block=50
    ).history

    # Each step is scored on events that the network has not seen.
    def mean_over(steps: slice) -> dict:
        return {
            name: {field: values[steps, run].mean(0).tolist() for field, values in history.items()}
            for run, name in enumerate(STRENGTHS)
        }

    record = {"first_step": mean_over(slice(1)), "last_50_steps": mean_over(slice(-50, None))}
    save(options.out, record)
    plot(history, record["last_50_steps"]).savefig(options.out / "joined_step.png", dpi=100)
    print(json.dumps(record["last_50_steps"], indent=1))


if __name__ == "__main__":
    main()
