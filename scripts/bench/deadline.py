"""The default planner on Pendulum, on one thread, without a deadline and with one of 10 ms."""

import time

import gymnasium as gym
import numpy as np

import dynuq
from dynuq._support.devices import threads
from dynuq.agents import Planner

DEADLINE, EPISODES = 0.01, 10
UPRIGHT, LAST_STEPS = np.cos(np.radians(15)), 50  # an episode has swung up if it ends so, for so long


def episode(planner: Planner, seed: int, seconds: list[float]) -> tuple[float, bool]:
    """Its return, and whether it swung up. The time of each call is added to `seconds`."""
    env, total, heights = gym.make("Pendulum-v1"), 0.0, []
    obs, _ = env.reset(seed=seed)
    for step in range(200):
        start = time.perf_counter()
        action, _ = planner.predict(obs, episode_start=step == 0)
        seconds.append(time.perf_counter() - start)
        obs, reward, *_ = env.step(action)
        total += reward
        heights.append(obs[0])
    return total, min(heights[-LAST_STEPS:]) > UPRIGHT


def run(seed: int = 0, deadlines: tuple = (None, DEADLINE)) -> None:
    data = dynuq.collect("Pendulum-v1", 3000, seed=seed)
    model = dynuq.fit(data, epochs=100, seed=seed, device="cpu", progress=False)
    for deadline in deadlines:
        with threads(1):
            planner, seconds = Planner(model, deadline=deadline, seed=seed), []
            count = EPISODES if deadline else EPISODES // 2
            returns, up = zip(*(episode(planner, seed + k, seconds) for k in range(count)), strict=True)
        middle, slow = 1000 * np.quantile(seconds, [0.5, 0.99])
        search = f"{planner.optimizer.iterations} × {planner.optimizer.candidates} plans"
        print(f"{f'A deadline of {1000 * deadline:g} ms' if deadline else 'No deadline'}: {search}")
        print(f"  {sum(up)} of {count} swung up; returns {np.round(returns).astype(int).tolist()}")
        print(f"  a call takes {middle:.1f} ms, and 99% take under {slow:.1f} ms", flush=True)
        if deadline:
            print(
                f"  {np.mean(np.array(seconds) <= deadline):.2%} of {len(seconds):,} calls kept the deadline"
            )
