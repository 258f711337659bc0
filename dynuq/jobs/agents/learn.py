"""Train PETS or MBPO in the real environment, into a folder that it can resume from."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import DummyVecEnv

from dynuq import formats
from dynuq._support.claims import claim_folder
from dynuq._support.files import check_writable, reading
from dynuq._support.progress import announce, progress_bar, progress_lines
from dynuq._support.recipes import check_same, probe
from dynuq.agents.online.setting_checks import check_values
from dynuq.agents.pets import defaults_for
from dynuq.collectors.instances import Instances, first_steps, try_instances
from dynuq.envs.making import make_env, task_of
from dynuq.envs.timing import time_step_of
from dynuq.envs.video import Recorder, prepare_video
from dynuq.errors import InputError
from dynuq.jobs.agents import best_policy
from dynuq.jobs.agents.config import AGENTS
from dynuq.jobs.agents.log import CHECKPOINT, WRITES, LearningLog, make_room
from dynuq.jobs.agents.measure import PROGRESS_EPISODES, check_measurable, measure_policy
from dynuq.jobs.agents.recipe import agent_recipe
from dynuq.task import Task, present_name
from dynuq.tasks.resolve import complete_task
from dynuq.training.engine.members.hardware import choose_device

_SIDE_BY_SIDE = 10  # environments; planning for more at once saves little
_MOST_ENVS = 1000
_STEPS_PER_EVALUATED_STEP = 5
_MBPO_EVALUATIONS, _LEAST_BETWEEN = 10, 250
_VIDEO_EPISODES = 4


@dataclass(frozen=True)
class LearningJob:
    """`learn`'s options, for one agent and one seed.

    Attributes:
        steps: To take in all, not counting `data`.
        settings: The agent's keywords, as plain data.
        episodes: Those on which the final agent is measured.
        label: Of a run among others at the same time, whose progress is shown in plain lines.
    """

    env: str
    out: Path
    _: KW_ONLY
    kind: str = "pets"
    steps: int = 5000
    data: Path | None = None
    task: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    envs: int | None = None
    episodes: int = 10
    eval_every: int | None = None
    eval_episodes: int = 10
    tensorboard: Path | None = None
    video: Path | None = None
    seed: int = 0
    device: str = "auto"
    resume: bool = False
    overwrite: bool = False
    label: str = ""

    @property
    def resumes(self) -> bool:
        return self.resume and (self.out / CHECKPOINT).exists()

    def __post_init__(self) -> None:
        check_values({"seed": self.seed})
        if (self.eval_every or 0) < 0 or self.eval_episodes < 1:
            raise InputError("--eval-every must be at least 0, and --eval-episodes at least 1.")
        if self.envs is not None and not 1 <= self.envs <= _MOST_ENVS:
            raise InputError(f"--envs must be from 1 to {_MOST_ENVS:,}; got {self.envs}.")
        if self.tensorboard and not find_spec("tensorboard"):
            raise InputError("--tensorboard needs a package that is missing.\nRun: pip install tensorboard")


def learn(job: LearningJob) -> dict[str, Any]:
    """Act until `job.steps`, and then measure the agent on fresh episodes."""
    resuming = job.resumes
    _check_outputs(job)
    with ExitStack() as stack:
        stack.enter_context(claim_folder(job.out, job.overwrite or resuming, CHECKPOINT, WRITES))
        opened = stack.enter_context(_instances_of(job.env))
        first = opened(render=bool(job.video))
        check_measurable(first, job.episodes, job.seed)
        real, recorder = task_of(first), Recorder(first)
        if job.video:
            recorder.check()
        stored = stored_agent(job.out) if resuming else None
        steps_left = max(job.steps - (stored or {}).get("num_timesteps", 0), 0)
        if alone := _needs_one_instance(job, first, opened):
            envs, copies = DummyVecEnv([lambda: Monitor(first)]), 1
        else:
            envs = DummyVecEnv([lambda: Monitor(opened())] * _environments(job, real, steps_left))
            copies = min(max(job.episodes, job.eval_episodes), _SIDE_BY_SIDE)
        agent = _agent(job, envs, _inputs(job, first, alone), stored)
        if job.tensorboard:
            agent.set_logger(configure(str(job.tensorboard), ["tensorboard"]))
            stack.callback(agent.logger.close)

        test_envs = [first, *(opened() for _ in range(copies - 1))]
        measure = partial(measure_policy, test_envs, agent, seed=job.seed, task=agent.task)
        evaluate = partial(measure, job.eval_episodes, first=PROGRESS_EPISODES)
        make_room(job.out, resuming)
        if job.video:
            job.video.unlink(missing_ok=True)
        with progress_bar("step", job.steps, not job.label) as bar:
            report = progress_lines(f"{job.label}: step", job.steps) if job.label else bar
            log = LearningLog(job.out, report, evaluate, _between_evaluations(job, real, alone), alone)
            agent.learn(steps_left, log, reset_num_timesteps=False)
        log.save()
        counts = {"real_steps": agent.real_steps, "policy_steps": log.choose_policy()}
        if job.settings.get("model_settings", {}).get("calibrate", True):
            agent.recalibrate()
        measured = measure(job.episodes, progress=not job.label) | counts
        log.finish(measured, real.name)
        if job.video:
            measure_policy([recorder], agent, min(job.episodes, _VIDEO_EPISODES), job.seed)
            recorder.save(job.video)
    return measured


def check_runs(runs: Sequence[LearningJob]) -> Instances:
    """Refuse what `learn` would, before any run starts. They have one environment, which is tried."""
    _check_outputs(runs[0])
    with _instances_of(runs[0].env) as opened:
        check_measurable(first := opened(), runs[0].episodes, runs[0].seed)
        found = try_instances(first, opened)
        for run in runs:
            stored = stored_agent(run.out) if run.resumes else None
            inputs = _inputs(run, first, alone=found is not Instances.SEPARATE)
            _agent(replace(run, device="cpu"), DummyVecEnv([lambda: first]), inputs, stored)
    return found


def _check_outputs(job: LearningJob) -> None:
    if job.video:
        prepare_video(job.video, job.overwrite or job.resumes)
    if job.tensorboard:
        check_writable(job.tensorboard)


@contextmanager
def _instances_of(env: str) -> Iterator[Callable[..., gym.Env]]:
    """A function that opens one. All stay open to the end, since closing one may switch a shared rig off."""
    with ExitStack() as stack:
        yield lambda render=False: stack.enter_context(closing(make_env(env, render)))


def _needs_one_instance(job: LearningJob, first: gym.Env, opened: Callable[[], gym.Env]) -> bool:
    found = try_instances(first, opened)
    if found is Instances.SEPARATE:
        return False
    if (job.envs or 1) > 1:
        raise InputError(f"{found.value}.\nLeave --envs out.")
    announce(f"Learning and evaluating in one instance: {found.value}.")
    return True


def _between_evaluations(job: LearningJob, real: Task, alone: bool) -> int:
    """SAC's policy swings, and is quick to evaluate. A planner is slow to evaluate, and so is a rig."""
    if job.eval_every is not None:
        return job.eval_every
    usual = _STEPS_PER_EVALUATED_STEP * job.eval_episodes * (real.time_limit or 0)
    if job.kind == "pets" or alone:
        return usual
    return min(usual, max(job.steps // _MBPO_EVALUATIONS, _LEAST_BETWEEN))


def _environments(job: LearningJob, real: Task, steps: int) -> int:
    """By default as many as finish an episode each between two refits, and share the steps evenly."""
    if job.envs or job.kind != "pets":
        return job.envs or 1
    assert real.time_limit
    refit_every = job.settings.get("refit_every", defaults_for(complete_task(real, job.task))["refit_every"])
    most = min(min(refit_every, steps) // real.time_limit, _SIDE_BY_SIDE)
    return next((count for count in range(most, 1, -1) if steps % count == 0), 1)


def _inputs(job: LearningJob, env: gym.Env, alone: bool) -> dict[str, Any]:
    """What a resume must find unchanged of the environment, and of how it is used. A rig is not moved."""
    behaviour = {"probe": None} if alone else probe(lambda: first_steps(env))
    return {
        "time steps": time_step_of(env),
        "time limits": task_of(env).time_limit,
        "dynamics or rewards in the environment": behaviour,
        "values of --envs": job.envs,
        "values of --eval-every": job.eval_every,
        "values of --eval-episodes": job.eval_episodes,
    }


def _agent(job: LearningJob, envs: DummyVecEnv, inputs: dict[str, Any], stored: dict[str, Any] | None) -> Any:
    real = task_of(envs.envs[0])
    start, device = formats.read(job.data) if job.data else None, choose_device(job.device)
    recipe = {"env": present_name(real.name), "agent": job.kind, "seed": job.seed, "task": job.task}
    recipe |= {"dataset_rows": len(start or ()), "data": start and start.fingerprint()}
    recipe["configuration"] = json.dumps(job.settings, sort_keys=True)
    if stored is not None:
        check_recipe(job.out, stored, recipe)
        agent = AGENTS[job.kind].load(job.out / CHECKPOINT, envs, device=device, task=job.task)
        # Loading reseeds, which would replay the first episodes.
        agent.set_random_seed((job.seed * 1_000_003 + agent.num_timesteps) % 2**31)
        best_policy.act_by_latest(agent)
    else:
        policy = [] if job.kind == "pets" else ["MultiInputPolicy" if real.goal_space else "MlpPolicy"]
        own = {"task": job.task, "data": start, "seed": job.seed, "device": device}
        agent = AGENTS[job.kind](*policy, envs, **own, **job.settings)
        agent.recipe = recipe
    agent.inputs = inputs | agent_recipe(agent.task, start, job.settings.get("model_settings", {}))
    check_same((stored or {}).get("inputs", {}), agent.inputs)
    if job.steps < 1 or job.steps + len(start or ()) <= agent.learning_starts:
        raise InputError(
            f"--steps must be more than {agent.learning_starts}, the random steps that come first."
        )
    return agent


def stored_agent(out: Path) -> dict[str, Any]:
    """Its attributes."""
    with reading(out / CHECKPOINT, "dynuq agent", (ValueError,)):
        return load_from_zip_file(out / CHECKPOINT, device="cpu")[0] or {}


def check_recipe(out: Path, stored: dict[str, Any], recipe: dict[str, Any]) -> None:
    for name, value in ({"configuration": "{}"} | stored.get("recipe", {"agent": None})).items():
        if recipe.get(name) != (present_name(value) if name == "env" else value):
            raise InputError(
                f"'{out}' was started with another {name.replace('_rows', '')} ({value}).\n"
                "Resume with the same options, or choose another --out."
            )
