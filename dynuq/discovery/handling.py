"""Whether an object has to be carried to its goals, or can be pushed there, and from how far."""

import numpy as np

from dynuq.discovery.bodies import effector_step
from dynuq.task import Task
from dynuq.transitions import Transitions

_ALONE = 3.0  # steps of the effector, at which it cannot be holding the object
_BEYOND = 3.0  # times the spread of the object's resting places, at which a goal is none of them
_MARGIN = 1.3  # times the distance of a touch, so that the effector passes the object on its way round


def push_distance(task: Task, data: Transitions) -> float:
    """0 if many goals lie where the object never rests by itself, such as in the air."""
    if not task.effector_position or data.desired_goals is None or task.object_position != task.achieved_goal:
        return 0.0
    places, step = data.next_observations[:, task.object_position], effector_step(task, data)
    gaps = np.linalg.norm(places - data.next_observations[:, task.effector_position], axis=1)
    moves = task.moves(data.observations, data.next_observations)
    alone = ~moves & (gaps > _ALONE * step) & task.physics.within_workspace(data.next_observations)
    low, middle, high = np.quantile(places[alone if alone.any() else ~moves], (0.1, 0.5, 0.9), axis=0)
    if (np.quantile(np.abs(data.desired_goals - middle), 0.75, axis=0) > step + _BEYOND * (high - low)).any():
        return 0.0
    pushed = task.moves(data.observations / 10, data.next_observations / 10) & (gaps < _ALONE * step)
    return float(f"{_MARGIN * (np.median(gaps[pushed]) if pushed.any() else step):.2g}")
