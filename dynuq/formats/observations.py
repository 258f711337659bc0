"""Observations that are dictionaries, as flat columns."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from dynuq.envs.goals import GOAL_KEYS
from dynuq.errors import InputError


class Flat(NamedTuple):
    """`names` is empty unless the columns come from a dictionary's keys."""

    values: np.ndarray
    names: list[str]
    goals: np.ndarray | None = None


def flatten(observations: Any) -> Flat:
    """[B, ...] arrays, or a dictionary of them. A goal dictionary gives its observation and goal."""
    if isinstance(observations, Mapping) and observations.keys() == GOAL_KEYS:
        return flatten(observations["observation"])._replace(
            goals=flatten(observations["desired_goal"]).values
        )
    leaves = list(_leaves("", observations))
    names = [
        f"{key}_{k}" if block.shape[1] > 1 else key
        for key, block in leaves
        for k in range(block.shape[1])
        if key
    ]
    return Flat(np.concatenate([block for _, block in leaves], axis=1), names)


def _leaves(key: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, Mapping | tuple):
        for name, item in sorted(value.items()) if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(f"{key}.{name}" if key else str(name), item)
    elif (array := np.asarray(value)).ndim > 2:
        raise InputError(
            f"{key or 'an observation'} has shape {array.shape[1:]}, and dynuq takes flat states only."
        )
    else:
        yield key, array.reshape(len(array), -1)
