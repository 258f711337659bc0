"""The sparse reward of goal environments. Written with operators alone, so it takes arrays or tensors."""

from typing import Any

GOAL_KEYS = {"observation", "achieved_goal", "desired_goal"}


def distance(first: Any, second: Any) -> Any:
    return ((first - second) ** 2).sum(-1) ** 0.5


def sparse_reward(achieved: Any, goal: Any, radius: float) -> Any:
    """[...]: 0 where `achieved` [..., G] is within `radius` of `goal` [..., G], else -1."""
    return (distance(achieved, goal) <= radius) * 1.0 - 1.0


def reaching(start: int, stop: int, radius: float) -> dict[str, Any]:
    """The fields of a Task whose goal is to bring these observation columns within `radius`."""
    return {
        "achieved_goal": range(start, stop),
        "reward": lambda obs, action, next_obs, goal: sparse_reward(next_obs[..., start:stop], goal, radius),
        "success": lambda obs, action, next_obs, goal: distance(next_obs[..., start:stop], goal) <= radius,
    }
