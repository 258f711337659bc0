"""Scripted policies for the built-in Tasks. They keep no state, so they recover from noise."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from dynuq.tasks.built_in import slide_physics as slide
from dynuq.tasks.built_in.fetch import (
    FETCH_PICK_AND_PLACE,
    FETCH_PUSH,
    FETCH_SLIDE,
    PUCK_FRICTION,
    STEP_SECONDS,
)
from dynuq.tasks.built_in.slide import NOISY_OBJECT_SLIDE, OBJECT_SLIDE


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


def push(observation: Mapping[str, np.ndarray]) -> np.ndarray:
    """FetchPush: get behind the block, and push it the more slowly the nearer it is to the goal."""
    direction, distance = _polar(_way_to_goal(observation))
    effort = np.where(distance < 0.015, 0.0, np.minimum(0.1 + 5 * distance, 0.6))
    return _from_behind(observation, direction, effort)


def slide_puck(observation: Mapping[str, np.ndarray]) -> np.ndarray:
    """FetchSlide: get behind the puck, and bring it to the speed from which friction stops it on the goal."""
    state, way = observation["observation"], _way_to_goal(observation)
    # MuJoCo's friction cone is a pyramid, so friction slows x + y and x - y apart.
    diagonals = np.array([[1.0, 1.0], [1.0, -1.0]])
    along = way @ diagonals
    direction, launch = _polar(np.sign(along) * np.sqrt(2 * PUCK_FRICTION * np.abs(along)) @ diagonals / 2)
    # The observed velocities are for one step, and the puck's is relative to the gripper's.
    speed = ((state[:, 14:16] + state[:, 20:22]) * direction).sum(axis=1, keepdims=True) / STEP_SECONDS
    unfinished = (speed < 0.95 * launch) & (_polar(way)[1] > 0.03)
    return _from_behind(observation, direction, 0.92 * launch) * unfinished


def _way_to_goal(observation: Mapping[str, np.ndarray]) -> np.ndarray:
    """[V, 2]: from the object, along the table."""
    return observation["desired_goal"][:, :2] - observation["observation"][:, 3:5]


def _polar(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their directions [V, 2] and lengths [V, 1]."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.maximum(lengths, 1e-9), lengths


def _from_behind(
    observation: Mapping[str, np.ndarray], direction: np.ndarray, effort: np.ndarray
) -> np.ndarray:
    """Pass over the object to get behind it, descend, and move in `direction` with `effort`."""
    offset = observation["observation"][:, 6:9]
    ahead = (offset[:, :2] * direction).sum(axis=1, keepdims=True)
    aside = offset[:, :2] - ahead * direction
    behind = (ahead > 0.02) & (np.linalg.norm(aside, axis=1, keepdims=True) < 0.02)
    low = offset[:, 2:] > -0.015
    to_start = offset[:, :2] - 0.06 * direction
    clear = (
        (ahead > 0.045)
        | (offset[:, 2:] < -0.04)
        | (np.linalg.norm(offset[:, :2], axis=1, keepdims=True) > 0.08)
    )
    across = np.where(behind & low, effort * direction + 30 * aside, 20 * to_start * clear)
    upward = 20 * (offset[:, 2:] + np.where((ahead > 0.045) | (behind & low), -0.005, 0.06))
    return np.clip(np.hstack([across, upward, np.zeros_like(upward)]), -1, 1) * (effort > 0)


class Expert(NamedTuple):
    act: Callable[[Mapping[str, np.ndarray]], np.ndarray]
    noise: tuple[float, ...] = (0.1, 0.2, 0.4, 0.6)


EXPERTS = {
    OBJECT_SLIDE.name: Expert(strike),
    NOISY_OBJECT_SLIDE.name: Expert(strike),
    FETCH_PICK_AND_PLACE.name: Expert(pick_and_place),
    FETCH_PUSH.name: Expert(push),
    FETCH_SLIDE.name: Expert(slide_puck),
}
