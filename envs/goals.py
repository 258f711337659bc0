"""The sparse reward of goal environments. Written with operators alone, so it takes arrays or tensors."""

from typing import Any


def sparse_reward(achieved: Any, goal: Any, radius: float) -> Any:
    """[...]: 0 where `achieved` [..., G] is within `radius` of `goal` [..., G], else -1."""
    return (((achieved - goal) ** 2).sum(-1) <= radius**2) * 1.0 - 1.0
