"""The library that NumPy multiplies matrices with."""

from functools import cache
from importlib.util import find_spec
from typing import Any


class single_blas_thread:
    """A context in which it uses one thread, since more would compete with torch's."""

    def __enter__(self) -> None:
        self._before = [(each, count) for each in blas_libraries() if (count := each.get_num_threads()) != 1]
        for library, _ in self._before:
            library.set_num_threads(1)

    def __exit__(self, *error: object) -> None:
        for library, count in self._before:
            library.set_num_threads(count)


@cache
def blas_libraries() -> list[Any]:
    """threadpoolctl's controllers of OpenBLAS. A core installation may lack threadpoolctl, and has none."""
    if not find_spec("threadpoolctl"):
        return []
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(internal_api="openblas").lib_controllers
