"""What PETS, MBPO and MOPO share as SB3 algorithms: a model and its data, in memory and in their file."""

import io
import os
import tempfile
import warnings
import zipfile
from collections.abc import Mapping
from contextlib import nullcontext
from copy import copy
from pathlib import Path
from typing import Any, Self

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from dynuq._support.files import check_version, reading, replacing
from dynuq.agents.online.learner import ModelKeeper
from dynuq.agents.online.real_envs import RealEnvs, as_env
from dynuq.envs.timing import time_step_of_vec_env
from dynuq.errors import InputError
from dynuq.migrations.agents import former_modules
from dynuq.models.dynamics import DynamicsModel
from dynuq.task import Task
from dynuq.tasks.resolve import complete_task
from dynuq.transitions import Transitions

FORMAT_VERSION = 3

_MODEL, _DATA = "model.safetensors", "transitions.npz"


class ModelBasedAgent(ModelKeeper, BaseAlgorithm):
    """An SB3 algorithm that learns a dynamics model."""

    def _set_up_dynamics(
        self,
        task: str | Task | None,
        data: Transitions | None,
        refit_every: int,
        settings: Mapping[str, Any] | None,
        loading: bool,
    ) -> None:
        self.format_version = FORMAT_VERSION
        self._start_keeping(data, refit_every, settings)
        if self.env is not None and not loading:  # `load` fills in the rest
            self._meet(self._real_task(task), task, self)
            self._keep_time(time_step_of_vec_env(self._envs.venv))
            self._stored_task = self.task.to_json()

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        """SB3 passes each environment through here: the constructor's, `load`'s and `set_env`'s."""
        return RealEnvs.of(BaseAlgorithm._wrap_env(as_env(env), verbose, monitor_wrapper))  # noqa: SLF001

    @property
    def _envs(self) -> RealEnvs:
        if self.env is None:
            raise InputError("the agent has no environment to learn in. Pass one to load, or call set_env.")
        self.env = RealEnvs.of(self.env)
        return self.env

    def _real_task(self, given: str | Task | None) -> Task:
        return self._envs.task(given, self._data)

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: Any = None,
        reset_num_timesteps: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        self._keep_time(time_step_of_vec_env(self._envs.venv))
        if not self._envs.are_at(self._last_obs):
            self._last_obs = None
        if reset_num_timesteps or self._last_obs is None:  # the environment is about to be reset
            self._end_episodes()
        with warnings.catch_warnings():  # EvalCallback takes `RealEnvs` for a wrapper that its own lacks
            warnings.filterwarnings("ignore", "Training and eval env are not of the same type")
            return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *args, **kwargs)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "task", "dynamics", "_data", "_pending"]

    def save(self, path: Any, exclude: Any = None, include: Any = None) -> None:
        """SB3's zip file, with the model and the real transitions inside it in dynuq's formats."""
        content = io.BytesIO()
        whole = copy(self)
        whole._end_episodes()  # noqa: SLF001
        super(ModelBasedAgent, whole).save(content, exclude, include)
        with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(content, "a") as archive:
            for name, part in ((_MODEL, self.dynamics), (_DATA, whole.transitions)):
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
            with former_modules():
                agent = super().load(path, env, *args, **kwargs)
            agent._open_parts(archive, folder, task)  # noqa: SLF001
        return agent

    def _open_parts(self, archive: zipfile.ZipFile, folder: str, task: str | Task | None) -> None:
        check_version(self.format_version, FORMAT_VERSION)
        self.task = complete_task(Task.from_json(self._stored_task), task)
        if _MODEL in archive.namelist():
            self.dynamics = self._model_from(archive.extract(_MODEL, folder))
        if _DATA in archive.namelist():
            self._data = Transitions.load(archive.extract(_DATA, folder))

    def _model_from(self, path: str | Path) -> DynamicsModel:
        code = {name: self.model_settings.get(name) for name in ("network", "prior")}
        return DynamicsModel.load(path, self.device, **code)
