"""npz and HDF5 files as tables whose columns are their arrays, as in D4RL."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from dynuq._support.files import reading
from dynuq._support.memory import check_data_fits
from dynuq._support.npz import is_scalar, open_npz, read_arrays
from dynuq.errors import InputError
from dynuq.transitions import as_flags, as_matrix

HDF5_DAMAGE = (OSError, RuntimeError, ValueError, KeyError, TypeError, OverflowError)


class ArrayTable:
    """Arrays are read only when asked for. Single numbers, such as a count of `episodes`, are no columns."""

    def __init__(self, names: list[str], load: Callable[[str], np.ndarray]) -> None:
        self.names, self._load = names, load
        self._first: tuple[str, int] | None = None

    def numbers(self, name: str, used: np.ndarray | None = None) -> np.ndarray:
        return as_matrix(name, self._array(name))

    def flags(self, name: str) -> np.ndarray:
        return as_flags(name, self._array(name))

    def labels(self, name: str) -> np.ndarray:
        values = self._array(name)
        if values.size != len(values):
            raise InputError(f"{name} has shape {values.shape}, and must have one value a row.")
        return values.ravel()

    def _array(self, name: str) -> np.ndarray:
        values = np.atleast_1d(self._load(name))
        first, rows = self._first = self._first or (name, len(values))
        if len(values) != rows:
            raise InputError(
                f"{name} has {len(values)} rows and {first} has {rows}.\nEvery array needs one row a step."
            )
        return values


@contextmanager
def open_npz_table(path: Path) -> Iterator[ArrayTable]:
    with open_npz(path) as archive:
        yield ArrayTable(
            [name for name in archive.files if not is_scalar(archive, name)],
            lambda name: read_arrays(archive, [name])[name],
        )


@contextmanager
def open_hdf5_table(path: Path) -> Iterator[ArrayTable]:
    import h5py

    with reading(path, "HDF5", HDF5_DAMAGE), h5py.File(path, "r") as file:
        arrays = hdf5_arrays(file)

        def load(name: str) -> np.ndarray:
            check_data_fits(arrays[name].nbytes)
            return arrays[name][()]

        yield ArrayTable([name for name, array in arrays.items() if array.shape], load)


def hdf5_arrays(file: Any) -> dict[str, Any]:
    """By their paths, unread. Links are not followed, and arrays that lie in other files are left out."""
    import h5py

    arrays = {}

    def add(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and not (item.external or item.is_virtual):
            arrays[str(name)] = item

    file.visititems(add)
    return arrays
