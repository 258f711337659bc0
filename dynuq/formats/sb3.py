"""Transitions from a Stable-Baselines3 replay buffer."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from dynuq.errors import InputError
from dynuq.formats.observations import flatten, with_achieved
from dynuq.formats.steps.ends import likely_limit
from dynuq.formats.steps.resets import without_next, without_resets
from dynuq.task import Task
from dynuq.time_step import TimeStep
from dynuq.transitions import Transitions


def from_replay_buffer(
    buffer: Any,
    *,
    task: str | Task | None = None,
    scaled_actions: bool | None = None,
    episode_length: int | None = None,
) -> Transitions:
    """The transitions of a plain, dictionary or HER replay buffer: each environment's in turn, oldest first.

    Actions come back in the environment's units, and goals are the real ones, not HER's relabelled ones.

    Args:
        buffer: The replay buffer, or the off-policy agent that owns it.
        task: Such as "Pendulum". A buffer knows its spaces, but not its environment.
        scaled_actions: Whether the buffer holds actions scaled to [-1, 1], as SB3's agents store them, and
            not in the environment's units, as a loop of your own may. By default their range decides.
        episode_length: The time limit, for a buffer that marks it as it marks terminals. By default it is
            that of the Task or of the agent's environment.
    """
    from gymnasium import spaces
    from stable_baselines3.common.buffers import ReplayBuffer

    from dynuq.envs.making import task_of_spec
    from dynuq.tasks.resolve import get_task

    time_step, own_limit = _facts_of(getattr(buffer, "env", None))
    if scaled_actions is None and hasattr(buffer, "replay_buffer"):
        scaled_actions = True
    if not isinstance(buffer := getattr(buffer, "replay_buffer", buffer), ReplayBuffer):
        raise InputError(f"expected an SB3 replay buffer or off-policy agent; got a {type(buffer).__name__}.")
    # To save memory, a buffer may keep each next observation in the following row, over the oldest one.
    shared = buffer.optimize_memory_usage
    steps = np.arange(buffer.pos)
    if buffer.full:
        steps = (np.arange(shared, buffer.buffer_size) + buffer.pos) % buffer.buffer_size
    if not len(steps):
        raise InputError("the replay buffer is empty. Call the agent's learn() first.")

    def rows(stored: Any, later: int = 0) -> Any:
        if isinstance(stored, dict):
            return {key: rows(values) for key, values in stored.items()}
        return np.concatenate(stored[(steps + later) % buffer.buffer_size].swapaxes(0, 1))

    before = flatten(rows(buffer.observations))
    after = flatten(rows(buffer.observations, 1) if shared else rows(buffer.next_observations))
    actions, space = rows(buffer.actions), buffer.action_space
    if isinstance(space, spaces.Box):
        low, high = space.low.ravel(), space.high.ravel()
        if _are_scaled(actions, low, high) if scaled_actions is None else scaled_actions:
            actions = (low + (actions.astype(np.float64) + 1) / 2 * (high - low)).astype(space.dtype)
    found = replace(task_of_spec({}, buffer.observation_space, space), observation_names=before.names)
    found = found if task is None else get_task(task).with_spaces_of(found)
    done = rows(buffer.dones) > 0
    # A second call of learn() resets the environment without marking an end.
    inside = np.arange(1, len(done) + 1) % len(steps) > 0
    last = done | ~inside | np.append((after.values[:-1] != before.values[1:]).any(1), True)
    if buffer.handle_timeout_termination:
        terminals = done & ~(rows(buffer.timeouts) > 0)
    else:
        cut = np.arange(0, len(done), len(steps)) if buffer.full else np.arange(0)
        terminals = _ended_early(done, last, cut, episode_length or own_limit or found.time_limit)
    data = Transitions(
        before.values,
        actions,
        after.values,
        rewards=rows(buffer.rewards),
        terminals=terminals,
        timeouts=last & ~terminals,
        desired_goals=before.goals,
        task=found,
        meta=time_step and time_step.to_json(),
    )
    data = with_achieved(data, before.achieved, after.achieved)
    # A shared row has the first observation of the next episode in place of the last of this one.
    return without_next(data, done) if shared else without_resets(data, inside)


def _facts_of(envs: Any) -> tuple[TimeStep | None, int | None]:
    """The time step and the time limit of an agent's environments, as far as they tell."""
    from stable_baselines3.common.vec_env import VecEnv

    from dynuq.envs.timing import time_step_of_vec_env

    if isinstance(envs, VecEnv):
        with suppress(OSError, EOFError):  # their processes have been closed
            spec = envs.get_attr("spec", 0)[0]
            return time_step_of_vec_env(envs), spec and spec.max_episode_steps
    return None, None


def _are_scaled(actions: np.ndarray, low: np.ndarray, high: np.ndarray) -> bool:
    could_be_scaled = np.abs(actions).max() <= 1 + 1e-6 and np.isfinite([low, high]).all()
    could_be_real = ((low <= actions) & (actions <= high)).all()
    differs = (low != -1) | (high != 1)
    # An agent starts with random actions, which fill [-1, 1].
    filled = (actions.min(0) < -0.8) & (actions.max(0) > 0.8)
    if could_be_scaled and could_be_real and (differs & ~filled).any():
        raise InputError(
            "the buffer's actions fit both [-1, 1], to which SB3's agents scale them, and the action space.\n"
            "Say which they are with scaled_actions=True or False (--scaled-actions or --unscaled-actions)."
        )
    return bool(could_be_scaled)


def _ended_early(done: np.ndarray, last: np.ndarray, cut: np.ndarray, limit: int | None) -> np.ndarray:
    """Find the true terminals in a buffer that marks terminals and time limits alike.

    Args:
        cut: The first remaining rows of partly overwritten episodes, whose lengths are unknown.
    """
    ends = np.flatnonzero(last)
    lengths = np.diff(ends, prepend=-1)
    whole = done[ends] & ~np.isin(ends - lengths + 1, cut)
    if whole.any() and not (limit := limit or likely_limit(lengths[whole].tolist())):
        raise InputError(
            "the buffer does not tell time limits from terminals (handle_timeout_termination=False).\n"
            "Give the limit as episode_length=N (--episode-length N). If there is none, make N larger than "
            f"{lengths.max()}."
        )
    early = np.zeros_like(done)
    early[ends] = whole & (lengths < (limit or 0))
    return early
