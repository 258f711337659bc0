"""pytorch-mppi swings up a pendulum with `model.step` as its dynamics."""

import gymnasium as gym
import torch
from pytorch_mppi import MPPI

import dynuq


def main(transitions: int = 4000, steps: int = 200, seed: int = 0) -> float:
    model = dynuq.fit(dynuq.collect("Pendulum-v1", transitions, seed=seed), device="cpu", seed=seed)
    reward = dynuq.envs.get_task("Pendulum").reward

    torch.manual_seed(seed)  # pytorch-mppi draws from the global generator
    controller = MPPI(
        dynamics=model.step,
        running_cost=lambda state, action: -reward(state, action, None, None),
        nx=3,
        noise_sigma=torch.tensor([[4.0]], dtype=torch.float64),
        num_samples=100,
        horizon=20,
        u_min=torch.tensor([-2.0], dtype=torch.float64),
        u_max=torch.tensor([2.0], dtype=torch.float64),
    )

    env, total = gym.make("Pendulum-v1"), 0.0
    observation, _ = env.reset(seed=seed)
    for _ in range(steps):
        observation, paid, *_ = env.step(controller.command(observation).numpy())
        total += paid
    return total


if __name__ == "__main__":
    print(f"return in the real environment: {main():.0f}")
