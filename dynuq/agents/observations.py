"""Between Gymnasium's observations, flat or goal dictionaries, and a model's states and goals."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from dynuq.envs.spaces import to_gym
from dynuq.errors import InputError
from dynuq.task import Task


def unpack(observation: Any) -> tuple[Any, Any]:
    """The state, and the goal or None."""
    if isinstance(observation, Mapping):
        return observation["observation"], observation["desired_goal"]
    return observation, None


def pack(task: Task, state: Any, goal: Any) -> Any:
    """The inverse of `unpack`, for arrays or tensors."""
    if goal is None:
        return state
    return {"observation": state, "achieved_goal": state[..., list(task.achieved_goal)], "desired_goal": goal}


def observation_space(task: Task) -> gym.Space[Any]:
    if task.goal_space is None:
        return to_gym(task.observation_space)
    if len(task.achieved_goal) != task.goal_space.size:
        raise InputError(
            "a goal environment needs a Task that says which observation columns are the achieved goal.\n"
            "Pass task=dynuq.Task(name, achieved_goal=[...], reward=...)."
        )
    goals = {name: to_gym(task.goal_space) for name in ("achieved_goal", "desired_goal")}
    return gym.spaces.Dict(goals | {"observation": to_gym(task.observation_space)})
