"""Kill commands at random moments, open every file that they leave, and resume them to the end.

A resumed result must equal that of an uninterrupted run, except for `learn`, which only has to finish.

    python scripts/bench/kills.py --kills 50
"""

import argparse
import itertools
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import load_file

SMALL = "--members 2 --width 32"
COMMANDS = (
    f"train data.npz --epochs 120 {SMALL} --resume --out {{}}/run",
    "collect Pendulum-v1 --transitions 100000 --resume --out {}/data.npz",
    f"compare data.npz --losses nll,mse --seeds 1 --target 2 --epochs 40 {SMALL} --resume --out {{}}/run",
    "learn Pendulum-v1 --agent mbpo --steps 260 --episodes 1 --resume --out {}/run",
    f"train data.npz --epochs 120 {SMALL} --resume --out {{}}/model.safetensors",
    "collect Pendulum-v1 --transitions 100000 --jobs 2 --resume --out {}/data.npz",
    "calibrate trained --overwrite --out {}/run",
    "convert data.npz --overwrite --out {}/data.npz",
)


def start(line: str, folder: Path) -> subprocess.Popen:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([sys.executable, "-m", "dynuq", *line.split()], cwd=folder, **quiet)


def contents(folder: Path) -> dict[str, bytes]:
    """Every visible file is read to its end, which raises if it is broken. Arrays are returned."""
    arrays = {}
    for path in folder.rglob("[!.]*.*"):
        found = {}
        if path.suffix == ".npz":
            found = dict(np.load(path))
        elif path.suffix == ".safetensors":
            found = load_file(path)
        elif path.suffix == ".zip":
            assert zipfile.ZipFile(path).testzip() is None, path
        elif path.suffix == ".png":
            Image.open(path).load()
        elif path.suffix == ".json":
            json.loads(path.read_text("utf-8"))
        elif path.is_file():
            assert path.read_bytes().endswith((b"\n", b"</html>")), path
        arrays |= {f"{path.relative_to(folder)}:{name}": values.tobytes() for name, values in found.items()}
    return arrays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, kills, seconds = random.Random(arguments.seed), Counter(), {}

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for line in (
            "collect ObjectSlide --transitions 30000 --out data.npz",
            f"train data.npz --epochs 2 {SMALL} --out trained",
        ):
            assert start(line, folder).wait() == 0
        for trial, (index, line) in enumerate(itertools.cycle(enumerate(COMMANDS))):
            if kills.total() >= arguments.kills:
                break
            if line not in seconds:
                began = time.perf_counter()
                assert start(line.format(f"whole{index}"), folder).wait() == 0, line
                seconds[line] = time.perf_counter() - began
            for kills_left in reversed(range(5)):
                process = start(line.format(trial), folder)
                try:
                    assert process.wait(rng.uniform(0.1, 1) * seconds[line] if kills_left else None) == 0, (
                        line
                    )
                    break
                except subprocess.TimeoutExpired:
                    process.send_signal(sent := rng.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL]))
                    process.wait(60)
                    kills[line.split()[0], sent.name] += 1
                    contents(folder / str(trial))
            resumed, whole = (contents(folder / name) for name in (str(trial), f"whole{index}"))
            assert resumed and (resumed == whole or line.startswith("learn")), line
            print(f"{kills.total()} kills so far; resumed: {line.format('OUT')}", flush=True)
    print(", ".join(f"{command} {sent}: {count}" for (command, sent), count in sorted(kills.items())))


if __name__ == "__main__":
    main()
