"""ObjectSlide as Gymnasium goal environments: one at a time, or a batch on the same physics."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from dynuq.envs.slide_picture import draw
from dynuq.envs.spaces import to_gym
from dynuq.errors import InputError, unknown
from dynuq.tasks.built_in import slide_physics as physics
from dynuq.tasks.built_in.slide import OBJECT_SLIDE
from dynuq.tasks.goals import sparse_reward

Observation = dict[str, np.ndarray]
Info = dict[str, Any]

_METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": round(1 / physics.DT)}


class _Slide:
    """What the two environments share. `shape` is () for one and (num_envs,) for a batch."""

    state: np.ndarray
    goal: np.ndarray
    dt = physics.DT

    def __init__(self, shape: tuple[int, ...], render_mode: str | None, noise: float) -> None:
        if not 0 <= noise < np.inf:
            raise InputError(f"noise must be at least 0, and finite; got {noise}.")
        if render_mode not in (None, "rgb_array"):
            raise unknown("render mode", render_mode, ["rgb_array"])
        self._shape, self._noise = shape, noise
        self.render_mode = render_mode

    def noise_std(self, state: ArrayLike) -> np.ndarray:
        """[..., 4] -> [...]: of the Gaussian noise on the object's displacement in a step from there."""
        return self._noise * (0.1 + np.abs(np.asarray(state)[..., 3]))

    def compute_reward(self, achieved_goal: ArrayLike, desired_goal: ArrayLike, info: Any) -> np.ndarray:
        """0 where the object is within 0.5 of the goal, else -1. Goals are [..., 1]."""
        return sparse_reward(np.asarray(achieved_goal), np.asarray(desired_goal), physics.GOAL_RADIUS)

    def compute_terminated(self, achieved_goal: ArrayLike, desired_goal: ArrayLike, info: Any) -> np.ndarray:
        return np.zeros(np.shape(achieved_goal)[:-1], dtype=bool)

    compute_truncated = compute_terminated

    def _start(self, rng: np.random.Generator, options: Info | None) -> Observation:
        self.state, self.goal = physics.draw_start(rng, self._shape)
        for name, value in (options or {}).items():
            if name in ("state", "goal"):
                placed = getattr(self, name)
                if np.size(value) not in (placed.size, placed.shape[-1]):
                    raise InputError(f"options[{name!r}] needs shape {placed.shape}; got {np.shape(value)}.")
                placed[...] = np.reshape(value, (*self._shape, -1) if np.size(value) == placed.size else -1)
        return self._observe()

    def _advance(self, action: ArrayLike, rng: np.random.Generator) -> tuple[Observation, np.ndarray, Info]:
        jitter = rng.normal(0, self.noise_std(self.state)) if self._noise else 0.0
        self.state, contact = physics.advance(self.state, np.reshape(action, (*self._shape, 1)))
        self.state[..., 2] += jitter
        observation = self._observe()
        reward = self.compute_reward(observation["achieved_goal"], observation["desired_goal"], None)
        return observation, reward, {"is_success": reward == 0, "is_contact": contact}

    def _observe(self) -> Observation:
        return {
            "observation": self.state.astype(np.float32),
            "achieved_goal": self.state[..., 2:3].astype(np.float32),
            "desired_goal": self.goal.astype(np.float32),
        }


def _observation_space() -> gym.Space[Any]:
    return gym.spaces.Dict(
        observation=to_gym(OBJECT_SLIDE.observation_space),
        achieved_goal=to_gym(OBJECT_SLIDE.goal_space),
        desired_goal=to_gym(OBJECT_SLIDE.goal_space),
    )


class ObjectSlideEnv(_Slide, gym.Env[Observation, np.ndarray]):
    """An agent on a line pushes a block that must slide to a goal behind a wall.

    `reset(options={"state": s, "goal": g})` places it. `gymnasium.make` adds the time limit.
    With `noise`, the object's displacement has Gaussian noise whose size `noise_std` gives.
    """

    metadata = _METADATA

    def __init__(self, render_mode: str | None = None, noise: float = 0.0) -> None:
        super().__init__((), render_mode, noise)
        self.observation_space = _observation_space()
        self.action_space = to_gym(OBJECT_SLIDE.action_space)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Observation, Info]:
        super().reset(seed=seed)
        return self._start(self.np_random, options), {}

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, Info]:
        observation, reward, info = self._advance(action, self.np_random)
        return observation, float(reward), False, False, {key: bool(flag) for key, flag in info.items()}

    def render(self) -> Any:
        return draw(self.state, self.goal) if self.render_mode else None


class ObjectSlideVectorEnv(_Slide, VectorEnv):
    """Many ObjectSlides in one array. Their episodes end together, and the next step resets them."""

    metadata = _METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        num_envs: int = 1,
        max_episode_steps: int = physics.EPISODE_STEPS,
        render_mode: str | None = None,
        noise: float = 0.0,
    ) -> None:
        super().__init__((num_envs,), render_mode, noise)
        self.num_envs = num_envs
        self.max_episode_steps = max_episode_steps
        self.single_observation_space = _observation_space()
        self.single_action_space = to_gym(OBJECT_SLIDE.action_space)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Observation, Info]:
        super().reset(seed=seed)
        self._steps = 0
        return self._start(self.np_random, options), {}

    def step(self, actions: np.ndarray) -> tuple[Observation, np.ndarray, np.ndarray, np.ndarray, Info]:
        never = np.zeros(self.num_envs, dtype=bool)
        if self._steps == self.max_episode_steps:
            return self.reset()[0], np.zeros(self.num_envs), never, never.copy(), {}
        self._steps += 1
        observation, reward, info = self._advance(actions, self.np_random)
        info |= {f"_{key}": ~never for key in info}  # Gymnasium's masks of who reported a key
        return observation, reward, never, np.full(self.num_envs, self._steps == self.max_episode_steps), info

    def render(self) -> Any:
        return tuple(map(draw, self.state, self.goal)) if self.render_mode else None
