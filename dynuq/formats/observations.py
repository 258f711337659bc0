"""Observations that are dictionaries, as flat columns."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dynuq.errors import InputError
from dynuq.formats.columns.choice import column_names
from dynuq.task import Task
from dynuq.tasks.achieved_goal import is_apart, may_be_apart, with_goal_apart
from dynuq.tasks.goals import GOAL_KEYS
from dynuq.transitions import Transitions


class Flat(NamedTuple):
    """`names` is empty unless the columns come from a dictionary's keys."""

    values: np.ndarray
    names: list[str]
    goals: np.ndarray | None = None
    achieved: np.ndarray | None = None


def flatten(observations: Any) -> Flat:
    """[B, ...] arrays, or a dictionary of them. A goal dictionary gives its observation and goal."""
    if isinstance(observations, Mapping) and observations.keys() == GOAL_KEYS:
        goals, achieved = (flatten(observations[key]).values for key in ("desired_goal", "achieved_goal"))
        return flatten(observations["observation"])._replace(goals=goals, achieved=achieved)
    leaves = list(_leaves("", observations))
    names = column_names({key: block.shape[1] for key, block in leaves if key})
    return Flat(np.concatenate([block for _, block in leaves], axis=1), names)


def with_achieved(data: Transitions, before: np.ndarray | None, after: np.ndarray | None) -> Transitions:
    """With each row's achieved goals as further columns, if the observations do not hold them."""
    if before is None or after is None or not may_be_apart(task := data.spaces()):
        return data
    if not is_apart(data.observations, before):
        return data
    task = replace(
        data.task or Task(""), observation_space=task.observation_space, goal_space=task.goal_space
    )
    return data.replace(
        observations=np.hstack([data.observations, before], dtype=data.observations.dtype),
        next_observations=np.hstack([data.next_observations, after], dtype=data.observations.dtype),
        task=with_goal_apart(task),
    )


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
