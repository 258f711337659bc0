"""PETS (Chua et al., 2018): plan through an ensemble, and refit it to what then happens."""

import tempfile
import zlib
from collections.abc import Mapping
from copy import copy, deepcopy
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import safe_mean

from dynuq.agents.online.base import ModelBasedAgent
from dynuq.agents.online.exploration import Exploration, Explorer
from dynuq.agents.online.learner import sound_part
from dynuq.agents.online.real_envs import as_env
from dynuq.agents.online.refits import config_of
from dynuq.agents.online.setting_checks import check_names, check_values
from dynuq.agents.planning.planner import Planner
from dynuq.agents.planning.settings import merged_settings, planning_settings
from dynuq.agents.planning.tracking import Limits
from dynuq.envs.guard import check_actable
from dynuq.errors import InputError, unknown
from dynuq.models.components.features import Features
from dynuq.models.dynamics import DynamicsModel
from dynuq.task import Task
from dynuq.tasks.observations import unpack
from dynuq.transitions import Transitions

_DEFAULTS: dict[str, Any] = {
    "learning_starts": 200,
    "refit_every": 200,
    "planner_settings": {},
    "exploration": {},
}
_OF_SB3 = ("seed", "device", "verbose", "tensorboard_log", "stats_window_size", "monitor_wrapper")


def defaults_for(task: Task) -> dict[str, Any]:
    """PETS's settings where the caller gives none."""
    if strange := task.learning.keys() - _DEFAULTS.keys():
        raise unknown("learning setting", min(strange), _DEFAULTS)
    return {**_DEFAULTS, **task.learning}


