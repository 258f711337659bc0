"""Stepping and planning through five members of 3×128, beside mbrl-lib's `ModelEnv`. Arrays go in and out.

mbrl-lib sends each row through one member and reports no uncertainty, as `uncertainty=False` does.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from types import SimpleNamespace

import numpy as np
import peer
import torch
from gymnasium.spaces import Box
from measuring import against_peer, median_seconds

import dynuq
from dynuq.agents import CEM, ModelVectorEnv, Planner
from dynuq.models.replay.programs import Programs
from dynuq.models.simulation.noise import Persistence, Persistences
from dynuq.training.config.settings import Config
from dynuq.training.data.examples import Examples

SHAPE = {"members": 5, "layers": 3, "width": 128}
OBSERVATION, ACTION = 17, 6  # HalfCheetah's
HORIZON, SEARCH = 15, CEM(candidates=100, iterations=5, elites=10)

TASK = replace(dynuq.envs.get_task("HalfCheetah"), planning={})


def peer_env(table: Examples, device: torch.device) -> object:
    from mbrl.env import reward_fns, termination_fns
    from mbrl.models import ModelEnv

    spaces = SimpleNamespace(observation_space=Box(-1, 1, (OBSERVATION,)), action_space=Box(-1, 1, (ACTION,)))
    model = peer.Peer(table, Config(**SHAPE), device).model
    return ModelEnv(spaces, model, termination_fns.no_termination, reward_fns.halfcheetah)


def peer_steps(env: object, starts: np.ndarray, actions: np.ndarray) -> Callable:
    def work() -> None:
        state = env.reset(starts)
        for action in actions:
            *_, state = env.step(action, state, sample=True)

    return work


def peer_plan(env: object, start: np.ndarray) -> Callable:
    from mbrl.planning import CEMOptimizer

    bound, share = np.ones((HORIZON, ACTION)), SEARCH.elites / SEARCH.candidates
    search = CEMOptimizer(
        SEARCH.iterations, share, SEARCH.candidates, -bound, bound, SEARCH.momentum, env.device
    )
    guess = torch.zeros(HORIZON, ACTION, device=env.device)
    return lambda: search.optimize(
        lambda plans: env.evaluate_action_sequences(plans, start, SHAPE["members"]), guess
    )


def dynuq_steps(envs: ModelVectorEnv, actions: np.ndarray) -> Callable:
    def work() -> None:
        envs.reset(seed=0)
        for action in actions:
            envs.step(action)

    return work


def products(model: dynuq.DynamicsModel, rows: int) -> Callable:
    """No step of so many rows can be quicker than this."""
    weights, programs = [layer.weight.contiguous() for layer in model.ensemble.layers], Programs()
    inputs = torch.ones(model.members, 100, OBSERVATION + ACTION, device=model.device)

    def through(x: torch.Tensor) -> torch.Tensor:
        return reduce(torch.bmm, weights, x)

    def work() -> None:
        with programs.prepared(through, inputs) as call:
            for _ in range(rows // len(inputs.flatten(0, 1))):
                call(inputs)

    return work


def run(device: torch.device) -> None:
    rng = np.random.default_rng(0)
    obs, change, moves = (
        rng.normal(size=(5000, size)).astype(np.float32) for size in (OBSERVATION, OBSERVATION, ACTION)
    )
    moves = moves.clip(-1, 1)
    data = dynuq.Transitions(obs, moves, obs + 0.1 * change, task=TASK)
    model = dynuq.fit(data, **SHAPE, epochs=2, device=str(device), progress=False)
    student = dynuq.distill(model, data, effort=0.02, progress=False)
    # These rows are no episodes, so they show nothing of how the noise carries over.
    lasting = Persistence(torch.full((OBSERVATION,), 0.5, device=device))
    variants = {
        "dynuq": (model, False),
        "  with noise that persists": (replace(model, persistence=Persistences(lasting, lasting)), False),
        "  with plain Gaussian noise": (
            replace(model, ensemble=replace(model.ensemble, recalibration=None)),
            False,
        ),
        "  with uncertainty": (model, True),
        "  and through a student": (student, True),
    }
    theirs = peer.INSTALLED and peer_env(
        Examples(torch.tensor(np.hstack([obs, moves])), torch.tensor(change)), device
    )

    for batch, steps in ((500, 50), (50_000, 2)):
        actions = rng.uniform(-1, 1, (steps, batch, ACTION)).astype(np.float32)
        contestants = (
            {"mbrl-lib": peer_steps(theirs, obs[np.arange(batch) % len(obs)], actions)} if theirs else {}
        )
        for name, (own, uncertainty) in variants.items():
            envs = ModelVectorEnv(own, data, batch, uncertainty=uncertainty, start_anywhere=True)
            contestants[name] = dynuq_steps(envs, actions)
        contestants["the matrix products alone"] = products(model, batch * steps)
        seconds = median_seconds(contestants, 9, device)
        print(f"Steps at a batch of {batch:,}")
        for name, taken in seconds.items():
            print(
                f"  {name:<28}{batch * steps / taken:12,.0f} a second{against_peer(seconds, name)}",
                flush=True,
            )

    noisy, quiet = (Planner(model, SEARCH, task=TASK, horizon=HORIZON, particles=count) for count in (1, 0))
    contestants = {"mbrl-lib": peer_plan(theirs, obs[0])} if theirs else {}
    contestants |= {
        "dynuq": lambda: noisy.predict(obs[0]),
        "dynuq, without noise": lambda: quiet.predict(obs[0]),
    }
    seconds = median_seconds(contestants, 21, device)
    print(f"CEM: horizon {HORIZON}, {SEARCH.iterations} × {SEARCH.candidates} plans, a particle a member")
    for name, taken in seconds.items():
        print(f"  {name:<28}{1000 * taken:12.1f} ms{against_peer(seconds, name)}")
