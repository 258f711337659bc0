"""`dynuq learn` with its defaults on environments that have no Task, and on two that have one.

Each finished run's evaluations are added to --table, and runs that it already holds are not repeated.
`no_task_report.py` turns it into the figure and the table of docs/results.md. A run uses one core.

    python scripts/bench/no_task.py --out runs/no-task                  # all of them
    python scripts/bench/no_task.py walker-walk --seeds 0 --out runs/no-task
"""

import argparse
import csv
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from dynuq.jobs.agents.record import read_curves

TABLE = Path(__file__).parents[2] / "docs/no-task.csv"
COLUMNS = ("experiment", "seed", "simulator_steps", "episodes", "return", "success", "cpu_minutes")


class Experiment(NamedTuple):
    env: str
    steps: int
    episodes: int
    action_repeat: int = 1


DM_CONTROL = (
    *("cartpole-swingup", "reacher-easy", "reacher-hard", "ball_in_cup-catch"),
    *("finger-spin", "pendulum-swingup", "cheetah-run", "walker-walk"),
)
EXPERIMENTS = {
    "shuffled-pick-and-place": Experiment("strangers:ShuffledPickAndPlace-v0", 15_000, 100),
    "shuffled-push": Experiment("strangers:ShuffledPush-v0", 15_000, 100),
    "panda-push": Experiment("strangers:PandaPush-v3", 15_000, 100),
    "panda-pick-and-place": Experiment("strangers:PandaPickAndPlace-v3", 25_000, 100),
    **{name: Experiment(f"dm_control/{name}-v0", 12_500, 10, action_repeat=2) for name in DM_CONTROL},
    "built-in-pick-and-place": Experiment("FetchPickAndPlace", 15_000, 100),
    "built-in-hopper": Experiment("Hopper-v5", 25_000, 10),
}


def rows_of(name: str, seed: int, folder: Path) -> list[tuple]:
    """The last row is the final measurement. Its minutes leave out those before an interruption."""
    env, steps, episodes, repeat = EXPERIMENTS[name]
    options = {"steps": steps, "episodes": episodes, "action-repeat": repeat, "seed": seed, "out": folder}
    command = ["learn", env, "--resume", *(f"--{option}={value}" for option, value in options.items())]
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    start = os.times()
    subprocess.run(
        [sys.executable, "-m", "dynuq", *command],
        env=os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": path},
        check=True,
    )
    end = os.times()
    minutes = (end.children_user + end.children_system - start.children_user - start.children_system) / 60
    *earlier, final = (
        (
            name,
            seed,
            repeat * int(each["real_steps"]),
            int(each["episodes"]),
            round(each["return"], 1),
            each["success"],
        )
        for each in read_curves(folder).evaluations
    )
    return [*((*each, None) for each in earlier), (*final, round(minutes, 1))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("experiments", nargs="*", help=", ".join(EXPERIMENTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--table", type=Path, default=TABLE)
    arguments = parser.parse_args()
    if not arguments.table.exists():
        arguments.table.write_text(",".join(COLUMNS) + "\n")

    for seed in arguments.seeds:
        for name in arguments.experiments or EXPERIMENTS:
            if f"\n{name},{seed}," not in arguments.table.read_text():
                rows = rows_of(name, seed, arguments.out / f"{name}-seed{seed}")
                with arguments.table.open("a", newline="") as file:
                    csv.writer(file, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main()
