"""Run a policy in the real environment, and measure it there."""

import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from dynuq._support.files import check_output_file
from dynuq._support.progress import progress_bar
from dynuq.agents.optimizers import OPTIMIZERS
from dynuq.agents.planner import Planner
from dynuq.envs.making import make_env, task_of
from dynuq.envs.tasks import complete_task
from dynuq.envs.video import Recorder, choose_headless_renderer
from dynuq.errors import InputError, unknown
from dynuq.experiments.runs import read_run
from dynuq.models.ensemble_file import Factories
from dynuq.training.hardware import choose_device

_TEST_EPISODES = 2**31  # collection numbers a seed's episodes from 0, so these are never in a dataset


def measure_policy(
    env: gym.Env, policy: Any, episodes: int, seed: int, progress: bool = False
) -> dict[str, Any]:
    """Returns and successes of an object with SB3's `predict`. Success is `is_success` at the last step."""
    returns, successes, seconds = [], [], []
    with progress_bar("episode", episodes, progress) as report:
        for episode in range(episodes):
            observation, _ = env.reset(seed=seed << 32 | _TEST_EPISODES + episode)
            rewards: list[float] = []
            state, done = None, False
            while not done:
                start = time.perf_counter()
                action, state = policy.predict(
                    observation, state, np.array([not rewards]), deterministic=True
                )
                seconds.append(time.perf_counter() - start)
                observation, reward, terminated, truncated, info = env.step(action)
                rewards.append(float(reward))
                done = terminated or truncated
            returns.append(sum(rewards))
            if "is_success" in info:
                successes.append(bool(info["is_success"]))
            report(
                episode + 1,
                f"return {np.mean(returns):.1f}" + f", {sum(successes)} succeeded" * bool(successes),
            )
    return {
        "episodes": episodes,
        "mean_return": float(np.mean(returns)),
        "success_rate": float(np.mean(successes)) if successes else None,
        "ms_per_step": 1000 * float(np.mean(seconds)),
        "returns": returns,
    }


def check_measurable(env: gym.Env, episodes: int, seed: int) -> None:
    if episodes < 1 or seed < 0:
        raise InputError(f"episodes must be at least 1, and seed at least 0; got {episodes} and {seed}.")
    if task_of(env).time_limit is None:
        raise InputError(
            "the environment has no time limit, so an episode may never end.\n"
            "Register it with max_episode_steps."
        )


def control(
    env_name: str,
    run: Path,
    episodes: int,
    seed: int,
    *,
    planner: str = "icem",
    candidates: int | None = None,
    iterations: int | None = None,
    task: str | None = None,
    video: Path | None = None,
    device: str = "auto",
    overwrite: bool = False,
    networks: Factories = (),
    **planning: Any,
) -> dict[str, Any]:
    """Plan through a stored model. `planning` are `Planner`'s keywords."""
    if planner not in OPTIMIZERS:
        raise unknown("planner", planner, OPTIMIZERS)
    sizes = {"candidates": candidates, "iterations": iterations}
    optimizer = OPTIMIZERS[planner](**{name: size for name, size in sizes.items() if size is not None})
    if video:
        if video.suffix.lower() != ".gif":
            raise InputError(f"--video writes an animated GIF. Name it {video.with_suffix('.gif')}.")
        check_output_file(video, overwrite)
        choose_headless_renderer()
    model = read_run(run, networks)[0].to(choose_device(device))
    model.features.check_simulates()

    with closing(make_env(env_name, render=bool(video))) as env:
        check_measurable(env, episodes, seed)
        real = task_of(env)
        assert real.observation_space and real.action_space
        model.features.check_origin(
            "the environment", real.name, real.observation_space.size, real.action_space.size
        )
        # A model of plain data has no Task, but the environment may.
        known = complete_task(model.task if model.task and model.task.name else real, task).with_spaces_of(
            real
        )
        policy = Planner(
            model, optimizer, task=replace(known, time_limit=real.time_limit), seed=seed, **planning
        )
        recorder = Recorder(env)
        measured = measure_policy(recorder if video else env, policy, episodes, seed, progress=True)
        if video:
            recorder.save(video)
    return measured
