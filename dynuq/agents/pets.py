"""PETS (Chua et al., 2018): plan through an ensemble, and refit it to what then happens."""

import inspect
import zlib
from collections.abc import Mapping
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import MaybeCallback, RolloutReturn

from dynuq._support.validation import Natural, NonNegative, checked, checked_keywords
from dynuq.agents.online.base import ModelBasedAgent, update_model
from dynuq.agents.online.exploration import Exploration, Explorer
from dynuq.agents.online.keywords import SB3Keywords
from dynuq.agents.online.learner import ModelLearner, Period
from dynuq.agents.online.real_envs import as_env
from dynuq.agents.planning.helpers import Helpers
from dynuq.agents.planning.planner import Planner
from dynuq.agents.planning.settings import merged_settings, planning_settings
from dynuq.agents.planning.tracking import Limits
from dynuq.envs.guard import check_actable
from dynuq.errors import InputError, unknown
from dynuq.models.components.features import Features
from dynuq.models.dynamics import DynamicsModel
from dynuq.task import Task
from dynuq.tasks.observations import unpack
from dynuq.tasks.shaping import with_shaped_cost
from dynuq.transitions import Transitions

_DEFAULTS: dict[str, Any] = {
    "learning_starts": 200,
    "refit_every": 200,
    "planner_settings": {},
    "exploration": {},
}


def defaults_for(task: Task) -> dict[str, Any]:
    """PETS's settings where the caller gives none."""
    if strange := task.learning.keys() - _DEFAULTS.keys():
        raise unknown("learning setting", min(strange), _DEFAULTS)
    return {**_DEFAULTS, **with_shaped_cost(task).learning}


