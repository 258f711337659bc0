"""Whether an environment's instances can run side by side. Those that front one physical rig cannot."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from enum import Enum
from typing import Any

import gymnasium as gym
import numpy as np

from dynuq.collectors import global_generators
from dynuq.envs.guard import Guarded, same_observation

_MOST_STEPS = 25  # to wait for an action to show


class Instances(Enum):
    """What a trial has shown. A value is the reason to keep to one instance."""

    SEPARATE = ""
    SHARED = "the environment's instances act on one system"
    UNOPENED = "a second instance of the environment cannot be opened"
    UNSURE = "the environment's instances may act on one system, since a seed does not repeat its steps"
    STILL = "the environment's instances may act on one system, since a short trial changed no observation"


def try_instances(first: gym.Env, open_second: Callable[[], gym.Env]) -> Instances:
    """Repeats a few steps of `first` while a second instance acts, and looks whether they stay the same.

    It stops as soon as it knows. A rig with noisy sensors is only reset twice, and is never opened again. A
    system that answers at once takes seven steps. Both instances have to be reset afterwards.
    """
    with global_generators.restored(), _keeping_generator(first), ExitStack() as stack:
        env, (push, pull) = Guarded(first), _two_actions(first.action_space)
        if (start := repeatable_start(env)) is None:
            return Instances.UNSURE
        steps, moved, ended = 0, start, False
        while same_observation(moved, start) and not ended and steps < _MOST_STEPS:
            (moved, ended), steps = _steps(env, push, 1), steps + 1
        if same_observation(moved, start):
            return Instances.STILL
        # An episode that has ended takes no further step, so its last step is the one to repeat.
        before, rest = (steps - 1, (push, 1)) if ended else (steps, (pull, steps + 1))
        alone = moved if ended else _steps(env, *rest)[0]

        _reset(env, 0)
        if before and not same_observation(_steps(env, push, before)[0], start if ended else moved):
            return Instances.UNSURE
        try:
            second = open_second()
        except Exception:  # such as a port that is busy
            return Instances.UNOPENED
        stack.enter_context(_keeping_generator(second))
        _reset(Guarded(second), 1)
        _steps(Guarded(second), pull, steps)
        return Instances.SEPARATE if same_observation(_steps(env, *rest)[0], alone) else Instances.SHARED


def repeatable_start(env: gym.Env) -> Any:
    """The observation after a seeded reset, or None if two such resets differ."""
    first, second = (_reset(Guarded(env), 0) for _ in range(2))
    return first if same_observation(first, second) else None


def first_steps(env: gym.Env) -> np.ndarray:
    """[steps, O + 1]: a few observations and rewards, which show if a simulator has been changed."""
    rows = []
    with global_generators.restored(), _keeping_generator(env):
        _reset(env := Guarded(env), 0)
        for action in _two_actions(env.action_space) * 3:
            observation, reward, terminated, truncated, _ = env.step(action)
            parts = observation.values() if isinstance(observation, dict) else [observation]
            rows.append(np.hstack([*parts, reward]))
            if terminated or truncated:
                break
    return np.array(rows)


def _two_actions(space: gym.Space) -> tuple[Any, Any]:
    """One on each side of the middle, halfway to the bounds."""
    if isinstance(space, gym.spaces.Discrete):
        return space.start + space.n - 1, space.start
    assert isinstance(space, gym.spaces.Box)
    low, high = (bound.astype(np.float64) for bound in (space.low, space.high))
    if np.issubdtype(space.dtype, np.integer):
        return space.high, space.low
    bounded = high - low < np.finfo(np.float32).max
    low, high = (np.where(bounded, bound, np.clip(unit, low, high)) for bound, unit in ((low, -1), (high, 1)))
    return ((low + 3 * high) / 4).astype(space.dtype), ((3 * low + high) / 4).astype(space.dtype)


def _reset(env: gym.Env, seed: int) -> Any:
    global_generators.seed_from(np.random.default_rng(seed))
    return env.reset(seed=seed)[0]


def _steps(env: gym.Env, action: Any, count: int) -> tuple[Any, bool]:
    """The last observation, and whether the episode has ended. Noise from the global generators repeats."""
    for _ in range(count):
        global_generators.seed_from(np.random.default_rng(2))
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            break
    return observation, terminated or truncated


@contextmanager
def _keeping_generator(env: gym.Env) -> Iterator[None]:
    """The trial's seeds must not decide later episodes."""
    generator = deepcopy(env.np_random)
    yield
    env.np_random = generator
