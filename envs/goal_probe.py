"""What a goal environment shows when it is asked: where its achieved goal is, and how near counts."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from dynuq.task import Task
from dynuq.tasks.achieved_goal import matches, with_goal_apart

_MOST_STEPS = 5
_PARTS = ("observation", "achieved_goal")
_DISTANCES = np.geomspace(1e-5, 1e3, 33)
_DIRECTIONS = 6


def with_goal_found(task: Task, env: gym.Env) -> Task:
    """With `achieved_goal` and `goal_radius`. It takes a reset, and a few steps if the goal is zero."""
    seen, actions = [deepcopy(env.reset()[0])], deepcopy(env.action_space)
    actions.seed(0)
    while len(seen) <= _MOST_STEPS and not np.any([each["achieved_goal"] for each in seen], axis=0).all():
        observation, _, terminated, truncated, _ = env.step(actions.sample())
        seen.append(deepcopy(observation))
        if terminated or truncated:
            break
    same = matches(*(np.reshape([each[key] for each in seen], (len(seen), -1)) for key in _PARTS))
    if not same.any(1).all():
        task = with_goal_apart(task)
    elif (same.sum(1) == 1).all():  # otherwise the data has to tell
        task = replace(task, achieved_goal=same.argmax(1).tolist())
    return replace(task, goal_radius=_radius(env, seen[0]["desired_goal"].astype(np.float64)))


def _radius(env: gym.Env, goal: np.ndarray) -> float | None:
    """By `compute_reward`. None unless that falls with the distance, and alike in all directions."""
    directions = np.random.default_rng(0).standard_normal((_DIRECTIONS, *goal.shape))
    directions /= np.linalg.norm(directions.reshape(_DIRECTIONS, -1), axis=1).reshape(-1, *[1] * goal.ndim)

    def reward(offset: Any) -> float:
        return np.asarray(env.get_wrapper_attr("compute_reward")(goal + offset, goal, {})).item()

    try:
        rewards = np.array([[reward(size * each) for each in directions] for size in _DISTANCES * 1.01])
    except Exception:  # it is missing, or needs a real `info`
        return None
    along = rewards[:, 0]
    if not (
        np.allclose(rewards, along[:, None], 1e-4, 1e-7) and (np.diff(along) <= 0).all() and np.ptp(along)
    ):
        return None
    if len({*along}) > 2:
        return 0.0
    last = (along == along[0]).sum() - 1
    inside, outside = _DISTANCES[last : last + 2] * 1.01
    for _ in range(20):
        middle = (inside + outside) / 2
        inside, outside = (
            (middle, outside) if reward(middle * directions[0]) == along[0] else (inside, middle)
        )
    return float(f"{inside:.4g}")
