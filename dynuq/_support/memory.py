"""Refuse what cannot fit in memory, before the system kills the process for it."""

from contextlib import suppress
from pathlib import Path

import psutil

from dynuq.errors import InputError

LESS_DATA = "Use a part of the data, or a machine with more memory."

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def total_memory() -> float:
    """The machine's bytes, or fewer if its container, `ulimit -v` or `ulimit -d` allows fewer."""
    limits = [psutil.virtual_memory().total]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    if hasattr(process := psutil.Process(), "rlimit"):
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                limits.append(max(limit - taken, 0))
    return min(limits)


def check_fits(needed: float, what: str, fix: str, available: float | None = None) -> None:
    if needed > (available := available or total_memory()):
        raise InputError(
            f"{what} needs {needed / 1e9:,.1f} GB of memory, and there are {available / 1e9:,.1f}.\n{fix}"
        )


def check_data_fits(size: float) -> None:
    """Reading and checking data takes up to twice its size."""
    check_fits(2 * size, "reading it", LESS_DATA)
