"""Plan through a stored model in the real environment."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym

from dynuq import formats
from dynuq.agents.planning.planner import Planner
from dynuq.envs.making import check_action_units, make_env
from dynuq.envs.video import Recorder, prepare_video
from dynuq.errors import InputError
from dynuq.jobs.agents.adapting import Adapting
from dynuq.jobs.agents.measure import check_measurable, checked_task_of, measure_policy
from dynuq.jobs.runs.folder import read_run
from dynuq.jobs.runs.split import Origin
from dynuq.models.storage.user_functions import NO_CODE, UserFunctions
from dynuq.tasks.resolve import overridden, whole
from dynuq.training.engine.members.hardware import choose_device
from dynuq.transitions import Transitions


def control(
    env_name: str,
    run: Path,
    episodes: int,
    seed: int,
    *,
    optimizer: dict[str, Any] | None = None,
    action_repeat: int = 1,
    task: str | None = None,
    adapt: bool = False,
    val: Path | None = None,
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
    if val and not adapt:
        raise InputError("--val is for the monitor that --adapt runs.\nAdd --adapt, or leave --val out.")
    model, origins = read_run(run, code)
    model.to(choose_device(device)).features.check_simulates()
    held_out = _held_out(val, origins.get("val")) if adapt else None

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
        acted_in: gym.Env = recorder if video else env
        adapting = Adapting(acted_in, policy, model, held_out) if held_out else None
        measured = measure_policy([adapting or acted_in], policy, episodes, seed, known, progress=True)
        if video:
            recorder.save(video)
    if policy.deadline:
        measured["late_steps"] = policy.late
    return measured | ({"alarms": adapting.alarms} if adapting else {})


def _held_out(given: Path | None, recorded: Origin | None) -> Transitions:
    if given:
        return formats.read(given)
    fix = "Give transitions of the unchanged system that the model has not trained on, with --val FILE."
    if not recorded:
        raise InputError(f"--adapt needs validation data, and this model records none.\n{fix}")
    try:
        return recorded.take(recorded.find(formats.read), formats.read)
    except InputError:
        raise InputError(
            f"the run's validation data in '{recorded.path}' is gone or has changed.\n{fix}"
        ) from None
