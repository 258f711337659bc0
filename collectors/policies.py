"""Everything that can choose actions, behind one interface."""

import hashlib
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from dynuq._support.references import load_reference
from dynuq.collectors.experts import EXPERTS
from dynuq.envs.timing import time_step_of
from dynuq.errors import InputError, unknown
from dynuq.task import Space, Task

Act = Callable[[Any, np.random.Generator, bool], np.ndarray]
"""(B observations as a vector environment gives them, rng, whether episodes start) -> actions [B, A]."""


@dataclass(frozen=True)
class Policy:
    """A way to act, and how to run it.

    Attributes:
        noise: Each episode draws one of these levels for its Gaussian action noise.
        built_in: Ours act on many episodes at once. Others may keep state, and so get one at a time.
        checksum: Of the file that it was loaded from.
    """

    name: str
    act: Act
    noise: Sequence[float] = ()
    built_in: bool = False
    checksum: str | None = None


def make_policy(policy: Any, env: gym.Env, task: Task) -> Policy:
    """The policy that `collect`'s argument stands for."""
    assert task.action_space is not None
    if not isinstance(policy, str | os.PathLike):
        return _from_object(
            getattr(policy, "__name__", type(policy).__name__), policy, env, task.action_space
        )
    name = str(policy)
    if name == "random":
        return Policy(name, _uniform(task.action_space), built_in=True)
    if name == "expert":
        if task.name not in EXPERTS:
            raise InputError(
                f"there is no scripted expert for {task.name}, only for {', '.join(EXPERTS)}.\n"
                "Use --policy random, AGENT.zip or module:function."
            )
        expert = EXPERTS[task.name]
        return Policy(
            name, lambda observation, rng, first: expert.act(observation), expert.noise, built_in=True
        )
    if is_agent_file(name):
        from dynuq.collectors.sb3 import load_agent

        loaded = _from_object(Path(name).name, load_agent(Path(name)), env, task.action_space)
        return replace(loaded, checksum=hashlib.sha256(Path(name).read_bytes()).hexdigest()[:16])
    if ":" in name:
        return _from_object(name, load_reference(name), env, task.action_space)
    raise unknown("policy", name, ["random", "expert", "AGENT.zip", "module:function"])


def is_agent_file(policy: Any) -> bool:
    return isinstance(policy, str | os.PathLike) and str(policy).lower().endswith(".zip")


def _uniform(space: Space) -> Act:
    low, high = np.array(space.low), np.array(space.high)
    bounded = np.isfinite(low) & np.isfinite(high)
    finite_low, finite_high = np.where(bounded, low, 0), np.where(bounded, high, 0)

    def act(observation: Any, rng: np.random.Generator, first: bool) -> np.ndarray:
        shape = (
            len(observation["observation"] if isinstance(observation, dict) else observation),
            space.size,
        )
        if np.issubdtype(space.dtype, np.integer):
            return rng.integers(low, high, shape, endpoint=True)
        unbounded = np.clip(rng.standard_normal(shape), low, high)
        return np.where(bounded, rng.uniform(finite_low, finite_high, shape), unbounded)

    return act


def _from_object(name: str, policy: Any, env: gym.Env, space: Space) -> Policy:
    """A function of one observation (and of `rng`, if it has that parameter), or an SB3-style agent."""
    if hasattr(policy, "predict"):
        _check_agent(name, policy, env)
        choose = _remembering(policy)
    elif not callable(policy):
        raise InputError(f"policy {name} is not a function and has no `predict` method.")
    elif "rng" in inspect.signature(policy).parameters:
        choose = lambda observation, rng, first: policy(observation, rng=rng)  # noqa: E731
    else:
        choose = lambda observation, rng, first: policy(observation)  # noqa: E731

    def act(batch: Any, rng: np.random.Generator, first: bool) -> np.ndarray:
        observation = {key: batch[key][0] for key in batch} if isinstance(batch, dict) else batch[0]
        with _one_thread():
            action = np.asarray(choose(observation, rng, first))
        if action.dtype.kind not in "biuf" or action.size != space.size or not np.isfinite(action).all():
            raise InputError(
                f"policy {name} returned {action.tolist()}, and must return {space.size} finite numbers."
            )
        if space.discrete and action.item() not in range(int(space.low[0]), int(space.high[0]) + 1):
            raise InputError(f"policy {name} returned {action.item()}, which is not in {env.action_space}.")
        return action.reshape(1, -1)

    return Policy(name, act)


def _one_thread() -> AbstractContextManager[None]:
    """Torch rounds differently with each number of threads, and a worker may have fewer than its caller."""
    if "torch" not in sys.modules:
        return nullcontext()
    from dynuq._support.devices import threads

    return threads(1)


def _remembering(agent: Any) -> Act:
    """SB3's protocol, in which planners and recurrent policies are told when an episode starts."""
    state, normaliser = None, normaliser_of(agent)

    def choose(observation: Any, rng: np.random.Generator, first: bool) -> np.ndarray:
        nonlocal state
        if normaliser:
            observation = normaliser.normalize_obs(observation)
        action, state = agent.predict(
            observation, state=state, episode_start=np.array([first]), deterministic=True
        )
        return action

    return choose


def normaliser_of(agent: Any) -> Any:
    """The agent's `VecNormalize`, or None."""
    return agent.get_vec_normalize_env() if hasattr(agent, "get_vec_normalize_env") else None


def _check_agent(name: str, agent: Any, env: gym.Env) -> None:
    for kind in ("observation_space", "action_space"):
        expected, actual = (_layout(getattr(owner, kind, getattr(env, kind))) for owner in (agent, env))
        if expected != actual:
            raise InputError(
                f"agent {name} has the {kind} {expected}, and the environment has {actual}.\n"
                "Use an agent that was trained on this environment."
            )
    if features := getattr(getattr(agent, "dynamics", None), "features", None):
        from dynuq.models.components.matching import check_time_step  # other policies need no torch

        check_time_step(features, time_step_of(env), "the environment")
    own, real = getattr(agent, "action_space", env.action_space), env.action_space
    if isinstance(own, gym.spaces.Box) and isinstance(real, gym.spaces.Box) and _in_other_units(own, real):
        raise InputError(
            f"agent {name} acts in {own}, and the environment takes {real}.\n"
            "Collect under the wrapper that it was trained with, such as RescaleAction, or pass a function."
        )


def _in_other_units(own: gym.spaces.Box, real: gym.spaces.Box) -> bool:
    """An agent from a dataset keeps to the actions that it has seen, which may well be a narrower range."""
    if not real.is_bounded() or np.allclose([own.low, own.high], [real.low, real.high]):
        return False
    rescaled = (own.high == 1).all() and np.isin(own.low, (-1, 0)).all()
    return bool(rescaled or (own.low < real.low).any() or (own.high > real.high).any())


def _layout(space: gym.Space) -> object:
    if isinstance(space, gym.spaces.Dict):
        return {key: _layout(part) for key, part in space.items()}
    return space if isinstance(space, gym.spaces.Discrete) else space.shape
