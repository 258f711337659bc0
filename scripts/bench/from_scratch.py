"""Manipulation from scratch: PETS with its defaults, its ablations, and SB3's SAC with HER.

Each finished run's evaluations are added to --table, and runs that it already holds are not repeated.
`from_scratch_report.py` turns it into the figure and the tables of docs/results.md.

    python scripts/bench/from_scratch.py pick-and-place push --out runs/from-scratch
"""

import argparse
import csv
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from stable_baselines3 import SAC, HerReplayBuffer

from dynuq.envs import get_task
from dynuq.envs.making import make_env
from dynuq.jobs.agents.learn import LearningJob, learn
from dynuq.jobs.agents.measure import PROGRESS_EPISODES, measure_policy
from dynuq.jobs.agents.record import read_curves

TABLE = Path(__file__).parents[2] / "docs/from-scratch.csv"
COLUMNS = ("experiment", "seed", "real_steps", "episodes", "successes", "air_episodes", "air_successes")
FINAL_EPISODES, EARLIER_EPISODES = 100, 50

_FETCH = get_task("FetchPickAndPlace")
NO_MIRRORS = replace(_FETCH, physics=replace(_FETCH.physics, mirrors=()))


@dataclass(frozen=True)
class Experiment:
    env: str = "FetchPickAndPlace"
    steps: int = 7500
    seeds: int = 3
    every: int = 0
    envs: int | None = None
    task: str | None = None
    settings: dict = field(default_factory=dict)


EXPERIMENTS = {
    "pick-and-place": Experiment(steps=15_000, seeds=5, every=2500),
    "few-steps": Experiment(
        steps=5000, envs=2, settings={"refit_every": 200, "exploration": {"penalty": 0.3}}
    ),
    "push": Experiment("FetchPush", 15_000),
    "object-slide": Experiment("ObjectSlide", 3000),
    "slide": Experiment("FetchSlide", 30_000, seeds=1, every=10_000),
    "no-physics": Experiment(steps=15_000, every=2500, settings={"model_settings": {"physics": False}}),
    "no-mirrors": Experiment(task="from_scratch:NO_MIRRORS"),
    "no-bursts": Experiment(settings={"exploration": {"bursts": 0.0}}),
    "nll": Experiment(settings={"model_settings": {"loss": "nll"}}),
    "mm": Experiment(settings={"model_settings": {"loss": "mm"}}),
    "sac-her": Experiment(steps=15_000, every=2500),
}


def pets(experiment: Experiment, seed: int, folder: Path) -> tuple[list[dict], dict]:
    """The evaluations before the last step, and the final measurement."""
    job = LearningJob(
        experiment.env,
        folder,
        steps=experiment.steps,
        envs=experiment.envs,
        task=experiment.task,
        settings=experiment.settings,
        episodes=FINAL_EPISODES,
        eval_every=experiment.every,
        eval_episodes=EARLIER_EPISODES,
        seed=seed,
        resume=True,
    )
    measured = learn(job)
    return read_curves(folder).evaluations[:-1], measured


def sac_with_her(experiment: Experiment, seed: int, folder: Path) -> tuple[list[dict], dict]:
    """With the RL Zoo's discount, rate and target update for Fetch, and SB3's default networks."""
    zoo = {"gamma": 0.95, "learning_rate": 1e-3, "tau": 0.05, "learning_starts": 1000}
    agent = SAC(
        "MultiInputPolicy", make_env(experiment.env), replay_buffer_class=HerReplayBuffer, seed=seed, **zoo
    )
    envs, earlier = [make_env(experiment.env) for _ in range(10)], []
    while agent.learn(experiment.every, reset_num_timesteps=False).num_timesteps < experiment.steps:
        success = measure_policy(envs, agent, EARLIER_EPISODES, seed, first=PROGRESS_EPISODES)["success_rate"]
        earlier.append({"real_steps": agent.num_timesteps, "success": success})
    return earlier, measure_policy(envs, agent, FINAL_EPISODES, seed, get_task(experiment.env))


def rows_of(name: str, seed: int, folder: Path) -> list[tuple]:
    experiment = EXPERIMENTS[name]
    earlier, final = (sac_with_her if name == "sac-her" else pets)(experiment, seed, folder)
    air = final.get("goals", {}).get("in the air", {})
    counts = [
        (int(each["real_steps"]), EARLIER_EPISODES, round(EARLIER_EPISODES * each["success"]), None, None)
        for each in earlier
    ]
    successes = round(FINAL_EPISODES * final["success_rate"])
    counts.append((experiment.steps, FINAL_EPISODES, successes, air.get("episodes"), air.get("successes")))
    return [(name, seed, *each) for each in counts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("experiments", nargs="+", choices=EXPERIMENTS)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--table", type=Path, default=TABLE)
    arguments = parser.parse_args()
    if not arguments.table.exists():
        arguments.table.write_text(",".join(COLUMNS) + "\n")

    for name in arguments.experiments:
        for seed in range(EXPERIMENTS[name].seeds):
            if f"\n{name},{seed}," in arguments.table.read_text():
                continue
            start = time.perf_counter()
            rows = rows_of(name, seed, arguments.out / f"{name}-seed{seed}")
            with arguments.table.open("a", newline="") as file:
                csv.writer(file, lineterminator="\n").writerows(rows)
            print(f"{name}, seed {seed}: {rows[-1][4]}%, {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
