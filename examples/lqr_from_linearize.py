"""A linear-quadratic regulator, designed on a model's Jacobians, balances the real pole."""

import gymnasium as gym
import numpy as np
from scipy.linalg import solve_discrete_are

import dynuq


def main(transitions: int = 5000, episodes: int = 10, seed: int = 0) -> float:
    model = dynuq.fit(
        dynuq.collect("InvertedPendulum-v5", transitions, seed=seed), activation="silu", seed=seed
    )
    a, b = (each.mean(0).cpu().numpy() for each in model.linearize(np.zeros(4), np.zeros(1)))
    cost_to_go = solve_discrete_are(a, b, np.eye(4), np.eye(1))
    gain = np.linalg.solve(np.eye(1) + b.T @ cost_to_go @ b, b.T @ cost_to_go @ a)

    env, total = gym.make("InvertedPendulum-v5"), 0.0
    for episode in range(episodes):
        (obs, _), done = env.reset(seed=10_000 + seed + episode), False
        while not done:
            obs, reward, terminated, truncated, _ = env.step(-gain @ obs)
            total, done = total + reward, terminated or truncated
    return total / episodes


if __name__ == "__main__":
    print(f"mean return in the real environment: {main():.0f}")
