"""A model behind Gymnasium's two interfaces."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from dynuq.agents.model_env.batch import ModelEnvBatch
from dynuq.errors import InputError, unknown
from dynuq.models.base import Model
from dynuq.transitions import Transitions

Info = dict[str, Any]


class ModelEnv(gym.Env):
    """A Gymnasium environment whose dynamics are a model's. docs/agents.md lists the options.

    `reset(options={"state": s, "goal": g})` places it.
    """

    def __init__(self, model: Model, starts: Transitions, **options: Any) -> None:
        self._episodes = ModelEnvBatch(model, starts, 1, **options)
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
    """Many `ModelEnv`s in one batch.

    Args:
        autoreset_mode: One of Gymnasium's three. By default the step after an episode's last resets it.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        model: Model,
        starts: Transitions,
        num_envs: int,
        *,
        autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
        **options: Any,
    ) -> None:
        names = [mode.value for mode in AutoresetMode]
        if autoreset_mode not in (*AutoresetMode, *names):
            raise unknown("autoreset mode", autoreset_mode, names)
        self.metadata = {"autoreset_mode": AutoresetMode(autoreset_mode)}
        self._episodes = ModelEnvBatch(model, starts, num_envs, **options)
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
        mask = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs, dtype=bool)))
        if mask.dtype != bool or mask.shape != (self.num_envs,):
            raise InputError(f"reset_mask must be an array of {self.num_envs} booleans.")
        self._episodes.restart(np.flatnonzero(mask), self.np_random, options)
        self._ended[mask] = False
        return self._episodes.observe(), {}

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
        mode = self.metadata["autoreset_mode"]
        if mode is AutoresetMode.DISABLED and self._ended.any():
            raise InputError('an episode has ended. Call reset(options={"reset_mask": ended}) before step().')
        reward, terminated, truncated, measured = self._episodes.step(actions)
        if len(resetting := self._ended.nonzero()[0]):
            self._episodes.restart(resetting, self.np_random)
            self._episodes.blown_up -= int(measured["blown_up"][resetting].sum())
            for values in (reward, terminated, truncated, *measured.values()):
                values[resetting] = 0
        info: Info = measured | {f"_{name}": ~self._ended for name in measured}
        self._ended = terminated | truncated
        if mode is AutoresetMode.SAME_STEP and self._ended.any():
            info |= self._restart_at_once(measured)
        return self._episodes.observe(), reward, terminated, truncated, info

    def _restart_at_once(self, measured: Info) -> Info:
        """Returns what Gymnasium reports of the episodes that ended."""
        ended, self._ended = self._ended, np.zeros_like(self._ended)
        final_obs = np.full(self.num_envs, None)
        for row in np.flatnonzero(ended).tolist():
            final_obs[row] = self._episodes.observe(row)
        self._episodes.restart(np.flatnonzero(ended), self.np_random)
        final_info = measured | {f"_{name}": ended for name in measured}
        return {"final_obs": final_obs, "_final_obs": ended, "final_info": final_info, "_final_info": ended}
