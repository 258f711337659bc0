"""Between Gymnasium's observations, flat or dictionaries, and a model's states and goals."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dynuq.task import Task
from dynuq.tasks.achieved_goal import state_of

_GOALS = ("achieved_goal", "desired_goal")


def unpack(observation: Any, task: Task) -> tuple[Any, Any]:
    """The state, and the goal or None."""
    if isinstance(observation, Mapping) and not _has_whole_state(observation, task):
        observation = flattened(observation)
    if isinstance(observation, Mapping):
        return state_of(observation, task), observation["desired_goal"]
    return observation, None


def _has_whole_state(observation: Mapping[str, Any], task: Task) -> bool:
    """Whether it is a goal dictionary whose other keys add nothing to its `observation`."""
    state = observation.get("observation", {})
    if "desired_goal" not in observation or isinstance(state, Mapping):
        return False
    size = task.observation_space.size if task.observation_space else 0
    return np.shape(state)[-1:] >= (size - task.goal_apart * len(task.achieved_goal),)


def pack(task: Task, state: Any, goal: Any) -> Any:
    """The inverse of `unpack`, for arrays or tensors."""
    if goal is None:
        return state
    own = state[..., : -len(task.achieved_goal)] if task.goal_apart else state
    return {"observation": own, "achieved_goal": state[..., list(task.achieved_goal)], "desired_goal": goal}


def flattened(observation: Any, dtype: Any = None) -> Any:
    """One observation or a batch, with a dictionary's arrays side by side. Goals stay apart."""
    if not isinstance(observation, Mapping):
        return observation
    parts = state_part(observation)
    arrays = [array for _, array in leaves(parts)]
    if len(parts) < len(observation) and len(arrays) == 1 and arrays[0] is parts.get("observation"):
        return observation
    batched = max(map(np.ndim, arrays)) > 1
    state = (np.column_stack if batched else np.hstack)(arrays)
    state = state.astype(dtype or state.dtype)
    goals = {key: observation[key] for key in observation if key not in parts}
    return goals | {"observation": state} if goals else state


def state_part(whole: Mapping[str, Any]) -> dict[str, Any]:
    """A dictionary of arrays or of spaces, without the two goals if it has both."""
    has_goals = {*_GOALS} < {*whole}
    return {key: whole[key] for key in whole if not (has_goals and key in _GOALS)}


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """What nested dictionaries and tuples hold, in the order of the keys, with names like "arm.angle"."""
    if not isinstance(value, Mapping | tuple):
        yield key, value
        return
    for name, item in sorted(value.items()) if isinstance(value, Mapping) else enumerate(value):
        yield from leaves(item, f"{key}.{name}" if key else str(name))


def column_names(widths: Mapping[str, int]) -> list[str]:
    """Of arrays side by side. Column 2 of `log` is `log_2`."""
    return [f"{name}_{k}" if width > 1 else name for name, width in widths.items() for k in range(width)]
