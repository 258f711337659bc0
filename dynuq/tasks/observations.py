"""Between Gymnasium's observations, flat or goal dictionaries, and a model's states and goals."""

from collections.abc import Mapping
from typing import Any

from dynuq.task import Task
from dynuq.tasks.achieved_goal import state_of


def unpack(observation: Any, task: Task) -> tuple[Any, Any]:
    """The state, and the goal or None."""
    if isinstance(observation, Mapping):
        return state_of(observation, task), observation["desired_goal"]
    return observation, None


def pack(task: Task, state: Any, goal: Any) -> Any:
    """The inverse of `unpack`, for arrays or tensors."""
    if goal is None:
        return state
    own = state[..., : -len(task.achieved_goal)] if task.goal_apart else state
    return {"observation": own, "achieved_goal": state[..., list(task.achieved_goal)], "desired_goal": goal}
