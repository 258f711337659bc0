"""Scripted policies for the built-in Tasks. They keep no state, so they recover from noise."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from dynuq.envs import slide_physics as slide
from dynuq.envs.fetch_tasks import FETCH_PICK_AND_PLACE
from dynuq.envs.slide_task import NOISY_OBJECT_SLIDE, OBJECT_SLIDE


def strike(observation: Mapping[str, np.ndarray]) -> np.ndarray:
    """ObjectSlide: meet the block at the speed from which friction stops it on the goal."""
    _, velocity, block, block_velocity = observation["observation"].T
    distance = np.maximum(observation["desired_goal"][:, 0] - block, 0.0)
    # Stepping in discrete time loses half a step's friction against v² = 2ad.
    launch = np.sqrt(2 * slide.FRICTION * distance) + slide.FRICTION * slide.DT / 2
    settled = (block_velocity > 0) | (distance < slide.GOAL_RADIUS)
    wanted = np.where(settled, 0.0, launch / slide.MASS_RATIO)
    return np.clip((wanted - velocity) / (slide.ACCELERATION * slide.DT), -1, 1)[:, None]


def pick_and_place(observation: Mapping[str, np.ndarray]) -> np.ndarray:
    """Fetch: hover over the block, descend, grasp, and carry it to the goal."""
    state = observation["observation"]
    offset = state[:, 6:9]
    finger_gap = state[:, 9:11].sum(axis=1, keepdims=True)
    above = np.linalg.norm(offset[:, :2], axis=1, keepdims=True) < 0.025
    around = above & (np.abs(offset[:, 2:]) < 0.02)
    holding = around & (finger_gap < 0.055)  # the block is 0.05 wide

    approach = np.where(above, offset, offset + np.array([0.0, 0.0, 0.06]))
    move = np.where(holding, observation["desired_goal"] - state[:, 3:6], approach)
    return np.hstack([np.clip(10 * move, -1, 1), np.where(around, -1.0, 1.0)])


class Expert(NamedTuple):
    act: Callable[[Mapping[str, np.ndarray]], np.ndarray]
    noise: tuple[float, ...] = (0.1, 0.2, 0.4, 0.6)


EXPERTS = {
    OBJECT_SLIDE.name: Expert(strike),
    NOISY_OBJECT_SLIDE.name: Expert(strike),
    FETCH_PICK_AND_PLACE.name: Expert(pick_and_place),
}
