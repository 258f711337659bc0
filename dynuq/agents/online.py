"""What PETS, MBPO and MOPO share as SB3 algorithms: a model and its data, in memory and in their file."""

import io
import os
import tempfile
import zipfile
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Self

from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from dynuq._support.files import check_version, reading, replacing
from dynuq.agents.keeping import ModelKeeper, check_units, task_of_envs
from dynuq.envs.making import make_env
from dynuq.envs.tasks import complete_task
from dynuq.errors import InputError
from dynuq.models.dynamics import DynamicsModel
from dynuq.task import Task
from dynuq.transitions import Transitions

FORMAT_VERSION = 2
"""Version 2 has SAC's normalised networks and the later settings of rollouts. PETS needs only version 1."""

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
            check_units(self)
            self._meet(self._real_task(), task, self)
            self._stored_task = self.task.to_json()

    def _real_task(self) -> Task:
        assert self.env is not None
        return task_of_envs(self.env)

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: Any = None,
        reset_num_timesteps: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        check_units(self)
        if reset_num_timesteps or self._last_obs is None:  # the environment is about to be reset
            self._end_episodes()
        return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *args, **kwargs)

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
