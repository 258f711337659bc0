"""`learn` and `offline`: train an agent into a folder that it can resume from."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import gymnasium as gym
from stable_baselines3.common.logger import configure

from dynuq._support.files import check_writable, write_text
from dynuq._support.progress import progress_bar, progress_lines
from dynuq.agents import estimate_return
from dynuq.collectors.instances import Instances, try_instances
from dynuq.envs.making import make_env, task_of
from dynuq.envs.video import Recorder, prepare_video
from dynuq.errors import InputError
from dynuq.jobs.agents.job import LearningJob
from dynuq.jobs.agents.log import LearningLog
from dynuq.jobs.agents.measure import PROGRESS_EPISODES, check_measurable, measure_policy, unmeasured
from dynuq.jobs.agents.record import MODEL, OF_A_FINISHED_RUN, RESULT, Record, read_curves, save_figure
from dynuq.jobs.agents.setups import acting_agent, set_up_offline, set_up_online
from dynuq.report.records import to_json

_VIDEO_EPISODES = 4


def learn(job: LearningJob) -> dict[str, Any]:
    """Learn until `job.steps`, and then measure the agent on fresh episodes."""
    _check_options(job)
    acts = job.kind != "mopo"
    with job.claim() as work, _instances_of(job) as open_env, ExitStack() as stack:
        record = job.record()
        setup = (set_up_online if acts else set_up_offline)(job, record, open_env)
        agent, test_envs = setup.agent, setup.test_envs
        if job.tensorboard:
            agent.set_logger(configure(str(job.tensorboard), ["tensorboard"]))
            stack.callback(agent.logger.close)
        measure = partial(measure_policy, test_envs, agent, seed=job.seed, task=agent.task)
        evaluate = partial(measure, job.eval_episodes, first=PROGRESS_EPISODES)

        work.make_room(OF_A_FINISHED_RUN)
        if job.video:
            job.video.unlink(missing_ok=True)
        with progress_bar("step" if acts else "update", job.steps, not job.label) as bar:
            report = progress_lines(f"{job.label}: step", job.steps) if job.label else bar
            log = LearningLog(job.out, setup, record, report, evaluate)
            agent.learn(max(job.steps - agent.num_timesteps, 0), log, reset_num_timesteps=False)

        facts = _choose_policy(job, agent, record, evaluate) if acts else _estimate(job, agent)
        result = (measure(job.episodes, progress=not job.label) if test_envs else unmeasured()) | facts

        if acts:  # the final measurement is the curve's last point
            log.add_evaluation(result)
            record.save(job.out, agent)
            save_figure(job.out, task_of(test_envs[0]).name, {job.kind.upper(): [read_curves(job.out)]})
        if agent.dynamics:
            agent.dynamics.save(job.out / MODEL, overwrite=True)
        write_text(job.out / RESULT, to_json(result))
        if job.video:
            recorder = Recorder(test_envs[0])
            measure_policy([recorder], agent, min(job.episodes, _VIDEO_EPISODES), job.seed)
            recorder.save(job.video)
    return result


def _choose_policy(
    job: LearningJob, agent: Any, record: Record, evaluate: Callable[[], Any]
) -> dict[str, Any]:
    """Make the agent act by its best policy, with a recalibrated model."""
    if record.earlier_best(agent):
        record.consider_policy(agent, evaluate()["mean_return"])
    policy_steps = record.act_by_best(agent)
    if job.model_settings.get("calibrate", True):
        agent.recalibrate()
    return {"real_steps": agent.real_steps, "policy_steps": policy_steps}


def _estimate(job: LearningJob, agent: Any) -> dict[str, Any]:
    estimate = estimate_return(agent.dynamics, agent, agent.transitions, task=agent.task, seed=job.seed)
    return {"real_steps": agent.real_steps, "estimate": asdict(estimate)}


def check_runs(runs: Sequence[LearningJob]) -> Instances:
    """Refuse what `learn` would, before any run starts. They have one environment, which is tried."""
    _check_options(runs[0])
    with _instances_of(runs[0]) as open_env:
        first = open_env()
        found = try_instances(first, open_env)
        alone = found is not Instances.SEPARATE
        for run in runs:
            acting_agent(replace(run, device="cpu"), run.record(), first, [first], alone)
    return found


def _check_options(job: LearningJob) -> None:
    check_measurable(job.episodes, job.seed)
    if job.video:
        prepare_video(job.video, job.overwrite or job.resumes)
    if job.tensorboard:
        if not find_spec("tensorboard"):
            raise InputError("--tensorboard needs a package that is missing.\nRun: pip install tensorboard")
        check_writable(job.tensorboard)


@contextmanager
def _instances_of(job: LearningJob) -> Iterator[Callable[..., gym.Env]]:
    """A function that opens one. All stay open to the end, since closing one may switch a shared rig off."""
    make = partial(make_env, str(job.env), action_repeat=job.action_repeat)
    with ExitStack() as stack:
        yield lambda render=False: stack.enter_context(closing(make(render)))
