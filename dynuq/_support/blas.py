"""The library that NumPy multiplies matrices with."""

import os
import threading
from contextlib import ContextDecorator
from functools import cache
from importlib.util import find_spec
from typing import Any

_AVX_512 = ["SkylakeX", "Cooperlake", "SapphireRapids"]  # OpenBLAS's names for its kernels, on AMD too


class _SingleThread(ContextDecorator):
    """The setting is the whole process's, so it is put back when the last of several threads leaves."""

    def __init__(self) -> None:
        self._inside, self._before = 0, list[tuple[Any, int]]()
        self._new_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._before = [(each, n) for each in blas_libraries() if (n := each.get_num_threads()) != 1]
                for library, _ in self._before:
                    library.set_num_threads(1)
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                for library, count in self._before:
                    library.set_num_threads(count)


single_blas_thread = _SingleThread()
"""A context or decorator under which it uses one thread.

Idle threads spin for a while, so where its calls alternate with torch's, each library slows the other.
"""


def quick_blas() -> bool:
    """Whether NumPy's BLAS is quicker than torch's, and can be held to one thread."""
    return any(getattr(each, "architecture", None) in _AVX_512 for each in blas_libraries())


@cache
def blas_libraries() -> list[Any]:
    """threadpoolctl's controllers of OpenBLAS. A core installation may lack threadpoolctl, and has none."""
    if not find_spec("threadpoolctl"):
        return []
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(internal_api="openblas").lib_controllers
