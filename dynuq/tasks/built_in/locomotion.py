"""The Tasks of Gymnasium's MuJoCo runners, at their default settings.

Their true rewards need the distance covered, which is not observed. The mean velocity of a step is near it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from dynuq.physics import Mirror, Physics
from dynuq.task import Space, Task

if TYPE_CHECKING:
    from torch import Tensor

_ANT_FORCES, _HUMANOID_FORCES = slice(27, 105), slice(270, 348)
_HUMANOID_INERTIAS, _HUMANOID_VELOCITIES = slice(45, 175), slice(175, 253)


def _running(obs: Tensor, action: Tensor, next_obs: Tensor, velocity: int, effort: float) -> Tensor:
    return (obs[..., velocity] + next_obs[..., velocity]) / 2 - effort * action.square().sum(-1)


def _hopper_fell(obs: Tensor, action: Tensor, next_obs: Tensor, goal: None) -> Tensor:
    upright = (next_obs[..., 0] > 0.7) & (next_obs[..., 1].abs() < 0.2)
    return ~(upright & (next_obs[..., 1:].abs() < 100).all(-1))


def _hopper_reward(obs: Tensor, action: Tensor, next_obs: Tensor, goal: None) -> Tensor:
    return _running(obs, action, next_obs, 5, 1e-3) + ~_hopper_fell(obs, action, next_obs, goal)


def _cheetah_reward(obs: Tensor, action: Tensor, next_obs: Tensor, goal: None) -> Tensor:
    return _running(obs, action, next_obs, 8, 0.1)


def _walker_fell(obs: Tensor, action: Tensor, next_obs: Tensor, goal: None) -> Tensor:
    return ~((next_obs[..., 0] > 0.8) & (next_obs[..., 0] < 2) & (next_obs[..., 1].abs() < 1))


def _walker_reward(obs: Tensor, action: Tensor, next_obs: Tensor, goal: None) -> Tensor:
    return _running(obs, action, next_obs, 8, 1e-3) + ~_walker_fell(obs, action, next_obs, goal)


def _ant_fell(obs: Tensor, action: Tensor, next_obs: Tensor, goal: None) -> Tensor:
    return ~((next_obs[..., 0] >= 0.2) & (next_obs[..., 0] <= 1))


def _ant_reward(obs: Tensor, action: Tensor, next_obs: Tensor, goal: None) -> Tensor:
    contact = 5e-4 * next_obs[..., _ANT_FORCES].clamp(-1, 1).square().sum(-1)
    return _running(obs, action, next_obs, 13, 0.5) - contact + ~_ant_fell(obs, action, next_obs, goal)


def _humanoid_fell(obs: Tensor, action: Tensor, next_obs: Tensor, goal: None) -> Tensor:
    return ~((next_obs[..., 0] > 1) & (next_obs[..., 0] < 2))


def _humanoid_velocity(obs: Tensor) -> Tensor:
    """Of the centre of mass, along x: the bodies' momenta over their mass.

    MuJoCo gives each body's velocity at that centre, and its mass times its offset from there.
    """
    inertia = obs[..., _HUMANOID_INERTIAS].unflatten(-1, (-1, 10))
    motion = obs[..., _HUMANOID_VELOCITIES].unflatten(-1, (-1, 6))
    mass, turning = inertia[..., 9], motion[..., 1] * inertia[..., 8] - motion[..., 2] * inertia[..., 7]
    return (mass * motion[..., 3] + turning).sum(-1) / mass.sum(-1)


def _humanoid_reward(obs: Tensor, action: Tensor, next_obs: Tensor, goal: None) -> Tensor:
    forward = 1.25 * (_humanoid_velocity(obs) + _humanoid_velocity(next_obs)) / 2
    contact = (5e-7 * next_obs[..., _HUMANOID_FORCES].square().sum(-1)).clamp(max=10)
    upright = ~_humanoid_fell(obs, action, next_obs, goal)
    return forward - 0.1 * action.square().sum(-1) - contact + 5 * upright


def _with_velocities(hidden: str, *joints: str) -> list[str]:
    return [*joints, *(f"{name}_velocity" for name in (hidden, *joints))]


def _each(prefixes: Sequence[str], suffixes: Sequence[str]) -> list[str]:
    return [f"{prefix}_{suffix}" for prefix in prefixes for suffix in suffixes]


def _in_space(joints: Sequence[str]) -> list[str]:
    """The columns of a body that floats freely, and of its joints."""
    pose = ["height", *_each(["orientation"], "wxyz"), *joints]
    return [*pose, *_each("xyz", ["velocity"]), *_each("xyz", ["spin"]), *_each(joints, ["velocity"])]


def _torques(count: int, most: float = 1.0) -> Space:
    return Space((-most,) * count, (most,) * count)


_LEG = ("thigh", "leg", "foot")
_WRENCH = _each(["torque", "force"], "xyz")
_ANT_BODIES = ["torso", *_each(["leg1", "leg2", "leg3", "leg4"], ["base", "upper", "lower"])]
_HUMANOID_JOINTS = [
    *_each(["abdomen"], "zyx"),
    *_each(["right", "left"], ["hip_x", "hip_z", "hip_y", "knee"]),
    *_each(["right", "left"], ["shoulder1", "shoulder2", "elbow"]),
]
_HUMANOID_BODIES = [
    *("torso", "waist", "pelvis"),
    *_each(["right", "left"], ["thigh", "shin", "foot"]),
    *_each(["right", "left"], ["upper_arm", "lower_arm"]),
]
_INERTIA = [*_each(["inertia"], ["xx", "yy", "zz", "xy", "xz", "yz"]), *_each(["moment"], "xyz"), "mass"]

HOPPER = Task(
    "Hopper",
    observation_names=_with_velocities("x", "height", "torso", *_LEG),
    action_space=_torques(3),
    time_limit=1000,
    reward=_hopper_reward,
    reward_tolerance=0.05,
    terminated=_hopper_fell,
)

HALF_CHEETAH = Task(
    "HalfCheetah",
    observation_names=_with_velocities(
        "x", "height", "torso", *_each(["back", "front"], ["thigh", "shin", "foot"])
    ),
    action_space=_torques(6),
    time_limit=1000,
    reward=_cheetah_reward,
    reward_tolerance=0.35,
)

WALKER = Task(
    "Walker2d",
    observation_names=_with_velocities("x", "height", "torso", *_each(["right", "left"], _LEG)),
    action_space=_torques(6),
    time_limit=1000,
    reward=_walker_reward,
    reward_tolerance=0.1,
    terminated=_walker_fell,
    physics=Physics(
        mirrors=[
            Mirror(
                swap=[(column, column + 3) for column in (2, 3, 4, 11, 12, 13)],
                swap_actions=[(0, 3), (1, 4), (2, 5)],
            )
        ]
    ),
)

ANT = Task(
    "Ant",
    observation_names=[
        *_in_space(_each(["leg1", "leg2", "leg3", "leg4"], ["hip", "ankle"])),
        *_each(_ANT_BODIES, _WRENCH),
    ],
    quaternions=[(1, 2, 3, 4)],
    action_space=_torques(8),
    time_limit=1000,
    reward=_ant_reward,
    reward_tolerance=0.3,
    terminated=_ant_fell,
)

HUMANOID = Task(
    "Humanoid",
    observation_names=[
        *_in_space(_HUMANOID_JOINTS),
        *_each(_HUMANOID_BODIES, _INERTIA),
        *_each(_HUMANOID_BODIES, _each(["spin", "velocity"], "xyz")),
        *_each(_HUMANOID_JOINTS, ["actuation"]),
        *_each(_HUMANOID_BODIES, _WRENCH),
    ],
    quaternions=[(1, 2, 3, 4)],
    action_space=_torques(17, float(np.float32(0.4))),
    time_limit=1000,
    reward=_humanoid_reward,
    reward_tolerance=0.05,
    terminated=_humanoid_fell,
)
