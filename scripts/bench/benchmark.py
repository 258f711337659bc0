"""dynuq beside mbrl-lib, in one run: training, time to quality, inference and planning, and peak memory.

It needs only dynuq's core and a dataset. Without mbrl-lib (see peer.py) it prints dynuq's side alone.

    python scripts/bench/benchmark.py slide.npz --target object [--device cuda] [--only training]
"""

import argparse
from importlib.util import find_spec
from pathlib import Path

import epoch
import memory
import quality
import torch

import dynuq
from dynuq.training.engine.members.hardware import choose_device


def inference(device: torch.device) -> None:
    if not find_spec("stable_baselines3"):
        print("Left out: model environments need gymnasium and stable-baselines3.")
        return
    import model_steps

    model_steps.run(device)


def run(
    data: dynuq.Transitions,
    device: torch.device,
    only: list[str] | None,
    target: str,
    patience: float = 10,
    rows: int = 8_400_000,
) -> None:
    sections = {
        "training": lambda: epoch.run(device),
        "quality": lambda: quality.run(data, target, patience, device),
        "inference": lambda: inference(device),
        "memory": lambda: memory.run(data, rows, device),
    }
    print(
        torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else f"CPU, {torch.get_num_threads()} threads"
    )
    for name in only or sections:
        print(f"\n{name.upper()}")
        sections[name]()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--target", default="state", choices=["state", "object"])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--only", nargs="+", choices=["training", "quality", "inference", "memory"])
    parser.add_argument(
        "--patience", type=float, default=10, help="mbrl-lib's time, as a multiple of dynuq's"
    )
    parser.add_argument("--rows", type=int, default=8_400_000, help="for memory, DATA is repeated to so many")
    arguments = parser.parse_args()
    data, device = dynuq.formats.read(arguments.data), choose_device(arguments.device)
    run(data, device, arguments.only, arguments.target, arguments.patience, arguments.rows)


if __name__ == "__main__":
    main()
