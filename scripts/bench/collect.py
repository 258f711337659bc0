"""Time collection beside a plain Gymnasium loop, in one run.

python scripts/bench/collect.py [--fetch-transitions N] [--jobs J]
"""

import argparse
import time
from collections.abc import Callable

import numpy as np

from dynuq.collectors import collect
from dynuq.collectors.experts import pick_and_place
from dynuq.envs.making import make_env


def plain_loop(name: str, transitions: int, expert: bool) -> list[tuple]:
    """What one would write by hand: one environment, the same policy, rows in a list."""
    env, rng, rows = make_env(name), np.random.default_rng(0), []
    while len(rows) < transitions:
        observation, _ = env.reset(seed=len(rows))
        noise, done = rng.choice((0.1, 0.2, 0.4, 0.6)), False
        while not done:
            if expert:
                action = pick_and_place({key: value[None] for key, value in observation.items()})[0]
                action = np.clip(action + noise * rng.standard_normal(4), -1, 1)
            else:
                action = rng.uniform(-1, 1, env.action_space.shape)
            after, reward, terminated, truncated, _ = env.step(action.astype(np.float32))
            rows.append((observation, action, after, reward))
            observation, done = after, terminated or truncated
    return rows


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def measure(name: str, transitions: int, policy: str, jobs: int) -> None:
    """Ours is charged for starting its processes. Half the plain loop runs before it and half after."""
    half = lambda: plain_loop(name, transitions // 2, policy == "expert")  # noqa: E731
    make_env(name).close()  # imports are charged to neither
    plain = seconds(half)
    ours = seconds(lambda: collect(name, transitions, policy=policy, jobs=jobs))
    plain += seconds(half)
    print(f"{name}, {transitions:,} transitions")
    print(f"  plain loop      {plain:7.2f} s\n  dynuq, jobs={jobs}   {ours:7.2f} s{plain / ours:7.2f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--fetch-transitions", type=int, default=60_000)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    measure("ObjectSlide", 180_000, "random", jobs=1)
    measure("FetchPickAndPlace", arguments.fetch_transitions, "expert", arguments.jobs)


if __name__ == "__main__":
    main()
