"""Stock PPO learns to balance a pole inside a model of random steps, and is measured on the real one."""

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import dynuq
from dynuq.agents import SB3ModelEnv


def main(transitions: int = 20_000, steps: int = 60_000, episodes: int = 20, seed: int = 0) -> float:
    data = dynuq.collect("InvertedPendulum-v5", transitions, seed=seed)
    model = dynuq.fit(data, seed=seed)
    env = SB3ModelEnv(model, data, num_envs=16)

    agent = PPO("MlpPolicy", env, n_steps=128, seed=seed, device="cpu").learn(steps)

    real = Monitor(gym.make("InvertedPendulum-v5"))
    real.reset(seed=10_000 + seed)
    return evaluate_policy(agent, real, episodes)[0]


if __name__ == "__main__":
    print(f"mean return in the real environment: {main():.0f}")
