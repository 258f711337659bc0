"""What PETS, MBPO and MOPO share as SB3 algorithms: a `ModelLearner` in SB3's loop, and in their file."""

import io
import os
import tempfile
import warnings
import zipfile
from contextlib import nullcontext
from copy import copy
from pathlib import Path
from typing import Any, Self

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import RolloutReturn

from dynuq._support.files import check_version, reading, replacing
from dynuq.agents.online.forwarded import Forwarded, forwarded_names
from dynuq.agents.online.learner import HasLearner, ModelLearner
from dynuq.agents.online.real_envs import RealEnvs, as_env, record
from dynuq.envs.timing import time_step_of_vec_env
from dynuq.errors import InputError
from dynuq.migrations.agents import former_modules, upgrade
from dynuq.models.dynamics import DynamicsModel
from dynuq.task import Task
from dynuq.tasks.resolve import overridden, whole
from dynuq.time_step import TimeStep
from dynuq.transitions import Transitions

FORMAT_VERSION = 3

_MODEL, _DATA = "model.safetensors", "transitions.npz"


class ModelBasedAgent(HasLearner, OffPolicyAlgorithm):
    """An SB3 algorithm that gives each real step to its `learner`.

    Attributes:
        dynamics: The model, or None before its first fit.
        transitions: All real transitions: the dataset it started from, and what it has done since.
        real_steps: Their number.
    """

    # The file holds forwarded attributes by their names, and these are forwarded only for that.
    _fitted_rows = Forwarded[int]("learner", "fitted_rows")
    _rows_at_new_weights = Forwarded[float]("learner", "rows_at_new_weights")
    _places = Forwarded[np.ndarray | None]("learner", "places")
    _time_step = Forwarded[TimeStep | None]("learner", "time_step")

    def recalibrate(self) -> None:
        """Recalibrate the model on the rows that its refits have held out. The next refit undoes it."""
        self.learner.recalibrate()

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> RealEnvs:
        """SB3 passes each environment through here: the constructor's, `load`'s and `set_env`'s."""
        return RealEnvs.of(BaseAlgorithm._wrap_env(as_env(env), verbose, monitor_wrapper))  # noqa: SLF001

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: Any = None,
        reset_num_timesteps: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if self.env is None:
            raise InputError("the agent has no environment to learn in. Pass one to load, or call set_env.")
        self.env = envs = RealEnvs.of(self.env)
        self.learner.set_time_step(time_step_of_vec_env(envs.venv))
        if not envs.are_at(self._last_obs):
            self._last_obs = None
        if reset_num_timesteps or self._last_obs is None:  # the environment is about to be reset
            self.learner.settle()
        with warnings.catch_warnings():  # EvalCallback takes `RealEnvs` for a wrapper that its own lacks
            warnings.filterwarnings("ignore", "Training and eval env are not of the same type")
            return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *args, **kwargs)

    def collect_rollouts(self, env: Any, callback: Any, *args: Any, **kwargs: Any) -> RolloutReturn:
        """SB3 drops the step at which a callback stops it, and gives the next one a stale observation."""
        rollout = super().collect_rollouts(env, callback, *args, **kwargs)
        if not rollout.continue_training:
            names = ("replay_buffer", "buffer_actions", "new_obs", "rewards", "dones", "infos")
            self._store_transition(*(callback.locals[name] for name in names))
        return rollout

    def _store_transition(
        self, replay_buffer: Any, buffer_action: Any, new_obs: Any, reward: Any, dones: Any, infos: list
    ) -> None:
        record(infos, self.learner)
        self._last_episode_starts = dones
        if replay_buffer is not None:
            super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        self._last_obs = new_obs

    def _excluded_save_params(self) -> list[str]:
        parts = ["learner", "imaginer", "task", "dynamics", "transitions", "real_steps"]
        return [*super()._excluded_save_params(), *parts]

    def save(self, path: Any, exclude: Any = None, include: Any = None) -> None:
        """SB3's zip file, with the model and the real transitions inside it in dynuq's formats."""
        stored = copy(self)  # whose episodes end, while the agent's own go on
        stored.learner = copy(self.learner)
        stored.learner.settle()
        stored.__dict__ |= {name: getattr(stored, name) for name in forwarded_names(type(self))}
        stored.__dict__ |= {"format_version": FORMAT_VERSION, "_stored_task": self.task.to_json()}
        content = io.BytesIO()
        OffPolicyAlgorithm.save(stored, content, exclude, include)
        with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(content, "a") as archive:
            for name, part in ((_MODEL, self.dynamics), (_DATA, stored.transitions)):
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
        with checking, zipfile.ZipFile(path) as archive, former_modules():
            agent = super().load(path, env, *args, **kwargs)
            agent._restore(archive, task)  # noqa: SLF001
        return agent

    def _restore(self, archive: zipfile.ZipFile, task: str | Task | None) -> None:
        """SB3 has put the stored attributes into `__dict__`. This hands the parts theirs."""
        check_version(self.__dict__["format_version"], FORMAT_VERSION)
        stored = self.__dict__ = upgrade(self.__dict__)
        for name in forwarded_names(type(self)):
            if name in stored:
                setattr(self, name, stored.pop(name))
        self._time_step = self._time_step and TimeStep(*self._time_step)  # JSON has made it a list
        own = whole(Task.from_json(stored.pop("_stored_task")))
        self.task = overridden(own, task).with_goal_of(own)
        if _MODEL in archive.namelist():
            self.dynamics = self._model_from(archive.read(_MODEL))
        if _DATA in archive.namelist():
            with tempfile.TemporaryDirectory() as folder:
                self.learner.data = Transitions.load(archive.extract(_DATA, folder))

    def _model_from(self, content: bytes) -> DynamicsModel:
        code = {name: self.model_settings.get(name) for name in ("network", "prior")}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, _MODEL).write_bytes(content)
            return DynamicsModel.load(Path(folder, _MODEL), self.device, **code)


def update_model(learner: ModelLearner, agent: BaseAlgorithm) -> None:
    """Refit if that is due, with the agent's seed, device and logger."""
    if learner.update(agent.seed or 0, agent.device):
        assert learner.model
        last = learner.model.history[-learner.model.members :]
        for name in ("val_ll", "val_rmse"):
            agent.logger.record(f"model/{name}", float(np.median([member[name] for member in last])))
