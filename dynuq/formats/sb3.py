"""Transitions from a Stable-Baselines3 replay buffer."""

from dataclasses import replace
from typing import Any

import numpy as np

from dynuq.errors import InputError, warn_of_data
from dynuq.formats.observations import flatten
from dynuq.task import Task
from dynuq.transitions import Transitions


def from_replay_buffer(
    buffer: Any, *, task: str | Task | None = None, scaled_actions: bool | None = None
) -> Transitions:
    """The transitions of a plain, dictionary or HER replay buffer: each environment's in turn, oldest first.

    Actions come back in the environment's units, and goals are the real ones, not HER's relabelled ones.

    Args:
        buffer: The replay buffer, or the off-policy agent that owns it.
        task: Such as "Pendulum". A buffer knows its spaces, but not its environment.
        scaled_actions: Whether the buffer holds actions scaled to [-1, 1], as SB3's agents store them, and
            not in the environment's units, as a loop of your own may. By default their range decides.
    """
    from gymnasium import spaces
    from stable_baselines3.common.buffers import ReplayBuffer

    from dynuq.envs.making import task_of_spec
    from dynuq.envs.tasks import get_task

    if scaled_actions is None and hasattr(buffer, "replay_buffer"):
        scaled_actions = True
    if not isinstance(buffer := getattr(buffer, "replay_buffer", buffer), ReplayBuffer):
        raise InputError(f"expected an SB3 replay buffer or off-policy agent; got a {type(buffer).__name__}.")
    # To save memory, a buffer may keep each next observation in the following row, over the oldest one.
    shared = buffer.optimize_memory_usage
    steps = (
        np.arange(shared, buffer.buffer_size) + buffer.pos if buffer.full else np.arange(buffer.pos)
    ) % buffer.buffer_size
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
    last = done | np.append((after.values[:-1] != before.values[1:]).any(1), True)
    last[len(steps) - 1 :: len(steps)] = True
    if buffer.handle_timeout_termination:
        terminals = done & ~(rows(buffer.timeouts) > 0)
    else:
        cut = np.arange(0, len(done), len(steps)) if buffer.full else np.arange(0)
        terminals = _ended_early(done, last, cut, found.time_limit)
    data = Transitions(
        before.values,
        actions,
        after.values,
        rewards=rows(buffer.rewards),
        terminals=terminals,
        timeouts=last & ~terminals,
        desired_goals=before.goals,
        task=found,
    )
    if not shared:
        return data
    # The first observation of the next episode has replaced the last of this one.
    data.next_observations[terminals] = data.observations[terminals]
    return data.replace(next_unknown=terminals if terminals.any() else None)[terminals | ~done]


def _are_scaled(actions: np.ndarray, low: np.ndarray, high: np.ndarray) -> bool:
    could_be_scaled = np.abs(actions).max() <= 1 + 1e-6 and np.isfinite([low, high]).all()
    could_be_real = ((low <= actions) & (actions <= high)).all()
    differs = (low != -1) | (high != 1)
    # An agent starts with random actions, which fill [-1, 1].
    filled = (actions.min(0) < -0.8) & (actions.max(0) > 0.8)
    if could_be_scaled and could_be_real and (differs & ~filled).any():
        warn_of_data(
            "the buffer's actions fit both [-1, 1] and the action space. They are taken as scaled, as SB3's "
            "agents store them.\nSay which they are with scaled_actions=True or False."
        )
    return bool(could_be_scaled)


def _ended_early(done: np.ndarray, last: np.ndarray, cut: np.ndarray, limit: int | None) -> np.ndarray:
    """Find the true terminals in a buffer that marks terminals and time limits alike.

    Args:
        cut: The first remaining rows of partly overwritten episodes, whose lengths are unknown.
    """
    ends = np.flatnonzero(last)
    lengths = np.diff(ends, prepend=-1)
    if limit is None and done.any():
        limit = int(lengths[done[ends]].max())
        warn_of_data(
            "the buffer does not tell time limits from terminals (handle_timeout_termination=False). Its "
            f"longest episodes, of {limit} steps, are taken to have run out of time.\n"
            "Pass a task with the real time_limit."
        )
    early = np.zeros_like(done)
    early[ends] = done[ends] & (lengths < (limit or 0)) & ~np.isin(ends - lengths + 1, cut)
    return early
