"""The RL advocate: its environment against the paper, its learning against planted truths."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial

from diffadvocate import DQNSettings, Hypothesis, InputError, train_agent
from diffadvocate.advocate.rl import dqn, values
from diffadvocate.advocate.rl.environment import reward, step_size
from diffadvocate.advocate.rl.replay import Replay, Transitions

TRUTH = np.array([1.2, -0.7])
COUPLING = np.array([[1.0, 0.5], [-0.3, 0.8]])


def bent(linear, bend, edge, k):
    """Undefined where k[0] < edge. One function for every problem, so that they compile once."""
    return jnp.where(k[0] < edge, jnp.nan, linear @ k + bend * jnp.sin(k[::-1]))


def planted(truth=TRUTH, linear=COUPLING, error=0.15, edge=-9.0):
    predict = Partial(bent, linear, np.full(len(truth), 0.3), np.float32(edge))
    measured = linear @ truth + 0.3 * np.sin(truth[::-1])
    return Hypothesis(predict, measured, error=error, bounds=[(-3, 3)] * len(truth))


def assert_same(one, other):
    for part in ("best", "episodes", "steps", "network"):
        jax.tree.map(np.testing.assert_array_equal, getattr(one, part), getattr(other, part))


def test_reward_step_size_and_epsilon_are_the_papers():
    misfits = np.array([0.0, 0.099, 0.1, 1.0, 3.0, 50.0])
    assert reward(misfits) == pytest.approx([10, 10, 0.289, 0.19, -0.03, -0.5], rel=1e-5)
    sizes = step_size(np.array([0, 0.1, 0.4, 10, 1e4]))
    assert sizes == pytest.approx([0.01, 0.01, 0.02, 0.1, 0.1], rel=1e-5)
    epsilons = DQNSettings().epsilon(np.array([0, 1e4, 1e6]))
    assert epsilons == pytest.approx([1, 0.1 + 0.9 / np.e, 0.1], rel=1e-5)


@pytest.mark.parametrize("discount", [0.0, 0.9, 0.99, 0.999])
def test_finishing_is_worth_more_than_loitering(discount):
    for_ever = float(reward(0.1)) / (1 - discount)
    one_step_later = float(reward(0.1)) + discount * values.highest_value(discount)
    assert values.highest_value(discount) > max(for_ever, one_step_later)


def test_an_episode_step_by_step():
    hypothesis = Hypothesis(
        lambda k: k + 0 * jnp.sqrt(k[0]), [2, 0], error=0.1, bounds=[(-3, 3), (-0.3, 0.3)]
    )
    environment = DQNSettings(episode_length=4).environment(hypothesis)
    step, walk = jax.jit(environment.step), environment.init()
    walk, ended = step(walk, 0, np.array([-1, 0.0]))
    assert not walk.under_way
    assert not ended
    start = np.array([0.05, 0.295])
    # The start; refused, as NaN; up; against the bound; down, by a tenth of the first's step.
    path = [start, start, [0.15, 0.295], [0.15, 0.3], [0.15, 0.29]]
    for count, (action, point) in enumerate(zip([0, 2, 0, 1, 3], path, strict=True)):
        walk, ended = step(walk, action, start)
        assert walk.fit.parameters == pytest.approx(point, abs=1e-6)
        assert float(walk.fit.parameters[1]) <= 0.3
        assert (walk.length, ended, walk.success) == (count, count == 4, False)
    misfits = np.mean((np.array(path[1:]) - [2, 0]) ** 2, axis=1) / 0.01
    assert walk.total_reward == pytest.approx(-0.01 * misfits.sum(), rel=1e-5)

    walk, _ = step(walk, 0, np.array([1.95, 0]))
    walk, ended = step(walk, 0, start)
    assert (walk.length, ended, walk.success, walk.total_reward) == (1, True, True, 10)


def test_replay_keeps_the_newest_that_it_was_told_to():
    @jax.jit
    def rewards_held(keep):
        replay = Replay.empty(5, 1)
        for number, kept in zip(jnp.arange(1.0, 13).reshape(3, 4), keep, strict=True):
            column = number[:, None]
            replay = replay.add(Transitions(column, -column, number, number, number > 9), kept)
        return replay.draw(jnp.linspace(0, 0.999, 50))

    for keep in np.random.default_rng(0).random((20, 3, 4)) < 0.5:
        drawn = jax.device_get(rewards_held(keep))
        assert set(drawn.reward) == set(np.arange(1, 13)[keep.ravel()][-5:])
        np.testing.assert_array_equal(drawn.next_observation[:, 0], -drawn.action)
        np.testing.assert_array_equal(drawn.success, drawn.observation[:, 0] > 9)


def test_updates_are_double_dueling_q_learning_by_flax_and_optax():
    rng = np.random.default_rng(1)
    online, target = (
        [values.Layer(rng.normal(size=s) / 2, rng.normal(size=s[0]) + 1) for s in [(8, 3), (5, 8)]]
        for _ in range(2)
    )
    before, after = rng.normal(size=(2, 32, 3))
    success = np.arange(32) < 4
    rewards = np.where(success, 10, rng.uniform(-3, 0.29, 32))
    batch = Transitions(before, after, rng.integers(4, size=32), rewards, success)
    highest, each = 10 + 0.99 * 30, np.arange(32)

    def q(network, x):
        for layer, activation in zip(network, [nn.relu, lambda x: x], strict=True):
            params = {"params": {"kernel": layer.kernel.T, "bias": layer.bias}}
            x = activation(nn.Dense(len(layer.bias), precision="highest").apply(params, x))
        return highest - jnp.expm1(x[:, :1] + x[:, 1:] - x[:, 1:].mean(axis=1, keepdims=True))

    @jax.jit
    def reference(network, state):
        later = jnp.minimum(q(target, after)[each, q(network, after).argmax(axis=1)], highest)
        wanted = jnp.log1p(highest - jnp.where(success, highest, rewards + 0.99 * later))

        def loss(network):
            estimate = jnp.log1p(highest - q(network, before)[each, batch.action])
            return optax.huber_loss(estimate, wanted).mean()

        updates, state = optax.adam(0.01).update(jax.grad(loss)(network), state)
        return optax.apply_updates(network, updates), state

    @jax.jit
    def ours(learner):
        targets = values.targets(learner.network, batch, values.log_shortfalls(target, after), 0.99)
        return learner.stepped(jax.grad(values.loss)(learner.network, batch, targets), 0.01)

    learner, state = dqn.Learner.of(online), optax.adam(0.01).init(online)
    for _ in range(10):
        learner, (online, state) = ours(learner), reference(online, state)
    for got, expected in zip(*map(jax.tree.leaves, (learner.network, online)), strict=True):
        np.testing.assert_allclose(got, expected, atol=2e-4)


@pytest.mark.slow
def test_it_learns_to_reach_a_planted_solution():
    hypothesis, reports = planted(), []
    agent = train_agent(hypothesis, 0, episodes=600, progress=lambda *call: reports.append(call))
    greedy, random = agent.play(1), agent.play(1, epsilon=1)
    assert greedy.success.mean() >= 0.9 > 0.1 > random.success.mean()
    assert greedy.length.mean() < random.length.mean() / 3
    assert np.abs(greedy.parameters[greedy.success] - TRUTH).max() < 0.15

    record = agent.episodes
    assert reports[-1] == ("episodes", 600, 600)
    assert agent.steps == record.length.sum() + 600
    assert np.all(record.length[~record.success] == 200)
    np.testing.assert_array_equal(record.success, record.chi2 / 2 < 0.1)
    assert agent.best.chi2 == record.chi2.min()
    assert hypothesis.chi2(agent.best.parameters) == pytest.approx(agent.best.chi2, abs=1e-4)


@pytest.mark.slow
def test_it_learns_with_six_parameters():
    rng = np.random.default_rng(2)
    truth, coupling = rng.uniform(-1, 1, 6), np.eye(6) + 0.15 * rng.normal(size=(6, 6))
    agent = train_agent(planted(truth, coupling), 0, episodes=900)
    assert agent.play(1).success.mean() >= 0.9
    assert not agent.play(1, epsilon=1).success.any()
    assert agent.best.parameters == pytest.approx(truth, abs=0.25)


@pytest.mark.slow
def test_it_finds_the_floor_of_a_narrow_valley_without_a_solution():
    linear, bend = np.array([[0.11, -0.07], [0.1, -0.07]]), np.array([0.02, 0.004])
    measured, error = np.array([0.36, 0]), np.array([0.117, 0.0015])
    predict = Partial(bent, linear, bend, np.float32(-9))
    agent = train_agent(
        Hypothesis(predict, measured, error=error, bounds=[(-3, 3)] * 2), 0, episodes=300
    )
    grid = np.stack(np.meshgrid(*[np.linspace(-3, 3, 1000)] * 2), axis=-1)
    pulls = (grid @ linear.T + bend * np.sin(grid[..., ::-1]) - measured) / error
    lowest = np.mean(pulls**2, axis=-1).min()
    assert lowest > 3
    assert agent.best.chi2_per_measurement == pytest.approx(lowest, abs=0.02)
    assert not agent.episodes.success.any()
    assert np.abs(agent.episodes.parameters).max() <= 3


@pytest.mark.slow
def test_it_finds_a_solution_far_narrower_than_its_steps():
    agent = train_agent(planted(error=1e-3), 0, episodes=1200)
    assert agent.best.chi2_per_measurement < 0.1


def test_predictions_that_are_nan_in_part_of_the_box_or_all_of_it():
    agent = train_agent(planted(edge=1.0), 0, episodes=600)
    assert agent.episodes.parameters[:, 0].min() >= 1
    assert np.isfinite(agent.episodes.total_reward).all()
    assert agent.play(1).success.mean() >= 0.9
    for budget in [{}, {"steps": 10}]:
        with pytest.raises(InputError, match="Narrow the bounds"):
            train_agent(planted(edge=9.0), **budget)


def test_a_start_that_is_a_solution_is_an_episode_without_steps():
    agent = train_agent(planted(error=100.0), episodes=5)
    assert (agent.steps, agent.episodes.length.tolist()) == (5, [0] * 5)
    assert agent.episodes.success.all()


@pytest.mark.slow
def test_a_vector_of_keys_trains_what_each_key_would():
    keys = jax.random.split(jax.random.key(3), 2)
    hypothesis, states = planted(error=3.0), np.random.default_rng(0).normal(size=(20, 5))
    agents = train_agent(hypothesis, keys, episodes=6)
    assert agents[0].steps // 200 != agents[1].steps // 200
    for key, agent in zip(keys, agents, strict=True):
        alone = train_agent(hypothesis, key, episodes=6)
        assert agent.steps == alone.steps
        assert agent.episodes.parameters == pytest.approx(alone.episodes.parameters, abs=1e-3)
        learnt = [values.log_shortfalls(each.network, states) for each in (agent, alone)]
        np.testing.assert_allclose(*learnt, atol=0.05)


@pytest.mark.slow
def test_an_agent_is_a_pytree_with_action_values():
    agent = train_agent(planted(), 0, episodes=600)
    points = TRUTH + np.array([[-1.5, 0], [1.5, 0], [0, -1.5], [0, 1.5], [0.1, 0]])
    worth = jax.jit(lambda agent: agent.logits(points))(agent)
    assert worth[:4].argmax(axis=1).tolist() == [0, 2, 1, 3]
    assert worth[4].max() > max(worth[:4].max(), 30)
    np.testing.assert_allclose(jax.vmap(agent.logits)(points), worth, rtol=1e-4)
    seen, (model,) = np.random.default_rng(0).normal(size=(9, 5)), agent.models
    shortfalls = values.log_shortfalls(agent.network, seen)
    np.testing.assert_allclose(model.logits(seen), -shortfalls.T, atol=1e-4)
    assert agent.history.success.size == 600


def test_an_interrupted_training_resumes(tmp_path):
    def interrupt(_, done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    options, reports = {"steps": 12_345, "checkpoint": tmp_path / "agent"}, []
    with pytest.raises(KeyboardInterrupt):
        train_agent(planted(), progress=interrupt, **options)
    resumed = train_agent(planted(), progress=lambda *call: reports.append(call[1]), **options)
    assert reports == [8000, 12_000, 12_345]
    assert_same(resumed, train_agent(planted(), steps=12_345))
    with pytest.raises(InputError, match="other events, settings or seed"):
        train_agent(planted(), settings=DQNSettings(discount=0.9), **options)


class Detector:
    """Plain Python with a state and random numbers of its own."""

    def __init__(self):
        self.calls, self.fault, self.rng = [], None, np.random.default_rng(0)

    def __call__(self, k):
        self.calls.append(k)
        if self.fault and len(self.calls) > 250:
            return self.fault()
        return [float(k[0]) + self.rng.normal(0, 0.002), float(k[0] + k[1])]


@pytest.mark.slow
def test_it_drives_a_plain_simulator_with_one_call_a_step():
    detector = Detector()
    hypothesis = Hypothesis(
        detector, [0.1, 0], error=0.1, bounds=[(-0.3, 0.3)] * 2, traceable=False
    )
    agent = train_agent(hypothesis, 0, steps=1234)
    calls = np.array(detector.calls)
    assert agent.steps == len(calls) == 1234
    assert np.abs(calls).max() <= 0.3
    misfits = ((calls[:, 0] - 0.1) ** 2 + calls.sum(axis=1) ** 2) / 0.1**2
    assert agent.best.chi2 == pytest.approx(misfits.min(), abs=0.1)
    played = agent.play(1, 3)
    assert len(detector.calls) - 1234 == played.length.sum() + 3

    detector.calls, detector.fault = [], lambda: {}["geometry"]
    with pytest.raises(KeyError, match="geometry") as caught:
        train_agent(hypothesis)
    assert len(detector.calls) == 251
    assert str(detector.calls[-1].tolist()) in caught.value.__notes__[0]
    with pytest.raises(KeyError, match="geometry"):
        agent.play(1, 3)
    for output, message in [([1], "gives 1 numbers"), (None, "nothing"), ([np.nan] * 2, "Narrow")]:
        detector.calls, detector.fault = [], lambda output=output: output
        with pytest.raises(InputError, match=message):
            train_agent(hypothesis)
    with pytest.raises(InputError, match="train_agent"):
        jax.grad(hypothesis.chi2)(np.zeros(2))


def in_place(k):
    k[0] = 1
    return k


@pytest.mark.parametrize(
    "predict",
    [Detector(), np.sin, in_place, lambda k: k + np.random.default_rng().normal(size=2)],
    ids=["float", "numpy", "in place", "noise that tracing would freeze"],
)
def test_plain_python_must_be_declared(predict):
    with pytest.raises(InputError, match="traceable=False"):
        train_agent(Hypothesis(predict, [0, 0], error=0.1, bounds=[(-1, 1)] * 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DQNSettings(discount=1), "discount"),
        (lambda: DQNSettings(batch=0), "batch"),
        (lambda: DQNSettings(hidden=[8, 2.5]), "hidden"),
        (lambda: DQNSettings(step_unit=[1, np.nan]), "step_unit"),
        (lambda: DQNSettings(final_epsilon=2), "final_epsilon"),
        (lambda: DQNSettings(replay_capacity=10), "replay_capacity"),
        (lambda: DQNSettings(step_unit=[1, 2, 3]).environment(planted()), "step_unit"),
        (lambda: DQNSettings(step_unit=1e-6).environment(planted()), "rounding"),
        (lambda: train_agent(planted(), episodes=0), "episodes"),
        (lambda: train_agent(planted(), steps=1e5), "steps"),
        (lambda: train_agent(planted(), [0, 1]), "key"),
        (lambda: train_agent(planted(), jax.random.split(jax.random.key(0), (2, 2))), "key"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