class PETS(ModelBasedAgent):
    """An SB3 algorithm with a `learner` of the dynamics, whose policy is a `Planner`.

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
        learning_starts: Natural | None = None,
        refit_every: Period | None = None,
        model_settings: Mapping[str, Any] | None = None,
        planner_settings: Mapping[str, Any] | None = None,
        exploration: Exploration | Mapping[str, Any] | None = None,
        _init_setup_model: bool = True,
        **sb3: Any,
    ) -> None:
        sb3.pop("policy", None)  # SB3's `load` passes one
        self.learner = ModelLearner(data, model_settings=model_settings)
        self._planners: dict[str, Planner] = {}
        self.helpers = Helpers()
        super().__init__(
            BasePolicy,
            as_env(env),
            learning_rate=0.0,
            gradient_steps=0,
            support_multi_env=True,
            supported_action_spaces=(spaces.Box, spaces.Discrete),
            **checked_keywords(sb3, "setting of PETS", SB3Keywords),
        )
        self.exploration = Exploration()
        if not _init_setup_model:  # `load` fills in the rest
            return
        self._wrap_env(self.env).introduce_to(self.learner, task)
        self.learner.check_device(self.device)

        usual = defaults_for(self.task)
        learning_starts = usual["learning_starts"] if learning_starts is None else learning_starts
        refit_every = usual["refit_every"] if refit_every is None else refit_every
        self.learning_starts = checked("learning_starts", learning_starts, Natural)
        self.refit_every = checked("refit_every", refit_every, Period)
        self.planner_settings = merged_settings(
            usual["planner_settings"], checked("planner_settings", planner_settings or {}, dict)
        )
        self.exploration = Exploration.of(usual["exploration"], exploration or {})
        self._check_planning()
        self._setup_model()

    def _check_planning(self) -> None:
        """A mistake shows now, and not after the random steps and the first fit."""
        settings, task = self.planner_settings, self.task
        assert task.observation_space and task.action_space
        self.exploration.check_suits(task.action_space)
        if taken := settings.keys() & {"model", "task"}:
            raise InputError(f"PETS gives its planner the {min(taken)}. Leave it out of planner_settings.")
        if settings.get("deadline") is not None:
            raise InputError(
                "PETS takes no deadline, since its results would then depend on the clock.\n"
                "After learning, act with Planner(agent.dynamics, task=agent.task, deadline=...)."
            )
        known = inspect.signature(Planner).parameters
        if strange := settings.keys() - known:
            raise unknown("planner setting", min(strange), known)
        planning_settings(task, settings)
        checked("margin", settings.get("margin", 0), NonNegative)
        if settings.get("limits"):
            features = Features(task, task.observation_space.size, task.action_space.size, (), task.name)
            Limits(features, settings["limits"])

    def _setup_model(self) -> None:
        self.set_random_seed(self.seed)
        self._convert_train_freq()
        self.policy = _NoNetwork(self.observation_space, self.action_space)

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "PETS",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        with self.helpers:
            return super().learn(
                total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar
            )

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        set_up = super()._setup_learn(*args, **kwargs)
        assert self.task.action_space
        seed = (self.seed or 0, self.real_steps)
        self._explorer = Explorer(self.exploration, self.task.action_space, self.n_envs, seed)
        self._refit_at_a_pause()
        return set_up

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> RolloutReturn:
        """One step. SB3's `train` is no place for refits, since it would not count the rows of `data`."""
        rollout = super().collect_rollouts(*args, **kwargs)
        if rollout.continue_training:
            self._refit_at_a_pause()
        return rollout

    def _sample_action(self, *of_sb3: Any, **named: Any) -> tuple[np.ndarray, np.ndarray]:
        if self.dynamics is None:
            actions = np.array([self.action_space.sample() for _ in range(self.n_envs)])
            return actions, actions
        planner, starting = self._planner("learn"), np.asarray(self._last_episode_starts, dtype=bool)
        actions = self._explorer(planner.predict(self._last_obs, None, starting)[0], starting)
        planner.acted(actions)
        return actions, actions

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
        return self.planner.predict(observation, state, episode_start, deterministic)

    @property
    def planner(self) -> Planner:
        """The one that `predict` uses."""
        if self.dynamics is None:
            raise InputError("the agent has no model yet, and so no planner. Call learn first.")
        return self._planner("predict")

    def policy_state(self) -> Any:
        """What decides its actions, as plain data for `set_policy_state`: the model."""
        return self.dynamics and self.dynamics.to_bytes()

    def set_policy_state(self, state: Any) -> None:
        self.dynamics = self._model_from(state)
        self._planners.clear()

    def _refit_at_a_pause(self) -> None:
        """Between episodes, so that a plan under way keeps its model, or when episodes run long."""
        model, starting = self.dynamics, np.asarray(self._last_episode_starts)
        overdue = self.real_steps > 2 * (self.learner.fitted_rows + self.refit_every)
        last_chance = model is None and self.num_timesteps >= self._total_timesteps
        if self.real_steps >= self.learning_starts and (starting.any() or overdue or last_chance):
            update_model(self.learner, self)
        if self.dynamics is model:
            return
        # New planners get the settings as they now are. An episode under way keeps its plans and its past.
        acting = self._planners.get("learn")
        self._planners.clear()
        if acting and not starting.all():
            acting.set_model(self._model_as_fitted())
            self._planners["learn"] = acting

    def _planner(self, use: str) -> Planner:
        """One for each use, so that an evaluation callback does not disturb the plans of `learn`."""
        if use not in self._planners:
            settings: dict[str, Any] = {"seed": self.seed or 0, **self.planner_settings}
            if use == "learn":
                settings = self.exploration.planner_settings(settings)
            self._planners[use] = Planner(self._model_as_fitted(), task=self.task, **settings)
            self._planners[use].helpers = self.helpers
        return self._planners[use]

    def _model_as_fitted(self) -> DynamicsModel:
        """`recalibrate` must not change the policy, whose penalties weigh the model's uncertainty."""
        model = self.dynamics
        assert model
        if model.ensemble.recalibration is None or self.learner.config.calibrate:
            return model
        raw = copy(model)
        raw.ensemble, raw.persistence = replace(model.ensemble, recalibration=None), None
        return raw

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_planners", "helpers", "_explorer"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return [], []


class _NoNetwork(BasePolicy):
    """SB3's loop wants a policy network, to switch its training mode off."""

    def _predict(self, observation: Any, deterministic: bool = False) -> Any:
        raise InputError("PETS has no policy network. Use the agent's own predict.")
