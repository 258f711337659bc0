"""The Tasks of Gymnasium's pendulums and poles, at their default settings."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from dynuq.physics import Mirror, Physics
from dynuq.task import Space, Task

if TYPE_CHECKING:
    from torch import Tensor


def _pendulum_reward(obs: Tensor, action: Tensor, next_obs: Tensor, goal: None) -> Tensor:
    """Paid for the state before the step."""
    angle, torque = obs[..., 1].atan2(obs[..., 0]), action[..., 0].clamp(-2, 2)
    return -(angle**2 + 0.1 * obs[..., 2] ** 2 + 0.001 * torque**2)


def _cart_pole_ends(obs: Tensor, action: Tensor, next_obs: Tensor, goal: None) -> Tensor:
    return (next_obs[..., 0].abs() > 2.4) | (next_obs[..., 2].abs() > math.radians(12))


def _pole_fell(obs: Tensor, action: Tensor, next_obs: Tensor, goal: None) -> Tensor:
    return ~(next_obs[..., 1].abs() <= 0.2)


def _cart_pole_reward(obs: Tensor, action: Tensor, next_obs: Tensor, goal: None) -> Tensor:
    return next_obs.new_ones(next_obs.shape[:-1])


def _pole_reward(obs: Tensor, action: Tensor, next_obs: Tensor, goal: None) -> Tensor:
    return (~_pole_fell(obs, action, next_obs, goal)).to(next_obs.dtype)


PENDULUM = Task(
    "Pendulum",
    observation_names=("cos", "sin", "angular_velocity"),
    action_names=("torque",),
    action_space=Space((-2.0,), (2.0,)),
    time_limit=200,
    reward=_pendulum_reward,
    physics=Physics(mirrors=[Mirror([1, 2], [0])]),
)

CART_POLE = Task(
    "CartPole",
    observation_names=("position", "velocity", "angle", "angular_velocity"),
    action_names=("direction",),
    action_space=Space((0,), (1,), "int64", discrete=True),
    time_limit=500,
    reward=_cart_pole_reward,
    terminated=_cart_pole_ends,
    physics=Physics(mirrors=[Mirror([0, 1, 2, 3], [0])], ignored=[0]),
)

INVERTED_PENDULUM = Task(
    "InvertedPendulum",
    observation_names=("position", "angle", "velocity", "angular_velocity"),
    action_names=("force",),
    action_space=Space((-3.0,), (3.0,)),
    time_limit=1000,
    reward=_pole_reward,
    terminated=_pole_fell,
    # The position matters, since the rail ends. At an angle of zero the pole leans by 1 mm in 60 cm.
    physics=Physics(mirrors=[Mirror([0, 1, 2, 3], [0], about={1: -0.001 / 0.6})]),
)
