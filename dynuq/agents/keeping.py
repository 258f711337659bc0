"""An agent's real transitions so far, and a model that keeps up with them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from dynuq.agents.observations import unpack
from dynuq.agents.refitting import HELD_OUT, Refits, config_of, refit
from dynuq.envs.making import ALTERING_WRAPPERS, task_of, task_of_spec
from dynuq.envs.spaces import describe
from dynuq.envs.tasks import complete_task
from dynuq.errors import InputError
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.features import Features
from dynuq.task import Task
from dynuq.training.hardware import choose_device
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
        if config_of(self.model_settings).search:
            raise InputError(
                "an agent refits too often to search. Give history and unroll, and no preset logs."
            )
        if (data := self._data) is not None:
            Features(self.task, *sizes, (), real.name).check(data, "the dataset")
            if data.rewards is None or (self.task.goal_space and data.desired_goals is None):
                raise InputError(
                    "a dataset to start from needs rewards, and goals if the environment has them."
                )

    @property
    def transitions(self) -> Transitions | None:
        """All real transitions: the dataset it started from, and what it has done since."""
        parts = [] if self._data is None else [self._data.replace(task=self.task)]
        for rows in filter(None, self._pending.values()):
            arrays: dict[str, Any] = {name: np.array([row[name] for row in rows]) for name in rows[0]}
            parts.append(Transitions(**arrays, task=self.task))
        return Transitions.join(parts) if parts else None

    @property
    def real_steps(self) -> int:
        """The length of `transitions`."""
        return len(self._data or ()) + sum(map(len, self._pending.values()))

    def _record(
        self,
        before: Any,
        actions: np.ndarray,
        after: Any,
        rewards: np.ndarray,
        dones: np.ndarray,
        infos: list,
    ) -> None:
        """One step of a `VecEnv`, whose `after` is already the next episode's where one ended."""
        (states, goals), (next_states, _) = unpack(before), unpack(after)
        for index, info in enumerate(infos):
            cut = bool(dones[index] and info.get("TimeLimit.truncated"))
            row = {
                "observations": states[index].copy(),
                "actions": np.array(actions[index], ndmin=1),
                "next_observations": np.array(
                    unpack(info["terminal_observation"])[0] if dones[index] else next_states[index]
                ),
                "rewards": rewards[index],
                "terminals": dones[index] and not cut,
                "timeouts": cut,
            }
            self._pending[index].append(
                row if goals is None else row | {"desired_goals": goals[index].copy()}
            )

    def _end_episodes(self) -> None:
        self._data, self._pending = self.transitions, defaultdict(list)

    def _refit_if_due(self, agent: BaseAlgorithm) -> bool:
        rows, new_rows = self.real_steps, self.real_steps - self._fitted_rows
        due = max(self.refit_every, self.refit_growth * self._fitted_rows) if self.dynamics else HELD_OUT
        if new_rows < due or (data := self.transitions) is None:
            return False
        init = None if self._refits.starts_anew(rows, self._rows_at_new_weights) else self.dynamics
        defaults = {"device": str(agent.device), "seed": (agent.seed or 0) * 2**32 + rows}
        self.dynamics = refit(data, self.task, init, defaults, self.model_settings, self._refits, new_rows)
        self._rows_at_new_weights = self._rows_at_new_weights if init else rows
        self._fitted_rows = rows
        last = self.dynamics.history[-self.dynamics.members :]
        for name in ("val_ll", "val_rmse"):
            agent.logger.record(f"model/{name}", float(np.median([record[name] for record in last])))
        return True


def check_units(agent: BaseAlgorithm) -> None:
    if agent.get_vec_normalize_env():
        raise InputError("the model learns in the environment's own units. Leave VecNormalize out.")


def task_of_envs(envs: VecEnv) -> Task:
    inner, own = envs.unwrapped, (envs.observation_space, envs.action_space)
    if own != (inner.observation_space, inner.action_space):  # as under VecFrameStack
        return describe("", *own)
    if isinstance(inner, DummyVecEnv):
        return task_of(inner.envs[0])
    found = describe("", *own)
    if not isinstance(inner, SubprocVecEnv) or not (spec := inner.get_attr("spec", 0)[0]):
        return found
    altered = [wrapper for wrapper in ALTERING_WRAPPERS if inner.env_is_wrapped(wrapper, 0)[0]]
    known = task_of_spec(vars(spec) | {"additional_wrappers": altered}, *own)
    return known if known.reward else replace(found, time_limit=known.time_limit)
