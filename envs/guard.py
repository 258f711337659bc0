"""What stands between dynuq and an environment: arrays are copied both ways, and must be finite."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from dynuq.envs.wrappers import layer_of
from dynuq.errors import InputError
from dynuq.tasks.observations import leaves


class Guarded(gym.Wrapper):
    """An environment may reuse the arrays that it returns, and change those that it is given."""

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        try:
            observation, info = self.env.reset(**options)
        except ValueError:  # NumPy's old generator, which DM Control uses, takes seeds of 32 bits
            if (seed := options.get("seed") or 0) < 2**32:
                raise
            if checker := layer_of(self.env, gym.wrappers.PassiveEnvChecker):
                checker.checked_reset = False  # it fails later unless it has seen a whole reset
            return self.reset(**options | {"seed": int(np.random.SeedSequence(seed).generate_state(1)[0])})
        return checked_observation(observation, self.observation_space), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(checked_action(action))
        observation = checked_observation(observation, self.observation_space)
        return observation, checked_reward(reward).item(), bool(terminated), bool(truncated), dict(info)


def checked_observation(observation: Any, space: gym.Space) -> Any:
    """A copy in the space's dtype, of one observation or of a batch."""
    if isinstance(space, gym.spaces.Dict):
        return {key: checked_observation(observation[key], part) for key, part in space.items()}
    copy = np.array(observation, space.dtype)
    if not np.isfinite(copy).all():
        raise _not_finite(f"an observation whose column {np.argwhere(~np.isfinite(copy))[0, -1]} is", copy)
    return copy


def checked_reward(reward: Any) -> np.ndarray:
    copy = np.array(reward, np.float64)
    if not np.isfinite(copy).all():
        raise _not_finite("the reward", copy)
    return copy


def checked_action(action: Any) -> Any:
    """A copy. One discrete action stays a number, which an environment may use as a key."""
    copy = np.array(action)
    if not np.isfinite(copy).all():
        raise InputError(
            f"the policy chose the action {copy.tolist()}, which was not carried out.\n"
            "If its training has diverged, lower the learning rate."
        )
    return copy if copy.ndim else copy[()]


def check_actable(observation: Any) -> None:
    """For a policy's `predict`, whose caller may have no guard."""
    if not all(np.isfinite(np.asarray(part)).all() for _, part in leaves(observation)):
        raise InputError(
            "the observation is not finite, so no action is chosen.\nPass the last good reading."
        )


def same_observation(first: Any, second: Any) -> bool:
    if isinstance(first, Mapping):
        return all(np.array_equal(first[key], second[key]) for key in first)
    return np.array_equal(first, second)


def _not_finite(subject: str, values: np.ndarray) -> InputError:
    return InputError(
        f"the environment returned {subject} {values[~np.isfinite(values)][0]}.\n"
        "Make it return finite numbers, such as the last good reading with truncated=True."
    )
