"""A pendulum follows a sine within a limit. Its motor is two steps late, and only a noisy angle is seen."""

from collections import deque

import gymnasium as gym
import numpy as np

import dynuq
from dynuq.agents import Planner, Tracking

STEP, LIMIT, NOISE = 0.05, 0.5, 0.003  # in seconds and radians


class LatePendulum(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float64)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.angle, self.speed, self.waiting = 0.0, 0.0, deque([0.0, 0.0])
        return self.reading(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.waiting.append(action[0])
        self.speed += STEP * (10 * self.waiting.popleft() - 10 * np.sin(self.angle) - 0.8 * self.speed)
        self.angle += STEP * self.speed
        return self.reading(), 0.0, False, False, {}

    def reading(self) -> np.ndarray:
        return self.angle + self.np_random.normal(0, NOISE, 1)


def sine(steps: np.ndarray) -> np.ndarray:
    return 0.6 * np.sin(2 * np.pi * STEP * steps / 4)


def main(transitions: int = 6000, steps: int = 400, seed: int = 0) -> tuple[float, float]:
    """The true angle's RMSE from the sine clipped at the limit, and the share of steps beyond the limit."""
    data = dynuq.collect(gym.wrappers.TimeLimit(LatePendulum(), 200), transitions, seed=seed)
    model = dynuq.fit(
        data, history=8, unroll=15, linear=True, activation="silu", width=48, layers=2, seed=seed
    )
    planner = Planner(model, objective=Tracking({0: sine}), limits={0: (-LIMIT, LIMIT)}, seed=seed)

    rig, angles = LatePendulum(), []
    reading, _ = rig.reset(seed=10_000 + seed)
    for step in range(steps):
        action, _ = planner.predict(reading, episode_start=step == 0)
        reading, *_ = rig.step(action)
        angles.append(rig.angle)
    errors = angles - sine(np.arange(1, steps + 1)).clip(-LIMIT, LIMIT)
    return float(np.sqrt(np.mean(errors**2))), float(np.mean(np.abs(angles) > LIMIT))


if __name__ == "__main__":
    print("RMSE {:.3f}, beyond the limit in {:.1%} of the steps".format(*main()))
