"""MOPO (Yu et al., 2020): a policy from a dataset alone, by SAC on rollouts that pay for uncertainty."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import gymnasium as gym
import numpy as np
from stable_baselines3 import SAC
from stable_baselines3.common.type_aliases import MaybeCallback

from dynuq._support.validation import checked_keywords
from dynuq.agents.imagination.imaginer import Imaginer
from dynuq.agents.imagination.settings import RolloutSettings, shows_rollout_settings
from dynuq.agents.mbpo_presets import for_sac
from dynuq.agents.online.base import ModelBasedAgent
from dynuq.agents.online.keywords import SACKeywords
from dynuq.agents.online.learner import ModelLearner
from dynuq.agents.sac.agent import TunedSAC
from dynuq.agents.sac.policies import NormalizedPolicy
from dynuq.envs.spaces import observation_space_of, to_gym
from dynuq.errors import InputError
from dynuq.models.components.features import NO_TASK
from dynuq.models.components.matching import check_data
from dynuq.models.dynamics import DynamicsModel
from dynuq.task import Space, Task
from dynuq.tasks.of_simulation import simulated_task
from dynuq.tasks.resolve import overridden, whole
from dynuq.training.fit import fit
from dynuq.transitions import Transitions

# Nothing new has to be kept up with, and at MBPO's learning rate the return swings by a third.
_OWN_DEFAULTS = {"learning_rate": 3e-4, "rollout_every": 250, "real_ratio": 0.05, "buffer_size": 1}
_OF_ACTING = {"learning_starts", "train_freq", "gradient_steps", "buffer_size", "colour", "action_noise"}
_UPDATES_AT_ONCE = 25


@shows_rollout_settings
class MOPO(ModelBasedAgent, TunedSAC):
    """An SB3 algorithm that never acts while it learns. Its time steps are gradient updates.

    Args:
        data: The transitions, with their rewards.
        model: A model of them. Without one, `learn` first fits one, with the keywords `model_settings`.
        settings: SAC's arguments, the fields of `RolloutSettings` and `policy_delay`. `rollout_every` counts
            updates, and is 250. `real_ratio` is 0.05, and `penalty` the standard deviation of the rewards.
    """

    def __init__(
        self,
        data: Transitions | None = None,
        *,
        model: DynamicsModel | None = None,
        task: str | Task | None = None,
        model_settings: Mapping[str, Any] | None = None,
        policy: Any = NormalizedPolicy,
        **settings: Any,
    ) -> None:
        if not isinstance(model, DynamicsModel | None):
            raise InputError("MOPO stores its model, so that must be one that dynuq trained.")
        self.learner = ModelLearner(data, model=model, model_settings=model_settings)
        self.imaginer = Imaginer(RolloutSettings())
        if not settings.get("_init_setup_model", True):  # `load` fills in the rest
            super().__init__(policy, **settings)
            return
        given = checked_keywords(settings, "agent setting", RolloutSettings, SACKeywords, TunedSAC, SAC)
        if idle := given.keys() & _OF_ACTING:
            raise InputError(f"MOPO never acts, so {min(idle)} would do nothing. Leave it out.")
        if model and (idle := self.model_settings.keys() - {"network", "prior"}):
            raise InputError(f"the model is already trained, so {min(idle)} would do nothing. Leave one out.")

        data = self.learner.data
        if data is None or data.rewards is None:
            raise InputError(
                "offline learning needs the rewards, and the data has none.\nConvert it with them."
            )
        task = _task_of(data, model, task)
        self.learner.set_task(task, task.name)

        usual = for_sac(task) | _OWN_DEFAULTS | {"penalty": float(data.rewards.std())}
        chosen: dict[str, Any] = usual | given
        self.imaginer.settings = RolloutSettings.taken_from(chosen)
        chosen["env"] = _NoEnvironment(task)
        super().__init__(policy, **chosen)
        self._check_delay(given)
        self.learner.check_device(self.device)

    def fit_model(self, progress: bool = False) -> DynamicsModel:
        """The model, which is fitted now if there is none yet."""
        if self.dynamics is None:
            assert self.learner.data
            usual: dict[str, Any] = {"calibrate": False, "device": str(self.device), "seed": self.seed or 0}
            self.dynamics = fit(
                self.learner.data, task=self.task, progress=progress, **usual | dict(self.model_settings)
            )
        return self.dynamics

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1000,
        tb_log_name: str = "MOPO",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Take `total_timesteps` updates. `log_interval` counts updates too."""
        if self.env is None:  # SB3's callbacks ask for one
            self.set_env(_NoEnvironment(self.task))
        total, watcher = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        self.fit_model(progress_bar)
        watcher.on_training_start(locals(), globals())
        going_on = True
        while going_on and (start := self.num_timesteps) < total:
            watcher.on_rollout_start()
            while going_on and self.num_timesteps < min(start + _UPDATES_AT_ONCE, total):
                self.num_timesteps += 1
                going_on = watcher.on_step()
            watcher.on_rollout_end()
            self._update_current_progress_remaining(self.num_timesteps, total)
            self.train(self.num_timesteps - start, self.batch_size)
            if log_interval and self.num_timesteps // log_interval > start // log_interval:
                self.dump_logs()
        watcher.on_training_end()
        return self

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        self.train_on(self.imaginer.pool_for(self, self.learner, self._n_updates), gradient_steps, batch_size)


class _NoEnvironment(gym.Env):
    """Gives SB3 the spaces."""

    def __init__(self, task: Task) -> None:
        self.observation_space, self.action_space = observation_space_of(task), to_gym(task.action_space)

    def reset(self, **keywords: Any) -> tuple[Any, dict[str, Any]]:
        return self.observation_space.sample(), {}

    def step(self, action: Any) -> Any:
        raise InputError("MOPO has no environment. To evaluate it, give SB3 a real one.")


def _task_of(data: Transitions, model: DynamicsModel | None, given: str | Task | None) -> Task:
    if not data.actions.shape[1]:
        raise InputError("MOPO learns to choose actions, and the data has none.\nConvert it with them.")
    if model is None:
        task = overridden(whole(data.task or NO_TASK), given).with_spaces_of(data.spaces())
    else:
        model.features.check_simulates()
        check_data(model.features, data)
        task = simulated_task(overridden(model.features.task, given), data, model.learned)
    space = task.action_space
    assert space
    if space.discrete:
        raise InputError("MOPO needs continuous actions, and the data's are discrete. Use a Planner.")
    # Where the Task leaves an action without bounds, it stays within those seen.
    bounded = np.subtract(space.high, space.low) < np.finfo(np.float32).max
    low, high = np.where(
        bounded, [space.low, space.high], [data.actions.min(0), data.actions.max(0)]
    ).tolist()
    return replace(task, action_space=Space(tuple(low), tuple(high), space.dtype))
