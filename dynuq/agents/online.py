"""What PETS and MBPO share: the real transitions so far, a model that keeps up with them, and their file."""

import io
import os
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from dynuq._support.files import check_version, reading, replacing
from dynuq.agents.observations import unpack
from dynuq.agents.refitting import HELD_OUT, config_of, refit
from dynuq.envs.making import ALTERING_WRAPPERS, make_env, task_of, task_of_spec
from dynuq.envs.spaces import describe
from dynuq.envs.tasks import complete_task
from dynuq.errors import InputError
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.features import Features
from dynuq.task import Task
from dynuq.training.hardware import choose_device
from dynuq.transitions import Transitions

FORMAT_VERSION = 1

_MODEL, _DATA = "model.safetensors", "transitions.npz"
_GROWTH = 0.1  # with much data, a refit waits for this share of new rows
_ANEW = 1.5  # once the data has grown so many times, new weights do better than the old ones trained further


class ModelBasedAgent(BaseAlgorithm):
    """An SB3 algorithm that learns a dynamics model as it acts.

    Attributes:
        dynamics: The model, or None before its first fit.
        task: The environment's Task.
    """

    def _set_up_dynamics(
        self,
        task: str | Task | None,
        data: Transitions | None,
        refit_every: int,
        settings: Mapping[str, Any] | None,
        loading: bool,
    ) -> None:
        self.format_version = FORMAT_VERSION
        self.refit_every, self.model_settings = refit_every, dict(settings or {})
        self.dynamics: DynamicsModel | None = None
        self._data, self._fitted_rows, self._rows_at_new_weights = data, 0, 0
        self._pending: dict[int, list[dict[str, Any]]] = defaultdict(list)
        if self.env is None or loading:  # `load` fills in the rest
            return
        self._check_units()
        choose_device(str(self.model_settings.get("device", self.device)))
        self.task = complete_task(_task_of(self.env), task)
        self._stored_task = self.task.to_json()
        assert self.task.observation_space and self.task.action_space
        sizes = (self.task.observation_space.size, self.task.action_space.size)
        self.task.check_sizes(*sizes)
        if config_of(self.model_settings).target != "state":
            raise InputError("an agent's model must simulate the environment. Leave its target at state.")
        if config_of(self.model_settings).search:
            raise InputError(
                "an agent refits too often to search. Give history and unroll, and no preset logs."
            )
        if data is not None:
            Features(self.task, *sizes, (), _task_of(self.env).name).check(data, "the dataset")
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

    def _check_units(self) -> None:
        if self._vec_normalize_env:
            raise InputError("the model learns in the environment's own units. Leave VecNormalize out.")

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

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: Any = None,
        reset_num_timesteps: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        self._check_units()
        if reset_num_timesteps or self._last_obs is None:  # the environment is about to be reset
            self._data, self._pending = self.transitions, defaultdict(list)
        return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *args, **kwargs)

    def _refit_if_due(self) -> bool:
        rows = self.real_steps
        due = max(self.refit_every, _GROWTH * self._fitted_rows) if self.dynamics else HELD_OUT
        if rows - self._fitted_rows < due or (data := self.transitions) is None:
            return False
        init = self.dynamics if rows < _ANEW * self._rows_at_new_weights else None
        defaults = {"device": str(self.device), "seed": (self.seed or 0) * 2**32 + rows}
        self.dynamics = refit(data, self.task, init, defaults, self.model_settings)
        self._rows_at_new_weights = self._rows_at_new_weights if init else rows
        self._fitted_rows = rows
        last = self.dynamics.history[-self.dynamics.members :]
        for name in ("val_ll", "val_rmse"):
            self.logger.record(f"model/{name}", float(np.median([record[name] for record in last])))
        return True

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "task", "dynamics", "_data", "_pending"]

    def save(self, path: Any, exclude: Any = None, include: Any = None) -> None:
        """SB3's zip file, with the model and the real transitions inside it in dynuq's formats."""
        content = io.BytesIO()
        super().save(content, exclude, include)
        with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(content, "a") as archive:
            for name, part in ((_MODEL, self.dynamics), (_DATA, self.transitions)):
                if part is not None:
                    part.save(Path(folder, name))
                    archive.write(Path(folder, name), name)
        if not isinstance(path, str | os.PathLike):
            path.write(content.getvalue())
            return
        with replacing(Path(path if Path(path).suffix else f"{path}.zip")) as temporary:
            temporary.write_bytes(content.getvalue())

    @classmethod
    def load(
        cls, path: Any, env: Any = None, *args: Any, task: str | Task | None = None, **kwargs: Any
    ) -> Self:
        """As in SB3, so only for files you trust. A Task of your own is not in the file: pass it again."""
        checking: Any = nullcontext()
        if isinstance(path, str | os.PathLike):
            path = Path(f"{path}.zip" if not Path(path).is_file() and Path(f"{path}.zip").exists() else path)
            checking = reading(path, "dynuq agent", (zipfile.BadZipFile,))
        with checking, zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
            agent = super().load(path, as_env(env), *args, **kwargs)
            agent._open_parts(archive, folder, task)  # noqa: SLF001
        return agent

    def _open_parts(self, archive: zipfile.ZipFile, folder: str, task: str | Task | None) -> None:
        check_version(self.format_version, FORMAT_VERSION)
        self.task = complete_task(Task.from_json(self._stored_task), task)
        if _MODEL in archive.namelist():
            code = {name: self.model_settings.get(name) for name in ("network", "prior")}
            self.dynamics = DynamicsModel.load(archive.extract(_MODEL, folder), self.device, **code)
        if _DATA in archive.namelist():
            self._data = Transitions.load(archive.extract(_DATA, folder))


def as_env(env: Any) -> Any:
    """SB3 takes Gymnasium's ids. This adds the built-in Tasks' names."""
    return make_env(env) if isinstance(env, str) else env


def checked_env(env: Any, seed: int | None) -> Any:
    """`as_env`, with a remedy for what SB3 would only assert."""
    if seed is not None and not 0 <= seed < 2**32:
        raise InputError(f"an agent's seed must be from 0 to {2**32 - 1}; got {seed}.")
    space = getattr(env := as_env(env), "action_space", None)
    if isinstance(space, spaces.Box) and not space.is_bounded():
        raise InputError(
            f"an agent needs the actions' bounds, and the environment's are {space}.\n"
            "Give it finite ones: gymnasium.wrappers.TransformAction(env, lambda a: a, Box(low, high))."
        )
    return env


def _task_of(envs: VecEnv) -> Task:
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
