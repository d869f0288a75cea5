"""Does the RL advocate learn? Its greedy policy against a random walk, on planted solutions.

python experiments/rl_learning.py --out out/rl
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from options import experiment_parser, save

import diffadvocate as da
from diffadvocate.report.canvas import COLOURS, new_figure, open_frame

ERROR = 0.15
# The random walk gets ten times the agent's 200 steps.
LONG_WALK = da.DQNSettings(episode_length=2000)


def measurements(linear, bent, k):
    return linear @ k + 0.3 * jnp.sin(bent @ k)


def planted(parameters, seed):
    """Two more measurements than parameters, each of which depends on every parameter."""
    rng = np.random.default_rng(seed)
    shape = (parameters + 2, parameters)
    left, _, right = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    linear = left * np.linspace(1.5, 0.6, parameters) @ right
    predict = jax.tree_util.Partial(measurements, linear, rng.normal(size=shape) / parameters**0.5)
    truth = rng.uniform(-1.5, 1.5, parameters)
    return da.Hypothesis(predict, predict(truth), error=ERROR, bounds=[(-3, 3)] * parameters), truth


def summary(played):
    return {"success": float(played.success.mean()), "mean_steps": float(played.length.mean())}


def study(parameters, seed, episodes, starts):
    """Each seed has its own problem, its own training and its own fresh starts."""
    hypothesis, truth = planted(parameters, seed)
    training_key, playing_key = jax.random.split(jax.random.key(seed))
    agent = da.train_agent(hypothesis, training_key, episodes=episodes)
    greedy = agent.play(playing_key, starts)
    walker = dataclasses.replace(agent, settings=LONG_WALK)
    distances = np.linalg.norm(greedy.parameters[greedy.success] - truth, axis=1)
    return agent.episodes, {
        "seed": seed,
        "training_steps": agent.steps,
        "greedy": summary(greedy),
        "random": summary(agent.play(playing_key, starts, epsilon=1)),
        "random_with_2000_steps": summary(walker.play(playing_key, starts, epsilon=1)),
        "furthest_success_from_truth": float(distances.max(initial=0)),
    }


def learning_curves(records, window=50):
    figure = new_figure(3.2)
    panels = figure.subplots(1, 2)
    labels = {"success": "share of episodes solved", "length": "steps in an episode"}
    for axes, (field, label) in zip(panels, labels.items(), strict=True):
        for (parameters, runs), colour in zip(records.items(), COLOURS.values(), strict=True):
            for run in runs:
                means = np.convolve(getattr(run, field), np.ones(window) / window, "valid")
                [line] = axes.plot(window + np.arange(len(means)), means, color=colour, lw=0.8)
            line.set_label(f"{parameters} parameters")
        axes.set(xlabel="training episodes", ylabel=label, ylim=(0, None))
        open_frame(axes)
    panels[0].legend(frameon=False)
    return figure


def main():
    options = experiment_parser(__doc__.splitlines()[0], "one seed, 1,000 episodes").parse_args()
    seeds, episodes, starts = (1, 1000, 200) if options.quick else (5, 3000, 1000)
    result, records = {"episodes": episodes, "starts": starts}, {}
    for parameters in (2, 6):
        runs = [study(parameters, options.seed + n, episodes, starts) for n in range(seeds)]
        records[parameters], result[f"{parameters}_parameters"] = zip(*runs, strict=True)
        for _, row in runs:
            print(parameters, "parameters:", row, flush=True)
    save(options.out, result)
    learning_curves(records).savefig(options.out / "rl_learning.png", dpi=90)


if __name__ == "__main__":
    main()
