"""Refuse what cannot fit in memory, before the system kills the process for it."""

import math
import os
from contextlib import suppress
from pathlib import Path

from dynuq.errors import InputError


def total_memory() -> float:
    """The machine's bytes, or its container's if that has fewer. Infinite where the system does not say."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


def check_fits(needed: float, what: str, fix: str, available: float | None = None) -> None:
    if needed > (available := available or total_memory()):
        raise InputError(
            f"{what} needs {needed / 1e9:,.1f} GB of memory, and there are {available / 1e9:,.1f}.\n{fix}"
        )


def check_data_fits(size: float) -> None:
    """Reading and checking data takes up to twice its size."""
    check_fits(2 * size, "reading it", "Use a part of the data, or a machine with more memory.")
