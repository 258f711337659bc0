"""The real environments of an agent: what they are, and the steps that truly happened in them."""

import pickle
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    unwrap_vec_normalize,
)

from dynuq.agents.online.learner import ModelLearner
from dynuq.collectors.instances import Instances, try_instances
from dynuq.envs.goal_probe import with_goal_found
from dynuq.envs.guard import Guarded, checked_action, checked_observation, checked_reward, same_observation
from dynuq.envs.making import ALTERING_WRAPPERS, check_action_units, make_env, task_of, task_of_spec
from dynuq.envs.spaces import describe
from dynuq.envs.timing import time_step_of_vec_env
from dynuq.envs.wrappers import layer_of
from dynuq.errors import InputError
from dynuq.models.components.features import NO_TASK
from dynuq.task import Task
from dynuq.tasks.achieved_goal import laid_out_like, may_be_apart
from dynuq.tasks.observations import unpack
from dynuq.tasks.resolve import get_task, overridden
from dynuq.transitions import Transitions

_STEP = "dynuq_transition"  # the key under which an `info` has the keywords for `ModelLearner.add`
_TRIALS = 3  # a rare random event may spoil one


class RealEnvs(VecEnvWrapper):
    """Copies and checks what passes, and says of each step what happened.

    An agent's own last observation is stale once a callback has stopped it, or an evaluation has used its
    environment. So rows are made here. An `info` has None if the step's starting point is unknown.

    Attributes:
        last: The present observations, or None before a reset and after a failure.
        starting: [V], true where no step has been taken since a reset.
    """

    def __init__(self, envs: VecEnv) -> None:
        super().__init__(envs)
        if unwrap_vec_normalize(envs):
            raise InputError("the model learns in the environment's own units. Leave VecNormalize out.")
        _check_bounds(envs.action_space)
        inner = envs.unwrapped
        describe("the environment", envs.observation_space, envs.action_space)  # refuses other spaces
        _check_separate(inner)
        if isinstance(inner, DummyVecEnv):  # it resets before it copies an episode's last observation
            inner.envs = [env if isinstance(env, Guarded) else Guarded(env) for env in inner.envs]
        self.last: Any = None
        self.starting = np.ones(self.num_envs, dtype=bool)

    @classmethod
    def of(cls, envs: VecEnv) -> "RealEnvs":
        return envs if isinstance(envs, cls) else cls(envs)

    def reset(self) -> Any:
        self.last = None
        return self._arrived(self.venv.reset(), np.ones(self.num_envs, dtype=bool))

    def step_async(self, actions: np.ndarray) -> None:
        self._actions, self._before = checked_action(actions), self.last if self._are_in_hand() else None
        self.last = None
        self.venv.step_async(self._actions.copy())

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        rewards, dones = checked_reward(rewards).astype(np.float32), np.array(dones, dtype=bool)
        after = checked_observation(observations, self.observation_space)
        infos = [
            {**info, _STEP: self._step(index, after, rewards[index], dones[index], info)}
            for index, info in enumerate(infos)
        ]
        return self._arrived(after, dones), rewards, dones.copy(), infos

    def _are_in_hand(self) -> bool:
        """Whether `last` is where the environments are. Someone may have used them behind its back."""
        if self.last is None:
            return False
        (infos, counts), (known_infos, known_counts) = self._traces(), self._known_traces
        return infos is known_infos and counts == known_counts

    def are_at(self, observations: Any) -> bool:
        """Whether an agent whose last observations are these can go on without a reset."""
        return observations is not None and self._are_in_hand() and same_observation(self.last, observations)

    def introduce_to(self, learner: ModelLearner, given: str | Task | None) -> None:
        """Give it the Task and the time step, and refuse data and settings that do not suit them."""
        if learner.config.search:
            raise InputError(
                "an agent refits too often to search. Give history and unroll, and no preset logs."
            )
        real = self._task(given, learner.data)
        learner.set_task(overridden(real, given).with_goal_of(real), real.name)
        if learner.data is not None and given is None:  # no Task overrules the bounds
            check_action_units(learner.data.task, real, "the dataset")
        learner.set_time_step(time_step_of_vec_env(self.venv))

    def _task(self, given: str | Task | None, data: Transitions | None) -> Task:
        """The environments' own. Unless these say where the achieved goal is, that takes a reset."""
        real = self._declared_task()
        stated = get_task(given) if given else data and data.task
        if not may_be_apart(real):
            return real
        self.last, found = None, with_goal_found(real, _Member(self.venv, 0))
        if stated and stated.goal_apart:
            real = laid_out_like(real, stated)
        elif may_be_apart(real, stated or None) and may_be_apart(real, data.spaces() if data else None):
            return found
        return replace(real, goal_radius=found.goal_radius) if found.goal_apart else real.with_goal_of(found)

    def _declared_task(self) -> Task:
        inner, own = self.unwrapped, (self.observation_space, self.action_space)
        if own != (inner.observation_space, inner.action_space):  # as under VecFrameStack
            return describe("", *own)
        if isinstance(inner, DummyVecEnv):
            return task_of(inner.envs[0])
        found = describe("", *own)
        if not isinstance(inner, SubprocVecEnv) or not (spec := inner.get_attr("spec", 0)[0]):
            return found
        altered = [wrapper for wrapper in ALTERING_WRAPPERS if inner.env_is_wrapped(wrapper, 0)[0]]
        known = task_of_spec(vars(spec) | {"additional_wrappers": altered}, *own)
        return known if known.reward else replace(found, time_limit=known.time_limit)

    def _arrived(self, observations: Any, starting: np.ndarray) -> Any:
        self.last = checked_observation(observations, self.observation_space)
        self.starting, self._known_traces = starting, self._traces()
        return deepcopy(self.last)

    def _traces(self) -> tuple[object, list[Any]]:
        """What any step or reset changes, whoever asks for it."""
        inner = self.unwrapped
        if isinstance(inner, DummyVecEnv):
            return None, [(_elapsed_steps(env), pickle.dumps(env.np_random)) for env in inner.envs]
        return inner.reset_infos if isinstance(inner, SubprocVecEnv) else None, []

    def _step(self, index: int, after: Any, reward: float, done: bool, info: dict) -> dict[str, Any] | None:
        """`after` is already the next episode's where one has ended."""
        if self._before is None:
            return None
        reached = _pick(after, index)
        if done:
            reached = self._final_observation(info, reached)
        cut = bool(done and info.get("TimeLimit.truncated"))
        return {
            "observation": _pick(self._before, index),
            "action": self._actions[index],
            "next_observation": reached,
            "reward": reward,
            "terminated": done and not cut,
            "truncated": cut,
        }

    def _final_observation(self, info: dict, new_start: Any) -> Any:
        """None if it is lost. In another process, the reset may have written over a reused array."""
        if info.get("terminal_observation") is None:
            return None
        final = checked_observation(info["terminal_observation"], self.observation_space)
        states = (unpack(each, NO_TASK)[0] for each in (final, new_start))
        return None if not isinstance(self.unwrapped, DummyVecEnv) and np.array_equal(*states) else final


