"""npz, npy, HDF5, MATLAB and Parquet files as named arrays, each by its usual library."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from dynuq._support.files import reading
from dynuq._support.memory import check_data_fits
from dynuq._support.npz import is_scalar, open_npz, read_arrays
from dynuq.errors import InputError
from dynuq.formats.arrays import Arrays
from dynuq.formats.layout import Layout, in_natural_order, matching, patterns

HDF5_DAMAGE = (OSError, RuntimeError, ValueError, KeyError, TypeError, OverflowError)


@contextmanager
def open_npz_arrays(path: Path, layout: Layout) -> Iterator[Arrays]:
    """Single numbers, such as a count of `episodes`, are no columns."""
    with open_npz(path) as archive:
        names = [name for name in archive.files if not is_scalar(archive, name)]
        load = cache(lambda name: read_arrays(archive, [name])[name])
        yield Arrays(names, lambda name, kind: load(name))


@contextmanager
def open_npy(path: Path, layout: Layout) -> Iterator[Arrays]:
    with reading(path, "NumPy", (ValueError, EOFError, OSError)):
        try:
            mapped = np.lib.format.open_memmap(path, mode="r")
        except ValueError as error:
            if "Python objects" not in str(error):
                raise
            raise InputError("it holds pickled objects, which could run code.\nSave plain arrays.") from None
        check_data_fits(mapped.nbytes)
        array = np.array(mapped)
        fields = array.dtype.names
        yield _in_memory({name: array[name] for name in fields} if fields else {path.stem: array})


@contextmanager
def open_mat(path: Path, layout: Layout) -> Iterator[Arrays]:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    with reading(path, "MATLAB", (MatReadError, ValueError, TypeError, OSError, IndexError, zlib.error)):
        try:
            variables = loadmat(path, simplify_cells=True)
        except NotImplementedError:
            raise InputError(
                "it is a MATLAB 7.3 file, which dynuq does not read.\nSave it with -v7, or export CSV."
            ) from None
        yield _in_memory(dict(_matlab_arrays(variables)))


def _matlab_arrays(struct: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """MATLAB's users keep time along either axis of a matrix, so it is taken to be the longer one."""
    for name, value in struct.items():
        if isinstance(value, Mapping):
            yield from _matlab_arrays(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray) and value.size > 1 and value.dtype.kind in "biuf":
            yield prefix + name, value.T if value.ndim == 2 and value.shape[1] > value.shape[0] else value


@contextmanager
def open_parquet(path: Path, layout: Layout) -> Iterator[Arrays]:
    """A cell may hold a list of numbers, as LeRobot's do."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def load(name: str, kind: str) -> np.ndarray:
        values = file.read([name]).column(0).to_numpy()
        if not (len(values) and isinstance(values[0], np.ndarray)):
            return values
        if len({np.shape(cell) for cell in values}) > 1:
            raise InputError(
                f"the lists in column {name!r} differ in length, or some are missing. Repair them."
            )
        return np.stack(values)

    with reading(path, "Parquet", (pa.ArrowException, OSError)), pq.ParquetFile(path) as file:
        yield Arrays(file.schema_arrow.names, load)


def _in_memory(arrays: dict[str, np.ndarray]) -> Arrays:
    """The columns of a file's only matrix also go by their numbers."""
    if len(arrays) == 1 and (only := np.atleast_1d(*arrays.values())).ndim > 1:
        arrays = arrays | {str(k): only[..., k : k + 1] for k in range(only.shape[-1])}
    return Arrays(list(arrays), lambda name, kind: np.atleast_1d(arrays[name]))


@contextmanager
def open_hdf5(path: Path, layout: Layout) -> Iterator[Arrays]:
    import h5py

    with reading(path, "HDF5", HDF5_DAMAGE), h5py.File(path, "r") as file:
        arrays = {name: array for name, array in hdf5_arrays(file).items() if array.shape}

        def load(names: list[str]) -> list[np.ndarray]:
            check_data_fits(sum(arrays[name].nbytes for name in names))
            return [arrays[name][()] for name in names]

        if not (groups := _episode_groups([*arrays], layout)):
            yield Arrays([*arrays], lambda name, kind: load([name])[0])
            return

        def in_each(name: str, kind: str) -> list[np.ndarray]:
            for group in (group for group in groups if f"{group}/{name}" not in arrays):
                raise InputError(f"the episode {group} has no {name}. Remove it, or choose other arrays.")
            return load([f"{group}/{name}" for group in groups])

        inner = [name.removeprefix(f"{groups[0]}/") for name in arrays if name.startswith(f"{groups[0]}/")]
        # robomimic's `dones` are true for as long as the task is solved, and end nothing.
        idle = {"dones"} - {layout.done, layout.terminal}
        yield Arrays([name for name in inner if name not in idle], in_each)


def _episode_groups(paths: list[str], layout: Layout) -> list[str]:
    """The groups that each have actions of their own. There are none if a path from the root names them."""
    action = (patterns(layout.actions) or ["actions"])[0]
    if len({re.sub("/?[^/]*$", "", name) for name in matching(action, paths)}) == 1:
        return []
    owners = defaultdict(list)
    for path in paths:
        for slash in re.finditer("/", path):
            owners[path[slash.end() :]].append(path[: slash.start()])
    if not (found := matching(action, [*owners])) and len(matching(action, paths)) > 1:
        raise InputError(
            f"{action!r} matches arrays of several groups, which would be read side by side.\n"
            "If each group is an episode, name the arrays as they are called inside it."
        )
    return in_natural_order(owners[found[0]]) if found else []


def hdf5_arrays(file: Any) -> dict[str, Any]:
    """By their paths, unread. Links are not followed, and arrays that lie in other files are left out."""
    import h5py

    arrays = {}

    def add(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and not (item.external or item.is_virtual):
            arrays[str(name)] = item

    file.visititems(add)
    return arrays
