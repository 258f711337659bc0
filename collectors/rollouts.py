"""Numbered blocks of episodes. A block depends on the seed and its number, not on who runs it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from dynuq.collectors import global_generators
from dynuq.collectors.instances import Instances, repeatable_start, try_instances
from dynuq.collectors.policies import make_policy
from dynuq.envs.goal_probe import with_goal_found
from dynuq.envs.guard import Guarded, checked_observation, checked_reward
from dynuq.envs.making import make_env, plain_task_of, task_of
from dynuq.envs.timing import time_step_of
from dynuq.errors import InputError
from dynuq.task import Task
from dynuq.tasks.achieved_goal import may_be_apart, state_of

Rows = dict[str, np.ndarray]
"""Transitions under the dataset format's keys."""

_NATIVE_BLOCK = 256


def joined(blocks: Sequence[Rows]) -> dict[str, Any]:
    return {key: np.concatenate([rows[key] for rows in blocks]) for key in blocks[0]}


@dataclass(frozen=True)
class RolloutPlan:
    """All that a process needs to roll out any block."""

    env: str | gym.Env | Callable[[], gym.Env]
    policy: Any
    noise: Sequence[float] | None
    seed: int
    longest_episode: int
    task: Task | None = None
    action_repeat: int = 1


class _BatchOfOne:
    """An environment as a vector environment. Gymnasium's own adapter adds a tenth to a step of Fetch."""

    num_envs = 1

    def __init__(self, env: gym.Env) -> None:
        self._env = Guarded(env)

    def reset(self, seed: int) -> tuple[Any, dict]:
        observation, info = self._env.reset(seed=seed)
        return _batched(observation), info

    def step(self, actions: np.ndarray) -> tuple[Any, Any, Any, Any, dict]:
        observation, reward, terminated, truncated, info = self._env.step(actions[0])
        ends = np.array([terminated, truncated], dtype=bool).reshape(2, 1)
        contact = {"is_contact": [info["is_contact"]]} if "is_contact" in info else {}
        return _batched(observation), np.array(reward, ndmin=1), ends[0], ends[1], contact


def _batched(observation: Any) -> Any:
    if isinstance(observation, dict):
        return {key: np.atleast_2d(part) for key, part in observation.items()}
    return np.atleast_2d(observation)


class Rollouts:
    """A running environment and its policy.

    A block is one episode or, in an environment with a native vector version, a batch of them.
    """

    def __init__(self, plan: RolloutPlan) -> None:
        self.plan, self._opened = plan, ExitStack()
        source = plan.env
        self._env = self._open() if isinstance(source, str) or callable(source) else self._wrapped(source)
        self.task, self.time_step = task_of(self._env), time_step_of(self._env)
        self.plain_task = plain_task_of(self._env)
        if may_be_apart(self.task, plan.task):
            self.task = self.plain_task = with_goal_found(self.task, Guarded(self._env))
        self._touching = (plan.task and plan.task.touching) or self.task.touching
        self.policy = make_policy(plan.policy, self._env, self.task)
        self.noise = list(self.policy.noise if plan.noise is None else plan.noise)
        assert self.task.action_space is not None
        self._actions = self.task.action_space
        if any(self.noise) and not np.issubdtype(self._actions.dtype, np.floating):
            raise InputError(
                f"--noise needs continuous actions, and {self.task.name}'s are not. Leave it out."
            )

        self.spec = spec = self._env.spec
        self._envs: gym.vector.VectorEnv | _BatchOfOne = _BatchOfOne(self._env)
        has_native = spec and spec.vector_entry_point and not spec.additional_wrappers
        if isinstance(source, str) and spec and has_native and self.policy.built_in:
            batch = self._opened.enter_context(closing(gym.make_vec(spec.id, _NATIVE_BLOCK)))
            # In the other modes, an episode's last observation is replaced, or a step after it is an error.
            if batch.metadata.get("autoreset_mode") in (AutoresetMode.NEXT_STEP, "NextStep"):
                self._envs = batch
        self.native = not isinstance(self._envs, _BatchOfOne)

    @property
    def longest_block(self) -> int:
        return self._envs.num_envs * (self.task.time_limit or self.plan.longest_episode)

    def close(self) -> None:
        """A caller's environment stays open."""
        self._opened.close()

    def try_instances(self) -> Instances:
        return try_instances(self._env, self._open)

    def may_repeat(self) -> bool:
        return repeatable_start(self._env) is not None

    def _open(self) -> gym.Env:
        """An instance that stays open to the end, since closing one may switch a shared rig off."""
        source = self.plan.env
        return self._opened.enter_context(self._wrapped(source() if callable(source) else deepcopy(source)))

    def _wrapped(self, env: Any) -> gym.Env:
        if not isinstance(env, str | gym.Env):
            raise InputError(
                f"collect takes one Gymnasium environment; got a {type(env).__name__}.\n"
                "Pass its id or a function that makes one, and jobs= to run several."
            )
        return make_env(env, action_repeat=self.plan.action_repeat)

    def run(self, block: int) -> Rows:
        """The block's transitions, episode after episode."""
        count = self._envs.num_envs
        rng = np.random.default_rng([self.plan.seed, block, 1])
        global_generators.seed_from(rng)
        # No two pairs of seed and block give one number, so seeds never share an episode.
        observation, _ = self._envs.reset(seed=self.plan.seed << 32 | block)
        noise = rng.choice(self.noise, (count, 1)) if any(self.noise) else None

        steps: dict[str, list[np.ndarray]] = defaultdict(list)
        running = np.ones(count, dtype=bool)
        while running.any():
            row = {"running": running, "observations": self._state(observation, running)}
            if isinstance(observation, dict):
                row["desired_goals"] = observation["desired_goal"].copy()
            action = self._perturb(self.policy.act(observation, rng, not steps), noise, rng)
            row["actions"] = action.copy()
            observation, reward, terminated, truncated, info = self._envs.step(
                action[:, 0] if self._actions.discrete else action
            )
            truncated = truncated | (len(steps["running"]) + 1 == self.plan.longest_episode)
            row |= {
                "next_observations": self._state(observation, running),
                "rewards": checked_reward(np.where(running, reward, 0)).astype(np.float32),
                "terminals": np.array(terminated),
                "timeouts": truncated & ~terminated,
            }
            if "is_contact" in info:
                row["contacts"] = np.array(info["is_contact"], dtype=bool)
            elif self._touching and not self.native:
                row["contacts"] = np.array([self._touching(self._env)])
            for key, value in row.items():
                steps[key].append(value)
            running = running & ~(terminated | truncated)

        kept = np.stack(steps.pop("running"), axis=1)
        return {
            key: np.stack(values, axis=1)[kept]
            for key, values in steps.items()
            if len(values) == kept.shape[1]
        }

    def _perturb(self, action: np.ndarray, noise: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
        if noise is not None:
            action = action + noise * rng.standard_normal(action.shape)
        return np.clip(action, self._actions.low, self._actions.high).astype(self._actions.dtype)

    def _state(self, observation: Any, running: np.ndarray) -> np.ndarray:
        """A checked copy, with zeros for the episodes that have ended."""
        space: Any = self._env.observation_space
        if isinstance(observation, dict):
            observation, space = state_of(observation, self.task), space["observation"]
        return checked_observation(np.where(running[:, None], observation, 0), space)