def record(infos: list[dict[str, Any]], learner: ModelLearner) -> None:
    """One step of `RealEnvs`. An episode ends where someone else has used the environment."""
    for index, info in enumerate(infos):
        if info[_STEP] is None:
            learner.end_episode(index)
        else:
            learner.add(**info[_STEP], env=index)


def _pick(observations: Any, index: int) -> Any:
    if isinstance(observations, Mapping):
        return {key: part[index] for key, part in observations.items()}
    return observations[index]


def as_env(env: Any) -> Any:
    """SB3 takes Gymnasium's ids. This adds the built-in Tasks' names, and flattens dictionaries."""
    if isinstance(env, gym.vector.VectorEnv):
        raise InputError(
            "an agent takes Stable-Baselines3's vector environments, and this is Gymnasium's.\n"
            "Pass stable_baselines3.common.env_util.make_vec_env(name, n_envs), or one environment."
        )
    return make_env(env) if isinstance(env, str | gym.Env) else env


def restart(agent: Any) -> None:
    """Begin new episodes in an SB3 agent's environments."""
    agent._last_obs = agent.env.reset()  # noqa: SLF001
    agent._last_episode_starts = np.ones(agent.n_envs, dtype=bool)  # noqa: SLF001


def _check_bounds(space: gym.Space) -> None:
    if not isinstance(space, gym.spaces.Box):
        return
    if not (space.high.astype(np.float64) - space.low < np.finfo(np.float32).max).all():
        raise InputError(
            f"an agent needs the actions' bounds, and the environment's are {space}.\n"
            "Give it finite ones: gymnasium.wrappers.TransformAction(env, lambda a: a, Box(low, high))."
        )


def _check_separate(envs: VecEnv) -> None:
    """The caller has chosen to have several, so only proof overrules that."""
    if envs.num_envs == 1 or not isinstance(envs, DummyVecEnv | SubprocVecEnv):
        return
    trials = (try_instances(_Member(envs, 0), lambda: _Member(envs, 1)) for _ in range(_TRIALS))
    if all(found is Instances.SHARED for found in trials):
        raise InputError(
            f"{Instances.SHARED.value}, so their steps would mix.\nGive the agent one environment."
        )


class _Member(gym.Env):
    """One environment of a `VecEnv`, in whichever process it is."""

    def __init__(self, envs: VecEnv, index: int) -> None:
        self._envs, self._index = envs, index
        self.observation_space, self.action_space = envs.observation_space, envs.action_space

    def reset(self, **options: Any) -> Any:
        return self._envs.env_method("reset", indices=self._index, **options)[0]

    def step(self, action: Any) -> Any:
        return self._envs.env_method("step", action, indices=self._index)[0]

    def get_wrapper_attr(self, name: str) -> Any:
        """Only for methods."""
        return partial(self._call, name)

    def _call(self, name: str, *arguments: Any) -> Any:
        if not self._envs.has_attr(name):  # a worker's process would end
            raise AttributeError(name)
        return self._envs.env_method(name, *arguments, indices=self._index)[0]

    @property
    def np_random(self) -> np.random.Generator:
        return self._envs.get_attr("np_random", self._index)[0]

    @np_random.setter
    def np_random(self, value: np.random.Generator) -> None:
        self._envs.set_attr("np_random", value, self._index)


def _elapsed_steps(env: gym.Env) -> int | None:
    return getattr(layer_of(env, gym.wrappers.TimeLimit) or env.unwrapped, "_elapsed_steps", None)
