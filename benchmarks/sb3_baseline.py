"""stable-baselines3's DQN on the paper's environment, which is written here in NumPy."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import gymnasium
import numpy as np
import stable_baselines3

from diffadvocate import DQNSettings, Hypothesis

Predict = Callable[[np.ndarray], np.ndarray]


class Walk(gymnasium.Env):
    """With the same observations, actions and rewards as ours."""

    def __init__(self, predict: Predict, hypothesis: Hypothesis) -> None:
        self.predict, self.hypothesis = predict, hypothesis
        size = hypothesis.low.size
        shape = (size + hypothesis.measured.size + 1,)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, shape)
        self.action_space = gymnasium.spaces.Discrete(2 * size)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point = self.np_random.uniform(self.hypothesis.low, self.hypothesis.high)
        self.length = 0
        return self._observe(), {}

    def step(self, action):
        down, index = divmod(int(action), len(self.point))
        size = min(max(0.01 * (self.misfit / 0.1) ** 0.5, 0.01), 0.1)
        moved = self.point[index] + (-size if down else size)
        self.point[index] = min(max(moved, self.hypothesis.low[index]), self.hypothesis.high[index])
        self.length += 1
        observation = self._observe()
        solved = self.misfit < 0.1
        reward = 10.0 if solved else 0.01 * (10 * max(3 - self.misfit, 0) - self.misfit)
        return observation, reward, solved, self.length >= 200, {}

    def _observe(self) -> np.ndarray:
        low, high = self.hypothesis.low, self.hypothesis.high
        pulls = self.hypothesis.whitener @ (self.predict(self.point) - self.hypothesis.measured)
        self.misfit = float(pulls @ pulls) / len(pulls)
        scale = self.misfit + 0.1
        parts = (
            (2 * self.point - low - high) / (high - low),
            pulls / scale**0.5,
            [np.log(scale) / 3],
        )
        return np.concatenate(parts, dtype=np.float32)


def moment_terms(columns: dict[str, np.ndarray]) -> np.ndarray:
    """Each event's u, u·f_1s and u·f_5, which no step changes."""
    cos_k, cos_l, phi, weight = (
        np.asarray(columns[name], float) for name in ("cos_theta_k", "cos_theta_l", "phi", "u")
    )
    f_5 = 2 * cos_k * np.sqrt((1 - cos_k**2) * (1 - cos_l**2)) * np.cos(phi)
    return weight * np.stack([np.ones_like(phi), 1 - cos_k**2, f_5])


def p5_prime(sums: np.ndarray) -> np.ndarray:
    f_l, s_5 = 2 - 2.5 * sums[1] / sums[0], 2.5 * sums[2] / sums[0]
    return s_5 / np.sqrt(f_l * (1 - f_l))


def plain_sums(terms: np.ndarray, scaled_pt: np.ndarray) -> Predict:
    """Eq. 25 to 28 as whole-array expressions and one matrix product, in float64."""

    def sums(k: np.ndarray) -> np.ndarray:
        same = np.maximum(0.1, 1 - k[0] + 2 * k[0] * scaled_pt[0])
        opposite = np.maximum(0.1, 1 - k[1] + 2 * k[1] * scaled_pt[1])
        return terms @ (same * opposite)

    return sums


def tuned_sums(terms: np.ndarray, scaled_pt: np.ndarray, block: int = 32_768) -> Predict:
    """The same in float32, in place, and in blocks that stay in the cache."""
    cut = partial(np.array_split, indices_or_sections=-(-terms.shape[1] // block), axis=1)
    blocks = [
        (part.astype(np.float32), (2 * pt - 1).astype(np.float32))
        for part, pt in zip(cut(terms), cut(scaled_pt), strict=True)
    ]

    def sums(k: np.ndarray) -> np.ndarray:
        total, slopes = np.zeros(len(terms)), k.astype(np.float32)[:, None]
        for part, centred in blocks:
            weights = slopes * centred
            weights += 1
            np.clip(weights, 0.1, np.inf, out=weights)
            total += part @ np.multiply(*weights, out=weights[0])
        return total

    return sums


def steps_per_second(
    environment: Walk, settings: DQNSettings, seconds: float, clock: Callable[[], float]
) -> float:
    """The median over rounds, on our schedule of steps and updates, and at the final ε."""
    model = stable_baselines3.DQN(
        "MlpPolicy",
        environment,
        buffer_size=settings.replay_capacity,
        learning_starts=0,
        batch_size=settings.batch,
        train_freq=settings.steps_per_round,
        gradient_steps=settings.updates_per_round,
        target_update_interval=settings.steps_per_round,
        exploration_initial_eps=settings.final_epsilon,
        exploration_final_eps=settings.final_epsilon,
        policy_kwargs={"net_arch": list(settings.hidden), "optimizer_kwargs": {"fused": True}},
        device="cpu",
        seed=0,
    )
    model.learn(settings.steps_per_round)
    ticks, deadline = [clock()], time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        model.learn(settings.steps_per_round, reset_num_timesteps=False)
        ticks.append(clock())
    return settings.steps_per_round / statistics.median(np.diff(ticks))
