"""A model behind Stable-Baselines3's `VecEnv` interface."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvObs, VecEnvStepReturn

from dynuq.agents.model_env.batch import ModelEnvBatch
from dynuq.models.base import Model
from dynuq.transitions import Transitions


class SB3ModelEnv(VecEnv):
    """Many `ModelEnv`s in one batch, reset within the step that ends them.

    SB3 logs returns only if it is wrapped in `VecMonitor`.
    """

    render_mode = None

    def __init__(self, model: Model, starts: Transitions, num_envs: int, **options: Any) -> None:
        self._episodes = ModelEnvBatch(model, starts, num_envs, **options)
        self._rng = np.random.default_rng()
        self.compute_reward = self._episodes.compute_reward
        super().__init__(num_envs, self._episodes.observation_space, self._episodes.action_space)

    @property
    def blown_up(self) -> int:
        return self._episodes.blown_up

    def reset(self) -> VecEnvObs:
        if self._seeds[0] is not None:
            self._rng = np.random.default_rng(self._seeds[0])
        self._episodes.seed_noise(self._rng)
        self._episodes.restart(np.arange(self.num_envs), self._rng)
        for row, options in enumerate(self._options):
            if options:
                self._episodes.restart(np.array([row]), self._rng, options)
        self._reset_seeds()
        self._reset_options()
        return self._episodes.observe()

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        reward, terminated, truncated, info = self._episodes.step(self._actions)
        info["TimeLimit.truncated"] = truncated & ~terminated
        rows = zip(*(values.tolist() for values in info.values()), strict=True)
        infos = [dict(zip(info, row, strict=True)) for row in rows]
        done = terminated | truncated
        if len(ended := np.flatnonzero(done)):
            for row in ended.tolist():
                infos[row]["terminal_observation"] = self._episodes.observe(row)
            self._episodes.restart(ended, self._rng)
        return self._episodes.observe(), reward.astype(np.float32), done, infos

    def close(self) -> None:
        """There is nothing to release."""

    # All rows are one object, which answers for each of them.

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        setattr(self, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        return [method(*args, **kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
