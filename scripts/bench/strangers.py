"""Goal environments that dynuq has no Task for: Fetch with shuffled columns under new ids, and panda-gym.

Name one as `strangers:ShuffledPush-v0`. The Panda ids need `pip install --no-deps panda-gym pybullet`.
"""

from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from dynuq.envs.making import make_env

with suppress(ImportError):
    import panda_gym  # noqa: F401


class Shuffled(gym.Env):
    """Another environment, with its observation's, its goal's and its action's columns in a random order."""

    def __init__(self, name: str, order: int = 0) -> None:
        self._env = make_env(name).unwrapped
        self.observation_space, self.action_space = self._env.observation_space, self._env.action_space
        rng, sizes = np.random.default_rng(order), gym.spaces.flatdim
        self._actions = rng.permutation(sizes(self.action_space))
        goal = rng.permutation(sizes(self.observation_space["desired_goal"]))
        state = rng.permutation(sizes(self.observation_space["observation"]))
        self._orders = {"observation": state, "achieved_goal": goal, "desired_goal": goal}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        observation, info = self._env.reset(seed=seed)
        return self._shuffled(observation), info

    def step(self, action: np.ndarray) -> Any:
        observation, *rest = self._env.step(action[self._actions])
        return self._shuffled(observation), *rest

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> Any:
        return self._env.compute_reward(achieved, desired, info)

    def _shuffled(self, observation: dict) -> dict:
        return {key: observation[key][order] for key, order in self._orders.items()}


for _name in ("Reach", "Push", "PickAndPlace"):
    gym.register(f"Shuffled{_name}-v0", Shuffled, max_episode_steps=50, kwargs={"name": f"Fetch{_name}"})
