"""MBPO with its defaults on Gymnasium's runners, and its ablations.

Each finished run's evaluations are added to --table, and runs that it already holds are not repeated.
`locomotion_report.py` turns it into the figure and the tables of docs/results.md.

    python scripts/bench/locomotion.py hopper half-cheetah walker --out runs/locomotion
"""

import argparse
import csv
import time
from dataclasses import dataclass, field
from pathlib import Path

from dynuq.jobs.agents.learn import LearningJob, learn
from dynuq.jobs.agents.record import read_curves

TABLE = Path(__file__).parents[2] / "docs/locomotion.csv"
EVAL_EVERY = 2500
FEW_REAL = {"real_ratio": 0.05}  # the paper's share, at which nearly all that SAC learns comes from the model


@dataclass(frozen=True)
class Experiment:
    env: str = "Hopper-v5"
    steps: int = 20_000
    seeds: int = 2
    settings: dict = field(default_factory=dict)


EXPERIMENTS = {
    "hopper": Experiment(steps=50_000, seeds=3),
    "half-cheetah": Experiment("HalfCheetah-v5", 30_000),
    "walker": Experiment("Walker2d-v5", 50_000, seeds=1),
    "few-real-hopper": Experiment(steps=50_000, seeds=3, settings=FEW_REAL),
    "few-real-half-cheetah": Experiment("HalfCheetah-v5", 30_000, settings=FEW_REAL),
    "few-real-walker": Experiment("Walker2d-v5", 50_000, seeds=1, settings=FEW_REAL),
    "nll": Experiment(settings=FEW_REAL | {"model_settings": {"loss": "nll"}}),
    "length-1": Experiment(settings=FEW_REAL | {"rollout_length": 1}),
}


def rows_of(name: str, seed: int, folder: Path) -> list[tuple]:
    experiment = EXPERIMENTS[name]
    options = {"steps": experiment.steps, "settings": experiment.settings, "eval_every": EVAL_EVERY}
    learn(LearningJob(experiment.env, folder, kind="mbpo", seed=seed, resume=True, **options))
    evaluations = read_curves(folder).evaluations
    return [(name, seed, int(each["real_steps"]), round(each["return"])) for each in evaluations]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("experiments", nargs="+", choices=EXPERIMENTS)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--table", type=Path, default=TABLE)
    parser.add_argument("--seed", type=int, help="Run only this one.")
    arguments = parser.parse_args()
    if not arguments.table.exists():
        arguments.table.write_text("experiment,seed,real_steps,return\n")

    for name in arguments.experiments:
        for seed in range(EXPERIMENTS[name].seeds) if arguments.seed is None else [arguments.seed]:
            if f"\n{name},{seed}," in arguments.table.read_text():
                continue
            start = time.perf_counter()
            rows = rows_of(name, seed, arguments.out / name / f"seed-{seed}")
            with arguments.table.open("a", newline="") as file:
                csv.writer(file, lineterminator="\n").writerows(rows)
            print(f"{name}, seed {seed}: {rows[-1][-1]}, {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
