"""A planner's cost for a goal that a sparse reward hides: distances that lead to it from afar."""

from dataclasses import dataclass, replace
from typing import Any

from dynuq.task import Task
from dynuq.tasks.goals import Within, columns_of, distance

PLANNING: dict[str, Any] = {"horizon": 10, "penalty": 2.0}
LEARNING: dict[str, Any] = {
    "refit_every": 500,
    "planner_settings": {"optimizer": {"candidates": 64}},
    "exploration": {"bursts": 0.09, "burst_size": 0.5, "noise": 0.1, "penalty": 1.0},
}
"""The settings of a planner and of PETS that go with a shaped distance."""

_CARRYING, _PUSHING = 2.0, 0.5  # weights of the effector's distance; a stronger pull would spoil a push
# The members disagree on where a push ends by up to half its length, though each next step corrects it. At
# the usual weight, the penalty for that would keep the effector waiting behind the object.
_BOLDER = 4.0
_FADING = 1 / 6  # of the push's distance; nearer to the goal, the effector stops pushing


@dataclass(frozen=True)
class ShapedDistance:
    """The object's distance from the goal, and some of the effector's from where it takes hold of it."""

    achieved: tuple[int, ...]
    effector: tuple[int, ...] = ()
    push_distance: float = 0.0
    weight: float = 1.0

    def __call__(self, obs: Any, action: Any, next_obs: Any, goal: Any) -> Any:
        way = distance(columns_of(next_obs, self.achieved), goal)
        if not self.effector:
            return self.weight * way
        pull = _PUSHING if self.push_distance else _CARRYING
        return self.weight * (way + pull * self.way_to_hold(next_obs, goal))

    def way_to_hold(self, obs: Any, goal: Any) -> Any:
        """The effector's distance from the object or, to push, from its far side as seen from the goal."""
        place = columns_of(obs, self.achieved)
        if behind := self.push_distance:
            place = place + behind * (place - goal) / (distance(place, goal)[..., None] + _FADING * behind)
        return distance(columns_of(obs, self.effector), place)


def with_shaped_cost(task: Task) -> Task:
    """If the reward is known to fall with the goal's distance, and the Task gives neither it nor a cost."""
    if task.goal_radius is None or task.cost or task.reward:
        return task
    learning = {"learning_starts": 500, **LEARNING, **task.learning}  # `discover` needs so many rows
    task = replace(task, planning={**PLANNING, **task.planning}, learning=learning)
    if not (achieved := tuple(task.achieved_goal)):
        return task
    effector = tuple(task.effector_position) if task.object_position == achieved else ()
    success = task.success or (Within(achieved, task.goal_radius) if task.goal_radius else None)
    weight = _BOLDER if effector and task.push_distance else 1.0
    return replace(task, cost=ShapedDistance(achieved, effector, task.push_distance, weight), success=success)
