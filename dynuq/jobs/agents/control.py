"""Plan through a stored model in the real environment."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from dynuq.agents.planning.planner import Planner
from dynuq.envs.making import check_action_units, make_env, task_of
from dynuq.envs.timing import time_step_of
from dynuq.envs.video import Recorder, prepare_video
from dynuq.jobs.agents.measure import check_measurable, measure_policy
from dynuq.jobs.runs.folder import read_run
from dynuq.models.storage.user_functions import NO_CODE, UserFunctions
from dynuq.tasks.achieved_goal import laid_out_like
from dynuq.tasks.resolve import complete_task
from dynuq.training.engine.members.hardware import choose_device


def control(
    env_name: str,
    run: Path,
    episodes: int,
    seed: int,
    *,
    planner: str | None = None,
    candidates: int | None = None,
    iterations: int | None = None,
    task: str | None = None,
    video: Path | None = None,
    device: str = "auto",
    overwrite: bool = False,
    code: UserFunctions = NO_CODE,
    **planning: Any,
) -> dict[str, Any]:
    """Plan through a stored model. `planning` are `Planner`'s keywords. What is None is left to the Task."""
    optimizer = {"name": planner, "candidates": candidates, "iterations": iterations}
    if video:
        prepare_video(video, overwrite)
    model = read_run(run, code)[0].to(choose_device(device))
    model.features.check_simulates()

    with closing(make_env(env_name, render=bool(video))) as env:
        check_measurable(env, episodes, seed)
        real = laid_out_like(task_of(env), model.task)
        assert real.observation_space and real.action_space
        model.features.check_origin(
            "the environment", real.name, real.observation_space.size, real.action_space.size
        )
        model.features.check_time_step(time_step_of(env), "the environment")
        if task is None:
            check_action_units(model.task, real, "the model")
        # A model of plain data has no Task, but the environment may.
        known = complete_task(model.task if model.task and model.task.name else real, task).with_spaces_of(
            real
        )
        policy = Planner(
            model, optimizer, task=replace(known, time_limit=real.time_limit), seed=seed, **planning
        )
        recorder = Recorder(env)
        measured = measure_policy([recorder if video else env], policy, episodes, seed, known, progress=True)
        if video:
            recorder.save(video)
    return measured
