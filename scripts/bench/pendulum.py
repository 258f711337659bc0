"""Pendulum from scratch: PETS, MBPO and SB3's SAC, each measured on the same fresh episodes.

Finished runs in --out are not repeated.

    python scripts/bench/pendulum.py --out runs/pendulum
"""

import argparse
import json
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from stable_baselines3 import SAC
from stable_baselines3.common.monitor import Monitor

from dynuq.jobs.agents.learn import LearningJob, learn
from dynuq.jobs.agents.measure import measure_policy
from dynuq.jobs.agents.record import read_curves
from dynuq.report.returns import draw_returns

ENV = "Pendulum-v1"
STEPS = {"PETS": 1000, "MBPO": 3000, "SAC": 3000}


def run(agent: str, seed: int, episodes: int, folder: Path) -> dict:
    start = time.perf_counter()
    if agent == "SAC":
        env = Monitor(gym.make(ENV))
        sac = SAC("MlpPolicy", env, learning_rate=1e-3, seed=seed).learn(STEPS[agent])
        measured = measure_policy([gym.make(ENV)], sac, episodes, seed)
        curve = zip(np.cumsum(env.get_episode_lengths()), env.get_episode_rewards(), strict=True)
    else:
        measured = learn(
            LearningJob(
                ENV, folder, kind=agent.lower(), steps=STEPS[agent], episodes=episodes, seed=seed, resume=True
            )
        )
        curve = ((row["real_steps"], row["return"]) for row in read_curves(folder).episodes)
    records = [{"real_steps": int(steps), "return": float(earned)} for steps, earned in curve]
    return measured | {"curve": records, "seconds": time.perf_counter() - start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--episodes", type=int, default=20)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)

    curves = {agent: [] for agent in STEPS}
    for seed in range(arguments.seeds):
        for agent, steps in STEPS.items():
            path = arguments.out / f"{agent}-{seed}.json"
            if not path.exists():
                path.write_text(json.dumps(run(agent, seed, arguments.episodes, path.with_suffix(""))))
            result = json.loads(path.read_text())
            curves[agent].append(result["curve"])
            earned, seconds = result["mean_return"], result["seconds"]
            print(f"{agent}, seed {seed}: {earned:.0f} after {steps} steps, {seconds:.0f} s", flush=True)
    figure = Figure(figsize=(7, 4), layout="constrained")
    draw_returns(figure.add_subplot(title="Pendulum"), curves)
    figure.savefig(arguments.out / "pendulum.png", dpi=110)


if __name__ == "__main__":
    main()
