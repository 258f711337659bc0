"""Stock SAC with HER learns FetchReach inside a model of random steps, and is measured on the real arm."""

import gymnasium as gym
import numpy as np
from stable_baselines3 import SAC, HerReplayBuffer

import dynuq
from dynuq.agents import SB3ModelEnv


def main(transitions: int = 10_000, steps: int = 80_000, episodes: int = 50, seed: int = 0) -> float:
    data = dynuq.collect("FetchReach-v4", transitions, seed=seed)
    model = dynuq.fit(data, seed=seed)
    env = SB3ModelEnv(model, data, num_envs=8)

    agent = SAC(
        "MultiInputPolicy",
        env,
        replay_buffer_class=HerReplayBuffer,
        learning_starts=8 * 50,  # HER needs a finished episode from every environment
        learning_rate=1e-3,
        gradient_steps=2,
        ent_coef="auto_0.1",
        gamma=0.95,
        policy_kwargs={"net_arch": [64, 64]},
        seed=seed,
    ).learn(steps)

    real = dynuq.collect(gym.make("FetchReach-v4"), 50 * episodes, policy=agent, seed=1000 + seed)
    return float(np.mean(real.rewards[real.timeouts] == 0))


if __name__ == "__main__":
    print(f"success in the real environment: {main():.0%}")
