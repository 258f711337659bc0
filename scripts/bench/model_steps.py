"""Model steps a second beside mbrl-lib's `ModelEnv`: five members of 3×128, arrays in and out.

mbrl-lib sends each row through one member and reports no uncertainty, as `uncertainty=False` does.

    python scripts/bench/model_steps.py [--device cuda]
"""

import argparse
from collections.abc import Callable

import gymnasium as gym
import numpy as np
import torch
from epoch import median_seconds
from mbrl.env import reward_fns, termination_fns
from mbrl.models import GaussianMLP, ModelEnv, OneDTransitionRewardModel
from mbrl.types import TransitionBatch

import dynuq
from dynuq.agents import ModelVectorEnv
from dynuq.training.hardware import choose_device

ENV = "HalfCheetah-v5"
MEMBERS, LAYERS, WIDTH = 5, 3, 128


def dynuq_steps(
    model: dynuq.DynamicsModel, data: dynuq.Transitions, actions: np.ndarray, uncertainty: bool
) -> Callable:
    envs = ModelVectorEnv(model, data, actions.shape[1], uncertainty=uncertainty, start_anywhere=True)

    def run() -> None:
        envs.reset(seed=0)
        for action in actions:
            envs.step(action)

    return run


def mbrl_steps(data: dynuq.Transitions, actions: np.ndarray, device: torch.device) -> Callable:
    sizes = data.observations.shape[1], data.actions.shape[1]
    network = GaussianMLP(
        sum(sizes), sizes[0], device, LAYERS, MEMBERS, WIDTH, propagation_method="random_model"
    )
    model = OneDTransitionRewardModel(network, normalize=True, learned_rewards=False)
    columns = (
        data.observations,
        data.actions,
        data.next_observations,
        data.rewards,
        data.terminals,
        data.timeouts,
    )
    model.update_normalizer(TransitionBatch(*columns))
    env = ModelEnv(gym.make(ENV), model, termination_fns.no_termination, reward_fns.halfcheetah)
    starts = data.observations[np.arange(actions.shape[1]) % len(data)]

    def run() -> None:
        state = env.reset(starts)
        for action in actions:
            *_, state = env.step(action, state, sample=True)

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="auto")
    device = choose_device(parser.parse_args().device)
    data = dynuq.collect(ENV, 5000)
    model = dynuq.fit(
        data, members=MEMBERS, layers=LAYERS, width=WIDTH, epochs=5, device=str(device), progress=False
    )
    for batch, steps in ((500, 100), (50_000, 4)):
        actions = np.random.default_rng(0).uniform(-1, 1, (steps, batch, 6)).astype(np.float32)
        contestants = {
            "mbrl-lib": mbrl_steps(data, actions, device),
            "dynuq": dynuq_steps(model, data, actions, uncertainty=False),
            "dynuq, with uncertainty": dynuq_steps(model, data, actions, uncertainty=True),
        }
        seconds = median_seconds(contestants, 7, device)
        print(f"batch {batch:,}, {device}, {torch.get_num_threads()} threads")
        for name, taken in seconds.items():
            print(f"  {name:<25}{batch * steps / taken:12,.0f} steps/s{seconds['mbrl-lib'] / taken:7.2f}×")


if __name__ == "__main__":
    main()
