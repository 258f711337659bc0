"""dynuq beside mbrl-lib and beside an earlier commit, in one run.

Without mbrl-lib (see peer.py) it prints dynuq's side alone.

    python scripts/bench/benchmark.py [--against COMMIT]     # epochs, model steps, plans and a deadline
    python scripts/bench/benchmark.py slide.npz --target object    # also time to quality, and peak memory
    python scripts/bench/benchmark.py --against COMMIT --only learning     # whole runs of `learn`
"""

import argparse
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import epoch
import memory
import quality
import torch

import dynuq
from dynuq.training.engine.members.hardware import choose_device

SECTIONS = ["training", "inference", "deadline", "quality", "memory", "release", "learning"]


def with_simulators(module: str, *arguments: object) -> None:
    if find_spec("stable_baselines3"):
        import_module(module).run(*arguments)
    else:
        print("Left out: this needs gymnasium and stable-baselines3.")


def run(
    data: dynuq.Transitions | None,
    device: torch.device,
    only: list[str] | None,
    target: str,
    patience: float = 10,
    rows: int = 8_400_000,
    against: str | None = None,
) -> None:
    sections = {
        "training": lambda: epoch.run(device),
        "inference": lambda: with_simulators("model_steps", device),
        "deadline": lambda: with_simulators("deadline"),
    }
    if data:
        sections["quality"] = lambda: quality.run(data, target, patience, device)
        sections["memory"] = lambda: memory.run(data, rows, device)
    if against:
        sections["release"] = lambda: with_simulators("release", against)
    usual = [*sections]
    if against:
        sections["learning"] = lambda: with_simulators("release", against, True)
    if missing := {*(only or ())} - sections.keys():
        raise SystemExit(
            f"{min(missing)} is not there: quality and memory need DATA, and the others --against."
        )
    print(
        torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else f"CPU, {torch.get_num_threads()} threads"
    )
    for name in only or usual:
        print(f"\n{name.upper()}")
        sections[name]()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--against", metavar="COMMIT", help="of this repository, to compare with on the CPU")
    parser.add_argument("--target", default="state", choices=["state", "object"])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--only", nargs="+", choices=SECTIONS)
    parser.add_argument(
        "--patience", type=float, default=10, help="mbrl-lib's time, as a multiple of dynuq's"
    )
    parser.add_argument("--rows", type=int, default=8_400_000, help="for memory, DATA is repeated to so many")
    arguments = parser.parse_args()
    data, device = arguments.data and dynuq.formats.read(arguments.data), choose_device(arguments.device)
    run(data, device, arguments.only, arguments.target, arguments.patience, arguments.rows, arguments.against)


if __name__ == "__main__":
    main()
