"""A model behind Gymnasium's two interfaces."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from dynuq.agents.episodes import Episodes
from dynuq.model import DynamicsModel
from dynuq.transitions import Transitions

Info = dict[str, Any]


class ModelEnv(gym.Env):
    """A Gymnasium environment whose dynamics are a model's. docs/agents.md lists the options.

    `reset(options={"state": s, "goal": g})` places it.
    """

    def __init__(self, model: DynamicsModel, starts: Transitions, **options: Any) -> None:
        self._episodes = Episodes(model, starts, 1, **options)
        self.observation_space = self._episodes.observation_space
        self.action_space = self._episodes.action_space
        if self._episodes.task.goal_space:  # SB3 takes whatever has this attribute for a goal environment
            self.compute_reward = self._episodes.compute_reward

    @property
    def blown_up(self) -> int:
        """Steps so far whose prediction was absurd, and which ended their episode."""
        return self._episodes.blown_up

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        super().reset(seed=seed)
        self._episodes.seed_noise(self.np_random)
        self._episodes.restart(np.arange(1), self.np_random, options)
        return self._episodes.observe(0), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        reward, terminated, truncated, info = self._episodes.step(action)
        own = {name: values.item() for name, values in info.items()}
        return self._episodes.observe(0), reward.item(), terminated.item(), truncated.item(), own


class ModelVectorEnv(VectorEnv):
    """Many `ModelEnv`s in one batch. As in Gymnasium, the step after an episode's last resets it."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, model: DynamicsModel, starts: Transitions, num_envs: int, **options: Any) -> None:
        self._episodes = Episodes(model, starts, num_envs, **options)
        self._ended = np.zeros(num_envs, dtype=bool)
        self.num_envs = num_envs
        self.single_observation_space = self._episodes.observation_space
        self.single_action_space = self._episodes.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.compute_reward = self._episodes.compute_reward

    @property
    def blown_up(self) -> int:
        return self._episodes.blown_up

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        super().reset(seed=seed)
        self._episodes.seed_noise(self.np_random)
        self._episodes.restart(np.arange(self.num_envs), self.np_random, options)
        self._ended[:] = False
        return self._episodes.observe(), {}

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
        reward, terminated, truncated, info = self._episodes.step(actions)
        if len(resetting := np.flatnonzero(self._ended)):
            self._episodes.restart(resetting, self.np_random)
            self._episodes.blown_up -= int(info["blown_up"][resetting].sum())
            for values in (reward, terminated, truncated, *info.values()):
                values[resetting] = 0
        info |= {f"_{name}": ~self._ended for name in info}
        self._ended = terminated | truncated
        return self._episodes.observe(), reward, terminated, truncated, info
