"""What `learn` and `offline` do before their agent learns: check the inputs, and open the environments."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

from dynuq import formats
from dynuq._support.progress import announce
from dynuq._support.recipes import probe
from dynuq.agents.mbpo_presets import episode_steps
from dynuq.agents.pets import defaults_for
from dynuq.collectors.instances import Instances, first_steps, try_instances
from dynuq.envs.goal_probe import with_goal_found
from dynuq.envs.guard import Guarded
from dynuq.envs.making import check_action_units, task_of
from dynuq.envs.timing import time_step_of
from dynuq.envs.video import Recorder
from dynuq.errors import InputError
from dynuq.jobs.agents.job import LearningJob, Setup
from dynuq.jobs.agents.measure import checked_task_of
from dynuq.jobs.agents.record import MODEL, Record
from dynuq.jobs.runs.folder import model_header, read_run
from dynuq.jobs.runs.split import read_as_recorded
from dynuq.models.components.features import NO_TASK, Features
from dynuq.models.storage.model_file import model_path
from dynuq.models.storage.user_functions import UserFunctions
from dynuq.task import Task
from dynuq.tasks.achieved_goal import may_be_apart
from dynuq.tasks.resolve import overridden, whole

_SIDE_BY_SIDE = 10  # environments; planning for more at once saves little
_STEPS_PER_EVALUATED_STEP = 5
_MBPO_EVALUATIONS, _LEAST_BETWEEN = 10, 250


def set_up_online(job: LearningJob, record: Record, open_env: Callable[..., gym.Env]) -> Setup:
    first = open_env(render=bool(job.video))
    if job.video:
        Recorder(first).check()
    real, found = task_of(first), try_instances(first, open_env)
    alone = found is not Instances.SEPARATE
    if alone:
        if (job.envs or 1) > 1:
            raise InputError(f"{found.value}.\nLeave --envs out.")
        announce(f"Learning and evaluating in one instance: {found.value}.")
        envs, copies = [first], 1
    else:
        known = with_goal_found(real, Guarded(first)) if may_be_apart(real) else real
        envs = [open_env() for _ in range(_environments(job, known, max(job.steps - record.steps, 0)))]
        copies = min(max(job.episodes, job.eval_episodes), _SIDE_BY_SIDE)
    agent = acting_agent(job, record, first, envs, alone)
    test_envs = [first, *(open_env() for _ in range(copies - 1))]
    return Setup(agent, test_envs, _between_evaluations(job, real, alone), alone)


def acting_agent(job: LearningJob, record: Record, first: gym.Env, envs: list[gym.Env], alone: bool) -> Any:
    """PETS or MBPO in `envs`. A few steps of `first` show if it has been changed, but a rig is not moved."""
    real = task_of(first)
    behaviour = {"probe": None} if alone else probe(lambda: first_steps(first))
    record.add_to_recipe(
        {
            "environments": real.name,
            "time steps": time_step_of(first),
            "time limits": real.time_limit,
            "dynamics or rewards in the environment": behaviour,
            "values of --envs": job.envs,
            "values of --eval-every": job.eval_every,
            "values of --eval-episodes": job.eval_episodes,
        }
    )
    data = formats.read(job.data) if job.data else None
    policy = {"policy": "MultiInputPolicy" if real.goal_space else "MlpPolicy"} if job.kind == "mbpo" else {}
    agent = job.agent(record, data, DummyVecEnv([partial(Monitor, env) for env in envs]), **policy)
    record.add_to_recipe(job.code_recipe(agent.task, data))
    if job.steps < 1 or job.steps + len(data or ()) <= agent.learning_starts:
        raise InputError(
            f"--steps must be more than {agent.learning_starts}, the random steps that come first."
        )
    return agent


def set_up_offline(job: LearningJob, record: Record, open_env: Callable[..., gym.Env]) -> Setup:
    assert job.data
    started_from = record.recipe.get("given data")
    data = read_as_recorded(job.data, [started_from] if started_from else [])
    model = None
    if job.model:
        if model_path(job.model).resolve() == (job.out / MODEL).resolve():
            raise InputError(f"'{job.out}' holds --model, whose run would be replaced. Choose another --out.")
        code = UserFunctions(job.model_settings.get("network"), job.model_settings.get("prior"))
        model, _ = read_run(job.model, code)
    record.add_to_recipe(
        {
            "--model's training data": model and model.data_fingerprint,
            "weights in --model": job.model and model_header(job.model)["checksum"],
        }
    )
    agent = job.agent(record, data, model=model)
    record.add_to_recipe(job.code_recipe(overridden(whole(data.task or NO_TASK), job.task), data))

    test_envs = [open_env()] if job.env else []
    for env in test_envs:
        sizes = (data.observations.shape[1], data.actions.shape[1])
        features = Features(agent.task, *sizes, (), agent.task.name, time_step=data.time_step)
        check_action_units(data.task, checked_task_of(env, features), "the dataset")
    agent.fit_model(progress=True)
    return Setup(agent, test_envs)


def _between_evaluations(job: LearningJob, real: Task, alone: bool) -> int:
    """SAC's policy swings, and is quick to evaluate. A planner is slow to evaluate, and so is a rig."""
    if job.eval_every is not None:
        return job.eval_every
    usual = _STEPS_PER_EVALUATED_STEP * job.eval_episodes * episode_steps(real)
    if job.kind == "pets" or alone:
        return usual
    return min(usual, max(job.steps // _MBPO_EVALUATIONS, _LEAST_BETWEEN))


def _environments(job: LearningJob, real: Task, steps: int) -> int:
    """By default as many as finish an episode each between two refits, and share the steps evenly."""
    if job.envs or job.kind != "pets":
        return job.envs or 1
    task = overridden(real, job.task).with_goal_of(real)
    refit_every = job.settings.get("refit_every", defaults_for(task)["refit_every"])
    most = min(min(refit_every, steps) // episode_steps(real), _SIDE_BY_SIDE)
    return next((count for count in range(most, 1, -1) if steps % count == 0), 1)
