"""`dynuq offline` with its defaults, beside the data's own episodes and behaviour cloning.

Hopper's data is that of an agent of `locomotion.py`. Finished runs in --out are not repeated.

    python scripts/bench/offline.py Pendulum-v1 HalfCheetah-v5 Hopper-v5 --out runs/offline
"""

import argparse
import time
from pathlib import Path

import numpy as np

import dynuq
from dynuq.agents import MBPO, ReturnEstimate
from dynuq.envs.making import make_env
from dynuq.jobs.agents.job import LearningJob
from dynuq.jobs.agents.learn import learn
from dynuq.jobs.agents.measure import measure_policy

RANDOM_STEPS = {"Pendulum-v1": 10_000, "HalfCheetah-v5": 200_000}
EPISODES = {"Pendulum-v1": 50, "HalfCheetah-v5": 10, "Hopper-v5": 10}
HOPPER = Path("runs/locomotion/hopper/seed-1/agent.zip")


class Clone:
    """Predicts the data's actions from its observations, by least squares."""

    def __init__(self, data: dynuq.Transitions) -> None:
        self._model = dynuq.regression.fit(
            data.observations, data.actions, loss="mse", members=1, progress=False
        )
        self._bounds = data.actions.min(0), data.actions.max(0)

    def predict(self, observation: np.ndarray, *_: object, **__: object) -> tuple[np.ndarray, None]:
        return self._model.predict(observation).mean.numpy().clip(*self._bounds), None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("envs", nargs="+", choices=EPISODES)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--hopper", type=Path, default=HOPPER)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)

    for env in arguments.envs:
        random = env in RANDOM_STEPS
        data = dynuq.collect(env, RANDOM_STEPS[env]) if random else MBPO.load(arguments.hopper).transitions
        data.save(path := arguments.out / f"{env}.npz", overwrite=True)
        start, episodes = time.perf_counter(), EPISODES[env]
        result = learn(
            LearningJob(
                env, arguments.out / env, kind="mopo", data=path, steps=50_000, episodes=episodes, resume=True
            )
        )
        print(f"{env}: {result['mean_return']:.0f} in {time.perf_counter() - start:.0f} s")
        print(f"  {ReturnEstimate(**result['estimate'])}")
        print(f"  the data's mean episode: {data.rewards.sum() / len(data.episode_ends()):.0f}", flush=True)
        if not random:
            cloned = measure_policy([make_env(env) for _ in range(episodes)], Clone(data), episodes, 0)
            print(f"  behaviour cloning: {cloned['mean_return']:.0f}", flush=True)


if __name__ == "__main__":
    main()
