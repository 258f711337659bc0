"""Train MOPO on a dataset, into a folder that it can resume from."""

import json
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import KW_ONLY, asdict, dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3.common.callbacks import BaseCallback

from dynuq._support.claims import SaveTimer, claim_folder
from dynuq._support.files import write_text
from dynuq._support.ownership import clear_outputs, remove_signed
from dynuq._support.progress import Report, progress_bar
from dynuq._support.recipes import check_same
from dynuq.agents import MOPO, estimate_return
from dynuq.envs.making import check_action_units, make_env, task_of
from dynuq.envs.timing import time_step_of
from dynuq.errors import InputError
from dynuq.jobs.agents.learn import check_recipe, stored_agent
from dynuq.jobs.agents.log import CHECKPOINT
from dynuq.jobs.agents.measure import check_measurable, measure_policy
from dynuq.jobs.agents.recipe import agent_recipe
from dynuq.jobs.runs.folder import model_header, read_run
from dynuq.jobs.runs.split import read_as_recorded
from dynuq.models.components.features import NO_TASK, Features
from dynuq.models.storage.user_functions import UserFunctions
from dynuq.models.trained import model_path
from dynuq.report.records import to_json
from dynuq.tasks.achieved_goal import laid_out_like
from dynuq.tasks.resolve import complete_task
from dynuq.training.engine.members.hardware import choose_device

_MODEL, _RESULT = "model.safetensors", "result.json"
_UNMEASURED: dict[str, Any] = {
    "episodes": 0,
    "mean_return": None,
    "success_rate": None,
    "ms_per_step": None,
    "returns": [],
}


@dataclass(frozen=True)
class OfflineJob:
    """`offline`'s options.

    Attributes:
        model: A trained model's folder or file.
        env: Only measures the result.
        settings: MOPO's keywords, as plain data.
    """

    data: Path
    out: Path
    _: KW_ONLY
    updates: int = 50_000
    model: Path | None = None
    env: str | None = None
    episodes: int = 10
    task: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    device: str = "auto"
    resume: bool = False
    overwrite: bool = False

    def __post_init__(self) -> None:
        if self.updates < 1:
            raise InputError(f"--updates must be at least 1; got {self.updates}.")
        if self.model and model_path(self.model).resolve() == (self.out / _MODEL).resolve():
            raise InputError(
                f"'{self.out}' holds --model, whose run would be replaced. Choose another --out."
            )


def learn_offline(job: OfflineJob) -> dict[str, Any]:
    """Update until `job.updates`. Then estimate the return, and measure it if there is an env."""
    resuming = job.resume and (job.out / CHECKPOINT).exists()
    with ExitStack() as stack:
        stack.enter_context(
            claim_folder(job.out, job.overwrite or resuming, CHECKPOINT, (CHECKPOINT, _MODEL, _RESULT))
        )
        agent = _agent(job, resuming)
        env = stack.enter_context(closing(make_env(job.env))) if job.env else None
        if env:
            check_measurable(env, job.episodes, job.seed)
            _check_is_of(agent, env)
        model, data = agent.fit_model(progress=True), agent.transitions
        assert data
        if resuming:
            remove_signed(job.out, [_RESULT])
        else:
            remove_signed(job.out, [_RESULT, _MODEL])
            clear_outputs(job.out)
        with progress_bar("update", job.updates, True) as report:
            agent.learn(
                max(job.updates - agent.num_timesteps, 0), _Saving(job.out, report), reset_num_timesteps=False
            )
        model.save(job.out / _MODEL, overwrite=True)
        estimate = estimate_return(model, agent, data, task=agent.task, seed=job.seed)
        measured = (
            measure_policy([env], agent, job.episodes, job.seed, agent.task, progress=True)
            if env
            else _UNMEASURED
        )
        result = measured | {"real_steps": len(data), "estimate": asdict(estimate)}
        write_text(job.out / _RESULT, to_json(result))
    return result


def _agent(job: OfflineJob, resuming: bool) -> MOPO:
    stored, device = stored_agent(job.out) if resuming else {}, choose_device(job.device)
    data = read_as_recorded(
        job.data, [stored["recipe"]["data"]] if stored.get("recipe", {}).get("data") else []
    )
    own = job.settings.get("model_settings", {})
    model = (
        read_run(job.model, UserFunctions.of(own.get("network"), own.get("prior")))[0] if job.model else None
    )
    recipe = {"agent": "mopo", "seed": job.seed, "task": job.task, "data": data.fingerprint()}
    recipe |= {
        "model": model and model.data_fingerprint,
        "configuration": json.dumps(job.settings, sort_keys=True),
    }
    inputs = agent_recipe(complete_task(data.task or NO_TASK, job.task), data, own)
    if job.model:
        inputs["weights in --model"] = model_header(job.model)["checksum"]
    if resuming:
        check_recipe(job.out, stored, recipe)
        check_same(stored.get("inputs", {}), inputs)
        agent = MOPO.load(job.out / CHECKPOINT, device=device, task=job.task)
        agent.set_random_seed((job.seed * 1_000_003 + agent.num_timesteps) % 2**31)
        return agent
    agent = MOPO(data, model=model, task=job.task, seed=job.seed, device=device, **job.settings)
    vars(agent).update(recipe=recipe, inputs=inputs)
    return agent


def _check_is_of(agent: MOPO, env: gym.Env) -> None:
    task, real, data = agent.task, laid_out_like(task_of(env), agent.task), agent.transitions
    assert data
    assert task.observation_space and task.action_space and real.observation_space and real.action_space
    features = Features(
        task, task.observation_space.size, task.action_space.size, (), task.name, time_step=data.time_step
    )
    features.check_origin("the environment", real.name, real.observation_space.size, real.action_space.size)
    features.check_time_step(time_step_of(env), "the environment")
    check_action_units(data.task, real, "the dataset")


class _Saving(BaseCallback):
    """Shows progress, and saves at the start, now and then, and at the end."""

    def __init__(self, out: Path, report: Report) -> None:
        super().__init__()
        self._path, self._report, self._timer = out / CHECKPOINT, report, SaveTimer()

    def _on_step(self) -> bool:
        self._report(self.num_timesteps, "")
        return True

    def _on_rollout_start(self) -> None:
        if self._timer.due:
            self._save()

    def _save(self) -> None:
        with self._timer.saving():
            self.model.save(self._path)

    _on_training_start = _on_training_end = _save
