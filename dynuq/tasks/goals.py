"""The sparse reward of goal environments. Written with operators alone, so it takes arrays or tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

GOAL_KEYS = {"observation", "achieved_goal", "desired_goal"}


def columns_of(values: Any, columns: Sequence[int]) -> Any:
    """By a slice if they lie side by side, since a list would have to be sent to a GPU at every call."""
    first, count = columns[0] if len(columns) else 0, len(columns)
    is_run = first >= 0 and list(columns) == list(range(first, first + count))
    return values[..., slice(first, first + count) if is_run else list(columns)]


def distance(first: Any, second: Any) -> Any:
    return ((first - second) ** 2).sum(-1) ** 0.5


def sparse_reward(achieved: Any, goal: Any, radius: float) -> Any:
    """[...]: 0 where `achieved` [..., G] is within `radius` of `goal` [..., G], else -1."""
    return (distance(achieved, goal) <= radius) * 1.0 - 1.0


@dataclass(frozen=True)
class Within:
    """Whether a step ends at its goal. Not a closure, so that it can be pickled, and is equal to its copy."""

    achieved: tuple[int, ...]
    radius: float

    def __call__(self, obs: Any, action: Any, next_obs: Any, goal: Any) -> Any:
        return distance(columns_of(next_obs, self.achieved), goal) <= self.radius


class _Reward(Within):
    def __call__(self, obs: Any, action: Any, next_obs: Any, goal: Any) -> Any:
        return sparse_reward(columns_of(next_obs, self.achieved), goal, self.radius)


def reaching(achieved: tuple[int, ...], radius: float) -> dict[str, Any]:
    """The fields of a Task whose goal is to bring these observation columns within `radius`."""
    return {
        "achieved_goal": achieved,
        "reward": _Reward(achieved, radius),
        "success": Within(achieved, radius),
    }
