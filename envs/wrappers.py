"""The two wrappers that dynuq puts around an environment: flat observations, and actions that are held."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from dynuq.envs.timing import time_step_of
from dynuq.errors import InputError
from dynuq.tasks.observations import column_names, flattened, leaves, state_part


class Flattened(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """The Boxes of a dictionary side by side, in the order of their keys. Goals stay apart.

    Attributes:
        observation_names: The keys, with a number for each column of a wider Box.
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        whole = env.observation_space
        assert isinstance(whole, spaces.Dict)
        boxes = dict(leaves(state_part(whole)))
        for key, box in boxes.items():
            check_state(f"the observation's {key!r}", box)
        self.observation_names = column_names({key: box.low.size for key, box in boxes.items()})
        dtype = np.result_type(np.float32, *(box.dtype for box in boxes.values())).type
        low, high = (np.hstack([getattr(box, side) for box in boxes.values()]) for side in ("low", "high"))
        flat = spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype)
        goals = {key: whole[key] for key in whole if key not in state_part(whole)}
        self.observation_space = spaces.Dict(goals | {"observation": flat}) if goals else flat
        self._dtype = dtype

    def observation(self, observation: Any) -> Any:
        return flattened(observation, self._dtype)


class ActionRepeat(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """A step holds its action for so many steps of the environment, and earns the sum of their rewards."""

    def __init__(self, env: gym.Env, action_repeat: int) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, action_repeat=action_repeat)
        super().__init__(env)
        self.repeats, inner = action_repeat, time_step_of(env)
        self.dt = inner and action_repeat * inner.size

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self.repeats):
            observation, reward, terminated, truncated, info = self.env.step(np.copy(action)[()])
            total += float(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


def with_flat_observations(env: gym.Env) -> gym.Env:
    """An environment whose observation is flat already, or a goal dictionary of such, stays as it is."""
    space = env.observation_space
    if not isinstance(space, Mapping):
        return env
    state = state_part(space)
    is_plain = (
        len(state) < len(space) and isinstance(state.get("observation"), spaces.Box) and len(state) == 1
    )
    return env if is_plain else Flattened(env)


def check_state(subject: str, space: gym.Space) -> None:
    """Refuse what is no Box of one number, or of a row of them."""
    if isinstance(space, spaces.Box) and len(space.shape) <= 1:
        return
    if isinstance(space, spaces.Box) and (len(space.shape) > 2 or space.dtype == np.uint8):
        raise InputError(
            f"{subject} is an image of shape {space.shape}, and dynuq learns from states, not from pixels.\n"
            "Use a version of the environment that observes its state, or leave the image out with "
            "gymnasium.wrappers.FilterObservation."
        )
    raise InputError(
        f"{subject} is {brief(space)}; dynuq takes a flat Box, or a dictionary of them.\n"
        "Wrap the environment in gymnasium.wrappers.FlattenObservation."
    )


def brief(space: gym.Space) -> str:
    return f"a {type(space).__name__}" + (f" of shape {space.shape}" if space.shape else "")


def layer_of(env: gym.Env, kind: type) -> Any:
    """The outermost wrapper of this kind, or None."""
    while isinstance(env, gym.Wrapper) and not isinstance(env, kind):
        env = env.env
    return env if isinstance(env, kind) else None
