"""An agent's real transitions so far, and a model that keeps up with them."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from dynuq.agents.online.real_envs import TRANSITION, as_row
from dynuq.agents.online.refits import HELD_OUT, Refits, config_of, parts_of, refit
from dynuq.envs.making import check_action_units
from dynuq.errors import InputError, warn_of_data
from dynuq.models.components.features import Features
from dynuq.models.dynamics import DynamicsModel
from dynuq.task import Task
from dynuq.tasks.resolve import complete_task
from dynuq.time_step import TimeStep, steps_differ
from dynuq.training.calibration.calibrate import recalibrated
from dynuq.training.engine.members.hardware import choose_device
from dynuq.transitions import Transitions


class ModelKeeper:
    """A base of agents and of `Imagination`. Stored agents hold its attributes by their names.

    Attributes:
        dynamics: The model, or None before its first fit.
        task: The environment's Task.
        refit_growth: A refit waits for this share of new rows, if that is more than `refit_every`.
    """

    refit_growth = 0.1
    _refits = Refits()
    _places: np.ndarray | None = None  # of `_data`'s rows; None for 0, 1, 2 and so on
    _time_step: TimeStep | None = None

    def _start_keeping(
        self, data: Transitions | None, refit_every: int, settings: Mapping[str, Any] | None
    ) -> None:
        self.refit_every, self.model_settings = refit_every, dict(settings or {})
        self.dynamics: DynamicsModel | None = None
        self._data, self._fitted_rows, self._rows_at_new_weights = data, 0, 0
        self._pending: dict[int, list[dict[str, Any]]] = defaultdict(list)

    def _meet(self, real: Task, given: str | Task | None, agent: BaseAlgorithm) -> None:
        """Take the environment's Task, and refuse settings and data that do not suit it."""
        choose_device(str(self.model_settings.get("device", agent.device)))
        self.task = complete_task(real, given)
        assert self.task.observation_space and self.task.action_space
        sizes = (self.task.observation_space.size, self.task.action_space.size)
        self.task.check_sizes(*sizes)
        if config_of(self.model_settings).target != "state":
            raise InputError("an agent's model must simulate the environment. Leave its target at state.")
        if self.refit_every and config_of(self.model_settings).search:
            raise InputError(
                "an agent refits too often to search. Give history and unroll, and no preset logs."
            )
        if (data := self._data) is not None:
            Features(self.task, *sizes, (), real.name).check(data, "the dataset")
            if self.refit_every and given is None:  # it acts, and no Task overrules the bounds
                check_action_units(data.task, real, "the dataset")
            if data.rewards is None or (self.task.goal_space and data.desired_goals is None):
                raise InputError(
                    "a dataset to start from needs rewards, and goals if the environment has them."
                )

    def _keep_time(self, step: TimeStep | None) -> None:
        """Take the environment's time step, and refuse it if the transitions so far have another."""
        known = (self._data and self._data.time_step) or self._time_step
        if steps_differ(known, step):
            raise InputError(
                f"the environment has a time step of {step}, and the agent's data of {known}.\n"
                "Use data of the environment's step, or lengthen a log's step with convert's --every."
            )
        self._time_step = step

    @property
    def transitions(self) -> Transitions | None:
        """All real transitions: the dataset it started from, and what it has done since."""
        parts = [] if self._data is None else [self._data.replace(task=self.task)]
        for rows in filter(None, self._pending.values()):
            arrays: dict[str, Any] = {name: np.array([row[name] for row in rows]) for name in rows[0]}
            if not arrays["next_unknown"].any():
                del arrays["next_unknown"]
            meta = self._time_step and self._time_step.to_json()
            parts.append(Transitions(**arrays, task=self.task, meta=meta))
        return Transitions.join(parts) if parts else None

    @property
    def real_steps(self) -> int:
        """The length of `transitions`."""
        return len(self._data or ()) + sum(map(len, self._pending.values()))

    def recalibrate(self) -> None:
        """Recalibrate the model on the rows that its refits have held out. The next refit undoes it."""
        model, data, config = self.dynamics, self.transitions, config_of(self.model_settings)
        if model and data and model.ensemble.has_variance and not config.calibrate:
            held_out = parts_of(data, self._all_places(), self.task, config)[1]
            self.dynamics = recalibrated(model, model.sound_rows(held_out).with_known_next())

    def _all_places(self) -> np.ndarray:
        """[B]: for each row of `transitions` a number that stays as other environments' rows are added."""
        settled = np.arange(len(self._data or ())) if self._places is None else self._places
        recent = (len(settled) + index + np.arange(len(rows)) for index, rows in self._pending.items())
        return np.concatenate([settled, *recent])

    def _record(self, infos: list[dict[str, Any]]) -> None:
        """One step of `RealEnvs`. An episode ends where someone else has used the environment."""
        for index, info in enumerate(infos):
            row, rows = info[TRANSITION] and as_row(info[TRANSITION], self.task), self._pending[index]
            if rows and not (row and np.array_equal(row["observations"], rows[-1]["next_observations"])):
                rows[-1]["timeouts"] = not rows[-1]["terminals"]
            if row:
                rows.append(row)

    def _end_episodes(self) -> None:
        self._data, self._places, self._pending = self.transitions, self._all_places(), defaultdict(list)

    def _refit_if_due(self, agent: BaseAlgorithm) -> bool:
        rows, new_rows = self.real_steps, self.real_steps - self._fitted_rows
        due = max(self.refit_every, self.refit_growth * self._fitted_rows) if self.dynamics else HELD_OUT
        if new_rows < due or (data := self.transitions) is None:
            return False
        init = None if self._refits.starts_anew(rows, self._rows_at_new_weights) else self.dynamics
        defaults = {"device": str(agent.device), "seed": (agent.seed or 0) * 2**32 + rows}
        train, val = parts_of(data, self._all_places(), self.task, config_of(self.model_settings))
        self.dynamics = refit(
            train, val, self.task, init, defaults, self.model_settings, self._refits, new_rows
        )
        self._rows_at_new_weights = self._rows_at_new_weights if init else rows
        self._fitted_rows = rows
        last = self.dynamics.history[-self.dynamics.members :]
        for name in ("val_ll", "val_rmse"):
            agent.logger.record(f"model/{name}", float(np.median([record[name] for record in last])))
        return True


def sound_part(data: Any, model_settings: Mapping[str, Any] | None) -> Transitions:
    """The rows of a user's dataset that count. No later step meets the others, so this tells of them."""
    if not isinstance(data, Transitions):
        raise InputError("an agent takes dynuq.Transitions. For a file, use dynuq.Transitions.load(path).")
    sound = data.sound(config_of(model_settings or {}).robust)
    if lost := len(data.sound(robust=False)) - len(sound):
        warn_of_data(
            f"the dataset has bad readings, so the agent leaves out {lost:,} of its rows.\n"
            "data.bad_readings() and dynuq inspect list them."
        )
    return sound
