"""Between Gymnasium's spaces and a Task's plain ones."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from dynuq.envs.wrappers import brief, check_state
from dynuq.errors import InputError
from dynuq.task import Space, Task
from dynuq.tasks.goals import GOAL_KEYS


def describe(name: str, observation: gym.Space, action: gym.Space, time_limit: int | None = None) -> Task:
    """A Task that holds an environment's spaces and time limit."""
    goal = None
    if isinstance(observation, spaces.Dict) and set(observation.keys()) == GOAL_KEYS:
        goal, observation = observation["desired_goal"], observation["observation"]
    if goal is not None and not isinstance(goal, spaces.Box):
        raise InputError(
            f"{name}'s goal is {brief(goal)}; dynuq takes goals that are a Box.\n"
            "Wrap the environment in gymnasium.wrappers.FlattenObservation."
        )
    if isinstance(observation, spaces.Dict):
        raise InputError(
            f"{name}'s observations are dictionaries, which a VecEnv's members must flatten themselves.\n"
            "Make each environment with dynuq.envs.make_env."
        )
    check_state(f"{name}'s observation space", observation)
    if not (_is_flat_box(action) or isinstance(action, spaces.Discrete)):
        raise InputError(
            f"{name}'s action space is {brief(action)}; dynuq takes a flat Box or Discrete.\n"
            "Wrap the environment in gymnasium.wrappers.TransformAction."
        )
    return Task(
        name,
        observation_space=_plain(observation),
        action_space=_plain(action),
        goal_space=None if goal is None else _plain(goal),
        time_limit=time_limit,
    )


def to_gym(space: Space | None) -> gym.Space[Any]:
    assert space is not None
    if space.discrete:
        return spaces.Discrete(int(space.high[0] - space.low[0]) + 1, start=int(space.low[0]))
    dtype = np.dtype(space.dtype).type
    return spaces.Box(np.array(space.low, dtype), np.array(space.high, dtype), dtype=dtype)


def _is_flat_box(space: gym.Space) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 1


def _plain(space: gym.Space) -> Space:
    if isinstance(space, spaces.Discrete):
        return Space((int(space.start),), (int(space.start + space.n - 1),), "int64", discrete=True)
    assert isinstance(space, spaces.Box)
    return Space(tuple(space.low.ravel().tolist()), tuple(space.high.ravel().tolist()), str(space.dtype))


def observation_space_of(task: Task) -> gym.Space[Any]:
    if task.goal_space is None:
        return to_gym(task.observation_space)
    if len(task.achieved_goal) != task.goal_space.size:
        raise InputError(
            "a goal environment needs a Task that says which observation columns are the achieved goal.\n"
            "Pass task=dynuq.Task(name, achieved_goal=[...], reward=...)."
        )
    goals = {name: to_gym(task.goal_space) for name in ("achieved_goal", "desired_goal")}
    space = task.observation_space
    if space and task.goal_apart:
        own = slice(-task.goal_space.size)
        space = replace(space, low=space.low[own], high=space.high[own])
    return gym.spaces.Dict(goals | {"observation": to_gym(space)})