class PETS(ModelBasedAgent):
    """An SB3 algorithm whose policy is a `Planner`.

    `learning_starts`, `refit_every`, `planner_settings` and `exploration` come from the Task's `learning`,
    as far as they are left out. Without that, the first two are 200.

    Args:
        env: An environment, a `VecEnv`, or a name as `dynuq.collect` takes it.
        data: Real transitions to start from.
        learning_starts: It acts at random until it has so many transitions, those of `data` included.
        refit_every: New transitions between fits, or a tenth of all so far if that is more.
        model_settings: Keywords for `dynuq.fit`.
        planner_settings: Keywords for `Planner`.
        exploration: An `Exploration`, or keywords for one that change the Task's.
        sb3: `seed`, `device`, `verbose` and `tensorboard_log`.
    """

    def __init__(
        self,
        env: Any,
        *,
        task: str | Task | None = None,
        data: Transitions | None = None,
        learning_starts: int | None = None,
        refit_every: int | None = None,
        model_settings: Mapping[str, Any] | None = None,
        planner_settings: Mapping[str, Any] | None = None,
        exploration: Exploration | Mapping[str, Any] | None = None,
        _init_setup_model: bool = True,
        **sb3: Any,
    ) -> None:
        sb3.pop("policy", None)  # SB3's `load` passes one
        if strange := sb3.keys() - {*_OF_SB3}:
            raise unknown("setting of PETS", min(strange), [*_DEFAULTS, "model_settings", *_OF_SB3])
        check_values(sb3 | {"planner_settings": planner_settings, "model_settings": model_settings})
        supported = (spaces.Box, spaces.Discrete)
        super().__init__(
            BasePolicy,
            as_env(env),
            0.0,
            support_multi_env=True,
            supported_action_spaces=supported,
            **sb3,
        )
        self._planners: dict[str, Planner] = {}
        data = None if data is None else sound_part(data, model_settings)
        self._set_up_dynamics(
            task, data, _DEFAULTS["refit_every"], model_settings, loading=not _init_setup_model
        )
        suited = defaults_for(self.task) if _init_setup_model and self.env else _DEFAULTS
        self.learning_starts = suited["learning_starts"] if learning_starts is None else learning_starts
        self.refit_every = suited["refit_every"] if refit_every is None else refit_every
        check_values({"learning_starts": self.learning_starts, "refit_every": self.refit_every})
        self.planner_settings = merged_settings(suited["planner_settings"], planner_settings or {})
        self.exploration = Exploration.of(suited["exploration"], exploration or {})
        if _init_setup_model:
            if self.env:
                self._check_planning()
            self._setup_model()

    def _check_planning(self) -> None:
        """A mistake shows now, and not after the random steps and the first fit."""
        settings, observations, actions = (
            self.planner_settings,
            self.task.observation_space,
            self.task.action_space,
        )
        assert observations and actions
        self.exploration.check_suits(actions)
        check_names(settings, "planner", Planner)
        if taken := settings.keys() & {"model", "task"}:
            raise InputError(f"PETS gives its planner the {min(taken)}. Leave it out of planner_settings.")
        planning_settings(self.task, settings)
        check_values({"margin": settings.get("margin", 0)})
        if settings.get("limits"):
            Limits(
                Features(self.task, observations.size, actions.size, (), self.task.name), settings["limits"]
            )

    def _setup_model(self) -> None:
        self.set_random_seed(self.seed)

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "PETS",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        total_timesteps, watcher = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        assert self.env is not None and self.task.action_space
        explore = Explorer(
            self.exploration, self.task.action_space, self.n_envs, (self.seed or 0, self.real_steps)
        )
        watcher.on_training_start(locals(), globals())
        while self.num_timesteps < total_timesteps:
            self._keep_up()
            watcher.on_rollout_start()  # a rollout is one step, as in SB3's off-policy algorithms
            if self.dynamics:
                actions, _ = self._planner("learn").predict(
                    self._with_past(), None, self._last_episode_starts
                )
                actions = explore(actions, np.asarray(self._last_episode_starts, dtype=bool))
            else:
                actions = np.array([self.action_space.sample() for _ in range(self.n_envs)])
            new_obs, rewards, dones, infos = self.env.step(actions)
            self._record(infos)
            self._last_obs, self._last_episode_starts = new_obs, dones  # type: ignore[assignment]
            self.num_timesteps += self.n_envs
            self._update_info_buffer(infos, dones)
            for _ in np.flatnonzero(dones):
                self._episode_num += 1
                if log_interval and self._episode_num % log_interval == 0:
                    self.dump_logs()
            watcher.update_locals(locals())
            if not watcher.on_step():
                break
            watcher.on_rollout_end()
        else:
            self._keep_up(at_once=self.dynamics is None)
        watcher.on_training_end()
        return self

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, None]:
        """Before the first fit it acts at random, as it does in `learn`."""
        check_actable(observation)
        if self.dynamics is None:
            states = np.asarray(unpack(observation, self.task)[0])
            space = deepcopy(self.action_space)  # whose own draws `learn` depends on
            space.seed(zlib.crc32(states.tobytes(), self.seed or 0))
            actions = np.array([space.sample() for _ in np.atleast_2d(states)])
            return (actions[0] if states.ndim == 1 else actions), None
        return self._planner("predict").predict(observation, state, episode_start, deterministic)

    def policy_state(self) -> Any:
        """What decides its actions, as plain data for `set_policy_state`: the model."""
        return self.dynamics and self.dynamics.to_bytes()

    def set_policy_state(self, state: Any) -> None:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "model.safetensors")).write_bytes(state)
            self.dynamics = self._model_from(path)
        self._planners.clear()

    def dump_logs(self) -> None:
        if self.ep_info_buffer:
            self.logger.record("rollout/ep_rew_mean", safe_mean([info["r"] for info in self.ep_info_buffer]))
            self.logger.record("rollout/ep_len_mean", safe_mean([info["l"] for info in self.ep_info_buffer]))
        if self.ep_success_buffer:
            self.logger.record("rollout/success_rate", safe_mean(self.ep_success_buffer))
        self.logger.record("time/episodes", self._episode_num, exclude="tensorboard")
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(step=self.num_timesteps)

    def _with_past(self) -> Any:
        """The last observations. The planner's own memory would miss the actions of exploration."""
        assert self.dynamics and self._last_episode_starts is not None
        if not (steps := self.dynamics.features.history):
            return self._last_obs
        present, goal = unpack(self._last_obs, self.task)
        states = []
        for index, obs in enumerate(present):
            recent = self._pending[index][-steps:]
            rows = [*takewhile(lambda row: not (row["terminals"] or row["timeouts"]), recent[::-1])][::-1]
            actions = np.reshape(
                [row["actions"] for row in rows], (len(rows), self.dynamics.features.action_size)
            )
            states.append(
                self.dynamics.with_past([*(row["observations"] for row in rows), obs], actions).cpu()
            )
        whole = np.stack(states).astype(present.dtype)
        return whole if goal is None else {"observation": whole, "desired_goal": goal}

    def _keep_up(self, at_once: bool = False) -> None:
        """Refit between episodes, so that a plan under way keeps its model, or when episodes run long."""
        assert self._last_episode_starts is not None
        overdue = self.real_steps > 2 * (self._fitted_rows + self.refit_every)
        pause = at_once or overdue or self._last_episode_starts.any()
        if pause and self.real_steps >= self.learning_starts and self._refit_if_due(self):
            self._planners.clear()

    def _planner(self, use: str) -> Planner:
        """One for each use, so that an evaluation callback does not disturb the plans of `learn`."""
        assert self.dynamics
        if use not in self._planners:
            settings: dict[str, Any] = {"seed": self.seed or 0, **self.planner_settings}
            if use == "learn":
                settings = self.exploration.planner_settings(settings)
            self._planners[use] = Planner(self._as_fitted(self.dynamics), task=self.task, **settings)
        return self._planners[use]

    def _as_fitted(self, model: DynamicsModel) -> DynamicsModel:
        """`recalibrate` must not change the policy, whose penalties weigh the model's uncertainty."""
        if model.ensemble.recalibration is None or config_of(self.model_settings).calibrate:
            return model
        raw = copy(model)
        raw.ensemble, raw.persistence = replace(model.ensemble, recalibration=None), None
        return raw

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_planners"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return [], []
