"""Plan through a stored model in the real environment."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from dynuq.agents.planning.planner import Planner
from dynuq.envs.making import check_action_units, make_env
from dynuq.envs.video import Recorder, prepare_video
from dynuq.jobs.agents.measure import check_measurable, checked_task_of, measure_policy
from dynuq.jobs.runs.folder import read_run
from dynuq.models.storage.user_functions import NO_CODE, UserFunctions
from dynuq.tasks.resolve import overridden, whole
from dynuq.training.engine.members.hardware import choose_device


def control(
    env_name: str,
    run: Path,
    episodes: int,
    seed: int,
    *,
    optimizer: dict[str, Any] | None = None,
    action_repeat: int = 1,
    task: str | None = None,
    video: Path | None = None,
    device: str = "auto",
    overwrite: bool = False,
    code: UserFunctions = NO_CODE,
    **planning: Any,
) -> dict[str, Any]:
    """Plan through a stored model. `planning` are `Planner`'s keywords. What is None is left to the Task."""
    check_measurable(episodes, seed)
    if video:
        prepare_video(video, overwrite)
    model = read_run(run, code)[0].to(choose_device(device))
    model.features.check_simulates()

    with closing(make_env(env_name, bool(video), action_repeat=action_repeat)) as env:
        real = checked_task_of(env, model.features)
        if task is None:
            check_action_units(model.task, real, "the model")
        # A model of plain data has no Task, but the environment may.
        own = whole(model.task) if model.task and model.task.name else real
        known = overridden(own, task).with_spaces_of(real)
        policy = Planner(
            model, optimizer or {}, task=replace(known, time_limit=real.time_limit), seed=seed, **planning
        )
        recorder = Recorder(env)
        measured = measure_policy([recorder if video else env], policy, episodes, seed, known, progress=True)
        if video:
            recorder.save(video)
    return measured
