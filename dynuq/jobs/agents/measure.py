"""Measure a policy in the real environment."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from dynuq._support.progress import announce, progress_bar
from dynuq._support.validation import Count, Natural, checked
from dynuq.envs.guard import Guarded
from dynuq.envs.making import task_of
from dynuq.envs.timing import time_step_of
from dynuq.models.components.features import Features
from dynuq.models.components.matching import check_origin, check_time_step
from dynuq.task import Task
from dynuq.tasks.achieved_goal import laid_out_like

# Collection numbers a seed's episodes from 0, so these are never in a dataset, nor among each other.
TEST_EPISODES, PROGRESS_EPISODES = 2**31, 2**31 + 2**30
_LONGEST_EPISODE = 10_000  # steps, where nothing says that an episode ever ends


@dataclass
class _Episode:
    observation: Any
    rewards: list[float] = field(default_factory=list)
    success: bool | None = None
    is_over: bool = False


def measure_policy(
    envs: Sequence[gym.Env],
    policy: Any,
    episodes: int,
    seed: int,
    task: Task | None = None,
    *,
    first: int = TEST_EPISODES,
    progress: bool = False,
) -> dict[str, Any]:
    """Returns and successes of an object with SB3's `predict`. Success is `is_success` at the last step.

    Episodes run side by side in the copies `envs`, which is quicker. The first runs alone, and so do all that
    `ms_per_step` is of.
    """
    guarded = [Guarded(env) for env in envs]
    done: list[_Episode] = []
    seconds: list[float] = []
    with progress_bar("episode", episodes, progress) as report, getattr(policy, "helpers", nullcontext()):
        while len(done) < episodes:
            count = min(len(envs), episodes - len(done)) if done else 1
            seeds = [seed << 32 | first + len(done) + k for k in range(count)]
            finished, times = _side_by_side(guarded, policy, seeds)
            done += finished
            if count == 1:
                seconds += times
            returns = [sum(each.rewards) for each in done]
            successes = [each.success for each in done if each.success is not None]
            succeeded = f", {sum(successes)} succeeded" if successes else ""
            report(len(done), f"mean return so far {np.mean(returns):.1f}{succeeded}")
    measured: dict[str, Any] = {
        "episodes": episodes,
        "mean_return": float(np.mean(returns)),
        "success_rate": float(np.mean(successes)) if successes else None,
        "ms_per_step": 1000 * float(np.mean(seconds)),
        "returns": returns,
    }
    if task and task.goal_kind and successes:
        kinds = np.array([task.goal_kind(each.observation["desired_goal"]) for each in done])
        measured["goals"] = {
            kind: {
                "episodes": int((kinds == kind).sum()),
                "successes": int(np.sum(successes, where=kinds == kind)),
            }
            for kind in sorted(map(str, {*kinds}))
        }
    return measured


def unmeasured() -> dict[str, Any]:
    """In place of `measure_policy`'s result, where there is no environment."""
    return {"episodes": 0, "mean_return": None, "success_rate": None, "ms_per_step": None, "returns": []}


def checked_task_of(env: gym.Env, features: Features) -> Task:
    """The environment's Task, if `features` are of that environment."""
    real = laid_out_like(task_of(env), features.task)
    assert real.observation_space and real.action_space
    check_origin(features, "the environment", real.name, real.observation_space.size, real.action_space.size)
    check_time_step(features, time_step_of(env), "the environment")
    return real


def check_measurable(episodes: int, seed: int) -> None:
    checked("--episodes", episodes, Count)
    checked("--seed", seed, Natural)


def _side_by_side(
    envs: Sequence[Guarded], policy: Any, seeds: list[int]
) -> tuple[list[_Episode], list[float]]:
    """An episode for each seed, and the seconds of each call of the policy."""
    episodes = [_Episode(env.reset(seed=seed)[0]) for env, seed in zip(envs, seeds, strict=False)]
    state, seconds = None, list[float]()
    longest = task_of(envs[0].env).time_limit or _LONGEST_EPISODE
    while not all(each.is_over for each in episodes):
        if len(seconds) == longest:
            announce(f"An episode was cut after {longest:,} steps, since the environment has no time limit.")
            break
        observations = _stacked([each.observation for each in episodes])
        starts = np.full(len(seeds), not seconds)
        start = time.perf_counter()
        actions, state = policy.predict(observations, state, starts, deterministic=True)
        seconds.append(time.perf_counter() - start)
        for env, episode, action in zip(envs, episodes, actions, strict=False):
            if not episode.is_over:
                episode.observation, reward, terminated, truncated, info = env.step(action)
                episode.rewards.append(float(reward))
                episode.success = bool(info["is_success"]) if "is_success" in info else None
                episode.is_over = terminated or truncated
    return episodes, seconds


def _stacked(observations: list[Any]) -> Any:
    if isinstance(observations[0], dict):
        return {key: np.stack([each[key] for each in observations]) for key in observations[0]}
    return np.stack(observations)
