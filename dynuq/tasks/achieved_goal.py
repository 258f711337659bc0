"""State that a goal environment keeps in `achieved_goal` alone, as AntMaze does with its position.

Such values follow the observation's own columns in a dataset, and the Task then has `goal_apart`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dynuq.task import Space, Task


def state_of(observation: Mapping[str, Any], task: Task) -> Any:
    """Of a goal dictionary, or of a batch of them. A state that is already whole stays as it is."""
    state, space = observation["observation"], task.observation_space
    if not (task.goal_apart and space and np.shape(state)[-1] < space.size):
        return state
    return np.concatenate([state, observation["achieved_goal"]], axis=-1, dtype=space.dtype)


def matches(states: np.ndarray, achieved: np.ndarray) -> np.ndarray:
    """[G, O]: whether a column of `achieved` [B, G] is one of `states` [B, O]."""
    return np.array([np.isclose(states, own[:, None], 1e-5, 1e-7).all(0) for own in achieved.T])


def may_be_apart(real: Task, given: Task | None = None) -> bool:
    """False without goals, and if a Task says where they are, or describes the observation alone."""
    if not (real.goal_space and real.observation_space) or real.achieved_goal:
        return False
    size = real.observation_space.size
    if given is None:
        return True
    stated = given.observation_space.size if given.observation_space else len(given.observation_names)
    return stated != size and max(given.achieved_goal, default=size) >= size


def with_goal_apart(task: Task) -> Task:
    """The Task of a goal environment, with the achieved goal as its observation's last columns."""
    own, goal = task.observation_space, task.goal_space
    assert own and goal
    names = [f"achieved_goal_{k}" for k in range(goal.size)] if task.observation_names else []
    unbounded = (np.inf,) * goal.size  # a goal's space need not hold every place that is achieved
    low, high = (*own.low, *np.negative(unbounded).tolist()), (*own.high, *unbounded)
    return replace(
        task,
        goal_apart=True,
        achieved_goal=range(own.size, own.size + goal.size),
        observation_space=Space(low, high, own.dtype),
        observation_names=(*task.observation_names, *names),
    )


def laid_out_like(real: Task, other: Task | None) -> Task:
    """An environment's Task, with its goal apart if a model's or a dataset's Task has it so."""
    return with_goal_apart(real) if other and other.goal_apart and may_be_apart(real) else real
