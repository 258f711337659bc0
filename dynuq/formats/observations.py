"""Observations that are dictionaries, as flat columns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dynuq.errors import InputError
from dynuq.task import Task
from dynuq.tasks.achieved_goal import matches, may_be_apart, with_goal_apart
from dynuq.tasks.goals import GOAL_KEYS
from dynuq.tasks.observations import column_names, leaves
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
    blocks = {key: _columns(key, np.asarray(array)) for key, array in leaves(observations)}
    names = column_names({key: block.shape[1] for key, block in blocks.items() if key})
    return Flat(np.hstack([*blocks.values()]), names)


def with_achieved(data: Transitions, before: np.ndarray | None, after: np.ndarray | None) -> Transitions:
    """With each row's achieved goals as further columns, if the observations do not hold them."""
    if before is None or after is None or not may_be_apart(task := data.spaces()):
        return data
    if matches(data.observations, before).any(1).all():
        return data
    task = replace(
        data.task or Task(""), observation_space=task.observation_space, goal_space=task.goal_space
    )
    return data.replace(
        observations=np.hstack([data.observations, before], dtype=data.observations.dtype),
        next_observations=np.hstack([data.next_observations, after], dtype=data.observations.dtype),
        task=with_goal_apart(task),
    )


def _columns(key: str, array: np.ndarray) -> np.ndarray:
    if array.ndim > 2:
        raise InputError(
            f"{key or 'an observation'} has shape {array.shape[1:]}, and dynuq takes flat states only."
        )
    return array.reshape(len(array), -1)
