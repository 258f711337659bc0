"""What a Stable-Baselines3 agent remembers."""

from dataclasses import replace
from typing import Any

import numpy as np

from dynuq.errors import InputError
from dynuq.formats.observations import flatten
from dynuq.task import Task
from dynuq.transitions import Transitions


def from_replay_buffer(buffer: Any, *, task: str | Task | None = None) -> Transitions:
    """The transitions of a plain, dictionary or HER replay buffer: each environment's in turn, oldest first.

    Actions come back in the environment's units, and goals are the real ones, not HER's relabelled ones.

    Args:
        buffer: Or the off-policy agent that owns it.
        task: Such as "Pendulum". A buffer knows its spaces, but not its environment.
    """
    from gymnasium import spaces
    from stable_baselines3.common.buffers import ReplayBuffer

    from dynuq.envs.making import task_of_spec
    from dynuq.envs.tasks import get_task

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
        actions = (low + (actions.astype(np.float64) + 1) / 2 * (high - low)).astype(space.dtype)

    done = rows(buffer.dones) > 0
    terminals = done & ~(rows(buffer.timeouts) > 0)
    # A second call of learn() resets the environment without marking an end.
    last = done | np.append((after.values[:-1] != before.values[1:]).any(1), True)
    last[len(steps) - 1 :: len(steps)] = True
    if shared:  # the first observation of the next episode has replaced the last of this one
        last |= np.append(done[1:], False)

    found = replace(task_of_spec({}, buffer.observation_space, space), observation_names=before.names)
    data = Transitions(
        before.values,
        actions,
        after.values,
        rewards=rows(buffer.rewards),
        terminals=terminals,
        timeouts=last & ~terminals,
        desired_goals=before.goals,
        task=found if task is None else get_task(task).with_spaces_of(found),
    )
    return data[~done] if shared else data
