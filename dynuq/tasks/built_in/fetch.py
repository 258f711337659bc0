"""The Tasks of Gymnasium-Robotics' Fetch environments, with sparse rewards."""

from dataclasses import replace
from math import inf, pi
from typing import Any

from dynuq.physics import Mirror, Physics, Scale
from dynuq.task import Space, Task
from dynuq.tasks.goals import reaching
from dynuq.tasks.shaping import ShapedDistance

STEP_SECONDS = 0.04
PUCK_FRICTION = 0.1 * 9.81  # the deceleration of FetchSlide's puck

_RADIUS = 0.05
_GRIPPER, _BLOCK = (0, 1, 2), (3, 4, 5)
_PUSHING = ShapedDistance(_BLOCK, _GRIPPER, push_distance=0.06)
_START_X, _START_Y = 1.3419, 0.7491  # of the gripper
_RESTING = 0.425  # the height of the block's centre on the table
_FINGERS = ("right_finger", "left_finger")
_FINGER_VELOCITIES = ("right_finger_velocity", "left_finger_velocity")


def _xyz(*names: str) -> list[str]:
    return [f"{name}_{axis}" for name in names for axis in "xyz"]


def _striking_cost(obs: Any, action: Any, next_obs: Any, goal: Any) -> Any:
    """As for pushing, but from where friction will stop the puck, which is far beyond a plan's end."""
    # The observed velocities are for one step, and the puck's is relative to the gripper's.
    velocity = (next_obs[..., 14:16] + next_obs[..., 20:22]) / STEP_SECONDS
    way, squares = goal[..., :2] - next_obs[..., 3:5], 0.0
    for sign in (1, -1):  # MuJoCo's friction cone is a pyramid, so friction slows x + y and x - y apart
        speed = velocity[..., 0] + sign * velocity[..., 1]
        squares += (way[..., 0] + sign * way[..., 1] - speed * abs(speed) / (2 * PUCK_FRICTION)) ** 2 / 2
    behind = _PUSHING.way_to_hold(next_obs, goal).clip(
        max=0.2
    )  # capped, so as not to hold back a puck that leaves
    return squares**0.5 + behind


def _touching(env: Any) -> bool:
    """Whether MuJoCo lists a contact between the object and the robot, at the end of a step."""
    model, data = env.unwrapped.model, env.unwrapped.data
    trees = model.body_rootid[model.geom_bodyid[data.contact.geom]].tolist()
    pair = [model.body("object0").id, model.body("robot0:base_link").id]
    return pair in trees or pair[::-1] in trees


def _height_of(goal: Any) -> str:
    return "in the air" if goal[2] > _RESTING + 0.005 else "on the table"


# Positions, offsets, velocities and the move flip on a mirror's axis. Angles and spins flip on the other two.
_FRONT_TO_BACK = Mirror([0, 3, 6, 12, 13, 14, 18, 19, 20], [0], about={0: _START_X, 3: _START_X})
_LEFT_TO_RIGHT = Mirror(
    [1, 4, 7, 11, 13, 15, 17, 19, 21], [1], about={1: _START_Y, 4: _START_Y}, swap=[(9, 10), (23, 24)]
)

# All of this holds only nearly: the arm's reach and the table's edges are not the same everywhere.
_BLOCK_ON_A_TABLE = Physics(
    mirrors=[_LEFT_TO_RIGHT, _FRONT_TO_BACK],
    ignored=[0, 1, 3, 4],
    scales=[
        Scale([6, 7, 8], 0.02),
        Scale([6, 7, 8], 0.06),
        Scale([2], 0.04, about=_RESTING),
        Scale([5], 0.02, about=_RESTING),
        Scale([14, 15, 16], 0.01),
        Scale([17, 18, 19], 0.05),
    ],
    periods=dict.fromkeys([11, 12, 13], pi / 2),
    workspace={5: (0.40, None)},
)

# The puck is round, and the arm's reach decides how far forward it can follow.
_PUCK_ON_A_TABLE = replace(
    _BLOCK_ON_A_TABLE,
    mirrors=[_LEFT_TO_RIGHT],
    ignored=[1, 3, 4, 13],
    periods={},
    workspace={5: (0.39, None)},
)

FETCH_REACH = Task(
    "FetchReach",
    observation_names=(*_xyz("gripper"), *_FINGERS, *_xyz("gripper_velocity"), *_FINGER_VELOCITIES),
    action_names=(*_xyz("move"), "grip"),
    observation_space=Space((-inf,) * 10, (inf,) * 10, "float64"),
    action_space=Space((-1.0,) * 4, (1.0,) * 4),
    goal_space=Space((-inf,) * 3, (inf,) * 3, "float64"),
    time_limit=50,
    **reaching(_GRIPPER, _RADIUS),
    cost=ShapedDistance(_GRIPPER),
    physics=Physics(mirrors=[Mirror([1, 6], [1], about={1: _START_Y}, swap=[(3, 4), (8, 9)])]),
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
    object_position=_BLOCK,
    angles=(11, 12, 13),
    derived={6: (3, 0), 7: (4, 1), 8: (5, 2)},
    observation_space=Space((-inf,) * 25, (inf,) * 25, "float64"),
    **reaching(_BLOCK, _RADIUS),
    cost=ShapedDistance(_BLOCK, _GRIPPER),
    touching=_touching,
    physics=_BLOCK_ON_A_TABLE,
    goal_kind=_height_of,
)

FETCH_PUSH = replace(
    FETCH_PICK_AND_PLACE,
    name="FetchPush",
    cost=_PUSHING,
    goal_kind=None,
)

FETCH_SLIDE = replace(
    FETCH_PUSH,
    name="FetchSlide",
    cost=_striking_cost,
    physics=_PUCK_ON_A_TABLE,
)
