"""An agent's real transitions so far, and a model that keeps up with them. It needs no SB3."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from dynuq._support.validation import Count, NonNegative, checked
from dynuq.agents.online.finds import finds_new_angles, known_task, rediscovered
from dynuq.agents.online.forwarded import Forwarded
from dynuq.agents.online.refits import ANEW, HELD_OUT, config_of, parts_of, refit_settings, with_defaults
from dynuq.errors import InputError, warn_of_data
from dynuq.models.components.features import NO_TASK, Features
from dynuq.models.components.matching import check_data
from dynuq.models.dynamics import DynamicsModel
from dynuq.task import Task
from dynuq.tasks.observations import unpack
from dynuq.tasks.resolve import overridden, whole
from dynuq.time_step import TimeStep, steps_differ
from dynuq.training.calibration.calibrate import recalibrated
from dynuq.training.engine.members.hardware import choose_device
from dynuq.training.fit import refit
from dynuq.transitions import Transitions

Period = Count | Annotated[float, Field(ge=1)]  # it may be infinite


class ModelLearner:
    """Keeps the steps that `add` gives it, and fits a model to them whenever `update` finds one due.

    Args:
        data: Transitions to start from. It leaves out their bad readings and their rows of weight 0.
        model: A model to train further. Without one, it trains new weights now and then.
        task: By default the model's or the data's.
        model_settings: Keywords for `dynuq.fit`.
        refit_every: New transitions between fits, or the share `refit_growth` of all so far if that is more.
        anew_until: Until it has so many transitions, it starts from new weights whenever they have doubled.

    Attributes:
        model: The latest model, or None before the first fit.
    """

    def __init__(
        self,
        data: Transitions | None = None,
        *,
        model: DynamicsModel | None = None,
        task: str | Task | None = None,
        model_settings: Mapping[str, Any] | None = None,
        refit_every: Period = 200,
        refit_growth: NonNegative = 0.1,
        anew_until: Period = math.inf,
    ) -> None:
        self.model = model
        self.model_settings = model_settings or {}
        self.refit_every = checked("refit_every", refit_every, Period)
        self.refit_growth = checked("refit_growth", refit_growth, NonNegative)
        self.anew_until = checked("anew_until", anew_until, Period)
        robust = model.config.get("robust", True) if model else self.config.robust
        # `data` has the episodes that are over, and `_recent` each environment's rows since then.
        self.data = None if data is None else _sound_part(data, robust)
        self._recent: dict[int, list[dict[str, Any]]] = defaultdict(list)
        self.places: np.ndarray | None = None  # of `data`'s rows; None for 0, 1, 2 and so on
        self.task = overridden(whole((model and model.task) or (data and data.task) or NO_TASK), task)
        self.time_step: TimeStep | None = None
        self.fitted_rows = 0
        self.rows_at_new_weights = math.inf if model else 0

    @property
    def model_settings(self) -> Mapping[str, Any]:
        return self._model_settings

    @model_settings.setter
    def model_settings(self, settings: Mapping[str, Any]) -> None:
        self._model_settings = checked("model_settings", settings, dict[str, Any])
        self.config = config_of(settings)
        if self.config.target != "state":
            raise InputError("an agent's model must simulate the environment. Leave its target at state.")

    def set_task(self, task: Task, origin: str) -> None:
        """Take the Task of the system that `origin` names, and refuse data that does not suit it."""
        assert task.observation_space and task.action_space
        sizes = (task.observation_space.size, task.action_space.size)
        task.check_sizes(*sizes)
        if self.data is not None:
            check_data(Features(task, *sizes, (), origin), self.data, "the dataset")
            if self.data.rewards is None or (task.goal_space and self.data.desired_goals is None):
                raise InputError(
                    "a dataset to start from needs rewards, and goals if the environment has them."
                )
        self.task = task

    def set_time_step(self, step: TimeStep | None) -> None:
        """Take the environment's time step, and refuse it if the transitions so far have another."""
        known = (self.data and self.data.time_step) or self.time_step
        if steps_differ(known, step):
            raise InputError(
                f"the environment has a time step of {step}, and the agent's data of {known}.\n"
                "Use data of the environment's step, or lengthen a log's step with convert's --every."
            )
        self.time_step = step

    def check_device(self, device: torch.device) -> None:
        """Refuse now what `update` would, once it is given this device."""
        choose_device(str(self.model_settings.get("device", device)))

    def add(
        self,
        observation: Any,
        action: Any,
        next_observation: Any,
        reward: float,
        terminated: bool = False,
        truncated: bool = False,
        env: int = 0,
    ) -> None:
        """One step of the environment with the number `env`. `next_observation` is None if it was lost.

        A step that does not start where that environment's last one ended begins a new episode.
        """
        state, goal = unpack(observation, self.task)
        reached = state if next_observation is None else unpack(next_observation, self.task)[0]
        rows = self._recent[env]
        if rows and not np.array_equal(state, rows[-1]["next_observations"]):
            self.end_episode(env)
        row = {
            "observations": np.array(state),
            "actions": np.array(action, ndmin=1),
            "next_observations": np.array(reached),
            "rewards": reward,
            "terminals": terminated,
            "timeouts": truncated,
            "next_unknown": next_observation is None,
        }
        rows.append(row if goal is None else row | {"desired_goals": np.array(goal)})

    def end_episode(self, env: int = 0) -> None:
        if rows := self._recent[env]:
            rows[-1]["timeouts"] = not rows[-1]["terminals"]

    def settle(self) -> None:
        """End all episodes, and move their rows into `data`."""
        self.data, self.places = self.transitions, self._all_places()
        self._recent = defaultdict(list)

    @property
    def transitions(self) -> Transitions | None:
        """All real transitions: the dataset it started from, and what has been added since."""
        parts = [] if self.data is None else [self.data.replace(task=self.task)]
        for rows in filter(None, self._recent.values()):
            arrays: dict[str, Any] = {name: np.array([row[name] for row in rows]) for name in rows[0]}
            if not arrays["next_unknown"].any():
                del arrays["next_unknown"]
            meta = self.time_step and self.time_step.to_json()
            parts.append(Transitions(**arrays, task=self.task, meta=meta))
        return Transitions.join(parts) if parts else None

    @property
    def real_steps(self) -> int:
        """The length of `transitions`."""
        return len(self.data or ()) + sum(map(len, self._recent.values()))

    @property
    def held_out(self) -> Transitions | None:
        """The tenth of `transitions` on which fits validate. No row changes sides as the data grows."""
        return self._parts(known_task(self.task, self.model))[1] if self.real_steps else None

    def update(self, seed: int = 0, device: torch.device | str = "auto") -> bool:
        """Refit the model if enough rows are new, and say whether it did."""
        rows = self.real_steps
        new_rows = rows - self.fitted_rows
        due = max(self.refit_every, self.refit_growth * self.fitted_rows) if self.model else HELD_OUT
        if new_rows < due:
            return False
        init = None if ANEW * self.rows_at_new_weights <= rows < self.anew_until else self.model
        task = self._task_to_fit(rows, further=init is not None)
        if init and math.isfinite(self.rows_at_new_weights) and finds_new_angles(task, init):
            init = None
        train, val = self._parts(task)
        usual = refit_settings(self.config, len(train), len(val), new_rows if init else None)
        config = with_defaults(self.config, usual | {"device": str(device), "seed": seed * 2**32 + rows})
        self.model = refit(config, train, val, task, init=init, watch=self.model_settings.get("watch"))
        self.fitted_rows = rows
        if init is None:
            self.rows_at_new_weights = rows
        return True

    def recalibrate(self) -> None:
        """Recalibrate the model on `held_out`. The next refit undoes it."""
        model, held_out = self.model, self.held_out
        if model and held_out and model.ensemble.has_variance and not self.config.calibrate:
            self.model = recalibrated(model, model.sound_rows(held_out).with_known_next())

    def _task_to_fit(self, rows: int, further: bool) -> Task:
        """`task`, with what the rows show. They are searched anew whenever they have grown by half."""
        known, data = known_task(self.task, self.model), self.transitions
        assert data
        if not self.config.discovers:
            return self.task
        if further and int(math.log(rows, 1.5)) == int(math.log(self.fitted_rows or 1, 1.5)):
            return known
        return rediscovered(self.task, known, data)

    def _parts(self, task: Task) -> tuple[Transitions, Transitions]:
        data = self.transitions
        assert data
        return parts_of(data, self._all_places(), task, self.config)

    def _all_places(self) -> np.ndarray:
        """[B]: for each row of `transitions` a number that stays as other environments' rows are added."""
        earlier = np.arange(len(self.data or ())) if self.places is None else self.places
        recent = (len(earlier) + env + np.arange(len(rows)) for env, rows in self._recent.items())
        return np.concatenate([earlier, *recent])


def _sound_part(data: Any, robust: bool) -> Transitions:
    """The rows of a user's dataset that count. No later step meets the others, so this tells of them."""
    if not isinstance(data, Transitions):
        raise InputError("an agent takes dynuq.Transitions. For a file, use dynuq.Transitions.load(path).")
    sound = data.sound(robust)
    if lost := len(data.sound(robust=False)) - len(sound):
        warn_of_data(
            f"the dataset has bad readings, so the agent leaves out {lost:,} of its rows.\n"
            "data.bad_readings() and dynuq inspect list them."
        )
    return sound


class HasLearner:
    """An agent or a callback that shows its learner's attributes as its own."""

    learner: ModelLearner
    task = Forwarded[Task]("learner", "task")
    dynamics = Forwarded[DynamicsModel | None]("learner", "model")
    transitions = Forwarded[Transitions | None]("learner", "transitions")
    real_steps = Forwarded[int]("learner", "real_steps")
    model_settings = Forwarded[Mapping[str, Any]]("learner", "model_settings")
    refit_every = Forwarded[float]("learner", "refit_every")
    refit_growth = Forwarded[float]("learner", "refit_growth")
