"""How the benchmarks take time and memory."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping

import numpy as np
import torch

import dynuq


def median_seconds(
    contestants: Mapping[str, Callable[[], object]], rounds: int, device: torch.device
) -> dict[str, float]:
    """Contestants take turns, so that a machine's moods fall on all alike. The first round warms up."""
    seconds: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds + 1):
        for name, work in contestants.items():
            start = time.perf_counter()
            work()
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def against_peer(seconds: Mapping[str, float], name: str) -> str:
    return f"{seconds['mbrl-lib'] / seconds[name]:7.2f}×" if "mbrl-lib" in seconds else ""


# A child inherits the peak of the process that forks it, so a small process in between starts the work.
_GO_BETWEEN = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def in_a_process(*arguments: str | os.PathLike) -> tuple[float, int, str]:
    """Python's seconds, its peak resident bytes and its output."""
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", _GO_BETWEEN, *arguments], text=True)
    printed, _, peak = output.rstrip().rpartition("\n")
    return time.perf_counter() - start, int(peak) * (1 if sys.platform == "darwin" else 1024), printed


def repeated(data: dynuq.Transitions, rows: int) -> dynuq.Transitions:
    return data[np.arange(rows) % len(data)]
