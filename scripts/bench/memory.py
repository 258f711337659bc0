"""Peak memory and seconds of one epoch's training from a file, as the data grows tenfold."""

import sys
import tempfile
import time
from pathlib import Path

import peer
import torch
from measuring import in_a_process, repeated

import dynuq
from dynuq.jobs.runs.split import load_parts
from dynuq.training.config.settings import Config
from dynuq.training.data.checked import choose_features
from dynuq.training.data.examples import as_examples


def run(data: dynuq.Transitions, rows: int, device: torch.device) -> None:
    for size, names in ((rows // 10, ["dynuq"] + ["mbrl-lib"] * peer.INSTALLED), (rows, ["dynuq"])):
        with tempfile.TemporaryDirectory() as folder:
            repeated(data, size).save(path := Path(folder, "data.npz"))
            stored = path.stat().st_size
            print(f"{size:,} transitions, {stored / 1e9:.2f} GB")
            for name in names:
                _, peak, seconds = in_a_process(__file__, name, path, str(device))
                print(
                    f"  {name:<10}{float(seconds):7.1f} s{peak / 1e9:7.2f} GB, {peak / stored:.1f}× the data",
                    flush=True,
                )


def one_epoch(name: str, path: str, device: str) -> float:
    parts = load_parts(Path(path), None, None, Config.split, seed=0)
    train, start = parts["train"].data, time.perf_counter()
    if name == "dynuq":
        dynuq.fit(
            train, parts["val"].data, epochs=1, physics=False, device=device, calibrate=False, progress=False
        )
    else:
        table = as_examples(choose_features(train, None, "state"), train)
        peer.Peer(table, Config(learning_rate=1e-3), torch.device(device)).epoch()
    return time.perf_counter() - start


if __name__ == "__main__":
    print(one_epoch(*sys.argv[1:]))
