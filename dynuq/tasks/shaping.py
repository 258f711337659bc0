"""A planner's cost for a goal that a sparse reward hides: distances that lead to it from afar."""

from dataclasses import dataclass, replace
from typing import Any

from dynuq.task import Task
from dynuq.tasks.goals import distance

_CARRYING, _PUSHING = 2.0, 0.5  # weights of the effector's distance; a stronger pull would spoil a push
_FADING = 0.15  # of the push's distance; nearer to the goal, the effector stops pushing


@dataclass(frozen=True)
class ShapedDistance:
    """The object's distance from the goal, and some of the effector's from where it takes hold of it."""

    achieved: tuple[int, ...]
    effector: tuple[int, ...]
    push_distance: float

    def __call__(self, obs: Any, action: Any, next_obs: Any, goal: Any) -> Any:
        position = next_obs[..., list(self.achieved)]
        way = distance(position, goal)
        if not self.effector:
            return way
        effector = next_obs[..., list(self.effector)]
        if not self.push_distance:
            return way + _CARRYING * distance(effector, position)
        away = (position - goal) / (way[..., None] + _FADING * self.push_distance)
        return way + _PUSHING * distance(effector, position + self.push_distance * away)


@dataclass(frozen=True)
class _Within:
    achieved: tuple[int, ...]
    radius: float

    def __call__(self, obs: Any, action: Any, next_obs: Any, goal: Any) -> Any:
        return distance(next_obs[..., list(self.achieved)], goal) <= self.radius


def is_shaped(task: Task) -> bool:
    """Whether the reward is known to fall with the goal's distance, and the Task gives nothing else."""
    return task.goal_radius is not None and not (task.cost or task.reward)


def with_shaped_cost(task: Task) -> Task:
    """With a cost and a success, if it `is_shaped`."""
    if not (is_shaped(task) and task.achieved_goal):
        return task
    achieved = tuple(task.achieved_goal)
    effector = tuple(task.effector_position) if task.object_position == achieved else ()
    success = task.success or (_Within(achieved, task.goal_radius) if task.goal_radius else None)
    return replace(task, cost=ShapedDistance(achieved, effector, task.push_distance), success=success)
