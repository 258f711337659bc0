"""From a name to a running environment and its Task."""

import contextlib
import io
import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium as gym
import numpy as np

from dynuq._support.references import load_module
from dynuq._support.validation import Count, checked
from dynuq.envs.spaces import describe
from dynuq.envs.wrappers import ActionRepeat, Flattened, layer_of, with_flat_observations
from dynuq.errors import InputError
from dynuq.task import Task
from dynuq.tasks.resolve import ENV_IDS, TASKS

ALTERING_WRAPPERS = (gym.ObservationWrapper, gym.ActionWrapper, gym.RewardWrapper)


def make_env(env: str | gym.Env, render: bool = False, *, action_repeat: int = 1) -> gym.Env:
    """An environment as dynuq's commands see it. A dictionary of observations is flattened.

    Args:
        env: An environment, a built-in Task's name, a Gymnasium id, or `module:id` for an id that `module`
            registers.
        render: Whether an environment that is given by name can draw frames.
        action_repeat: Each action is held for so many steps, whose rewards are summed.
    """
    made = with_flat_observations(_named(env, render) if isinstance(env, str) else env)
    return made if checked("action_repeat", action_repeat, Count) == 1 else ActionRepeat(made, action_repeat)


def task_of(env: gym.Env) -> Task:
    """The environment's built-in Task or, without one, its name, spaces and time limit."""
    found = plain_task_of(env)
    if found.name in TASKS and _is_stock(env, found.name):
        return replace(TASKS[found.name].with_spaces_of(found), time_limit=found.time_limit)
    return found


def plain_task_of(env: gym.Env) -> Task:
    """The environment's name, spaces, columns' names and time limit."""
    name, limit = (
        (env.spec.id, env.spec.max_episode_steps) if env.spec else (type(env.unwrapped).__name__, None)
    )
    if held := layer_of(env, ActionRepeat):  # it is another system, to which no model of the plain one fits
        name, limit = f"{name} with --action-repeat {held.repeats}", limit and math.ceil(limit / held.repeats)
    task, flat = describe(name, env.observation_space, env.action_space, limit), layer_of(env, Flattened)
    named = flat and flat.observation_space == env.observation_space
    return replace(task, observation_names=flat.observation_names) if named else task


def task_of_spec(spec: Mapping[str, Any], observation_space: gym.Space, action_space: gym.Space) -> Task:
    """As `task_of`, from an `EnvSpec` as stored in a file, whose environment is never made."""
    name, limit = spec.get("id", ""), spec.get("max_episode_steps")
    try:
        found = describe(name, observation_space, action_space)
    except InputError:  # the data is flattened, so the spaces no longer describe it
        return Task(name, time_limit=limit)
    if (
        name in TASKS
        and not spec.get("additional_wrappers")
        and _has_stock_arguments(name, spec.get("kwargs") or {})
    ):
        with contextlib.suppress(InputError):  # a wrapper that the spec does not show has changed the columns
            assert found.observation_space and found.action_space
            TASKS[name].check_sizes(found.observation_space.size, found.action_space.size)
            found = TASKS[name].with_spaces_of(found)
    return replace(found, time_limit=limit)


def check_action_units(recorded: Task | None, real: Task, role: str) -> None:
    """One environment with two sets of bounds was wrapped once, so that its actions mean other things."""
    if not (recorded and recorded.name == real.name and recorded.action_space and real.action_space):
        return
    ours, theirs = (
        [list(space.low), list(space.high)] for space in (recorded.action_space, real.action_space)
    )
    if np.isfinite([*ours, *theirs]).all() and not np.allclose(ours, theirs):
        raise InputError(
            f"{role} has actions from {ours[0]} to {ours[1]}, and the environment from {theirs[0]} to "
            f"{theirs[1]}.\nUse the environment under the same wrappers, such as RescaleAction."
        )


def _named(name: str, render: bool) -> gym.Env:
    module, _, env_id = ENV_IDS.get(name, name).rpartition(":")
    if module:
        load_module(module)
    _register(env_id)
    try:
        return gym.make(env_id, render_mode="rgb_array") if render else gym.make(env_id)
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        raise InputError(f"environment {name!r} needs a package that is missing.\n{error}") from None
    except gym.error.Error as error:
        raise InputError(
            f"unknown environment {name!r}. {error}\n"
            "Use ObjectSlide, FetchPickAndPlace, a Gymnasium id, or module:id for one that you register."
        ) from None


def _register(env_id: str) -> None:
    """Gymnasium-Robotics and Shimmy register their environments when they are imported."""
    if env_id in gym.registry:
        return
    is_dm_control = env_id.startswith("dm_control/")
    if is_dm_control and not (find_spec("shimmy") and find_spec("dm_control")):
        raise InputError(
            f"environment {env_id!r} needs packages that are missing.\n"
            "Run in dynuq's folder: pip install '.[dm-control]'"
        )
    # One prints a notice about other environments, and the other warns if there is no screen.
    with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
        import_module("shimmy" if is_dm_control else "gymnasium_robotics")


def _has_stock_arguments(env_id: str, arguments: dict[str, Any]) -> bool:
    _register(env_id)
    shown = {"render_mode": None}
    return arguments | shown == gym.spec(env_id).kwargs | shown


def _is_stock(env: gym.Env, env_id: str) -> bool:
    """Other arguments, or a wrapper, may change what the columns mean or what is rewarded."""
    while isinstance(env, gym.Wrapper):
        altered = (env.observation_space, env.action_space) != (
            env.env.observation_space,
            env.env.action_space,
        )
        if altered or isinstance(env, ALTERING_WRAPPERS):
            return False
        env = env.env
    return env.spec is not None and _has_stock_arguments(env_id, env.spec.kwargs)
