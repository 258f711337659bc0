"""The Tasks of Gymnasium-Robotics' Fetch environments, with sparse rewards."""

from dataclasses import replace
from math import inf
from typing import Any

from dynuq.envs.goals import distance, reaching
from dynuq.task import Space, Task

_RADIUS = 0.05
_FINGERS = ("right_finger", "left_finger")
_FINGER_VELOCITIES = ("right_finger_velocity", "left_finger_velocity")


def _xyz(*names: str) -> list[str]:
    return [f"{name}_{axis}" for name in names for axis in "xyz"]


def _reaching_cost(obs: Any, action: Any, next_obs: Any, goal: Any) -> Any:
    return distance(next_obs[..., 0:3], goal)


def _carrying_cost(obs: Any, action: Any, next_obs: Any, goal: Any, reach_weight: float = 2.0) -> Any:
    """The object's distance from the goal, and some of the gripper's from the object."""
    gripper, block = next_obs[..., 0:3], next_obs[..., 3:6]
    return distance(block, goal) + reach_weight * distance(gripper, block)


def _striking_cost(obs: Any, action: Any, next_obs: Any, goal: Any) -> Any:
    return _carrying_cost(obs, action, next_obs, goal, reach_weight=0.1)


def _touching(env: Any) -> bool:
    """Whether MuJoCo lists a contact between the object and the robot, at the end of a step."""
    model, data = env.unwrapped.model, env.unwrapped.data
    trees = model.body_rootid[model.geom_bodyid[data.contact.geom]].tolist()
    pair = [model.body("object0").id, model.body("robot0:base_link").id]
    return pair in trees or pair[::-1] in trees


FETCH_REACH = Task(
    "FetchReach",
    observation_names=(*_xyz("gripper"), *_FINGERS, *_xyz("gripper_velocity"), *_FINGER_VELOCITIES),
    action_names=(*_xyz("move"), "grip"),
    observation_space=Space((-inf,) * 10, (inf,) * 10, "float64"),
    action_space=Space((-1.0,) * 4, (1.0,) * 4),
    goal_space=Space((-inf,) * 3, (inf,) * 3, "float64"),
    time_limit=50,
    **reaching(0, 3, _RADIUS),
    cost=_reaching_cost,
    planning={"horizon": 5},
)

FETCH_PICK_AND_PLACE = replace(
    FETCH_REACH,
    name="FetchPickAndPlace",
    observation_names=(
        *_xyz("gripper", "object", "object_offset"),
        *_FINGERS,
        *_xyz("object_angle", "object_velocity", "object_spin", "gripper_velocity"),
        *_FINGER_VELOCITIES,
    ),
    object_position=(3, 4, 5),
    angles=(11, 12, 13),
    derived={6: (3, 0), 7: (4, 1), 8: (5, 2)},
    observation_space=Space((-inf,) * 25, (inf,) * 25, "float64"),
    **reaching(3, 6, _RADIUS),
    cost=_carrying_cost,
    touching=_touching,
    planning={"horizon": 10, "penalty": 7.0},
)

FETCH_PUSH = replace(FETCH_PICK_AND_PLACE, name="FetchPush")

FETCH_SLIDE = replace(
    FETCH_PICK_AND_PLACE,
    name="FetchSlide",
    cost=_striking_cost,
    planning={"horizon": 30, "penalty": 2.0},
)
