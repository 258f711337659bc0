"""npz, npy, HDF5, MATLAB and Parquet files as named arrays, each by its usual library."""

import json
import math
import struct
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from dynuq._support.files import reading
from dynuq._support.memory import check_data_fits
from dynuq._support.npz import declared_arrays, open_npz, read_arrays
from dynuq.errors import InputError
from dynuq.formats.columns.file import File
from dynuq.formats.columns.layout import Layout
from dynuq.formats.files.array_names import Declared, named_arrays

HDF5_DAMAGE = (OSError, RuntimeError, ValueError, KeyError, TypeError, OverflowError)

_MATLAB_HEADER, _MATLAB_COMPRESSED = 128, 15


def read_npz(path: Path, layout: Layout) -> File:
    def read(keys: list[str]) -> list[np.ndarray]:
        with open_npz(path) as archive:
            return [*read_arrays(archive, keys).values()]

    with open_npz(path) as archive:
        declared = {key: Declared.of(*own) for key, own in declared_arrays(archive).items()}
    return named_arrays(path, declared, read, layout)


def read_npy(path: Path, layout: Layout) -> File:
    with reading(path, "NumPy", (ValueError, EOFError, OSError)):
        check_data_fits(path.stat().st_size)
        try:
            array = np.array(np.lib.format.open_memmap(path, mode="r"))
        except ValueError as error:
            if "Python objects" not in str(error):
                raise
            raise InputError("it holds pickled objects, which could run code.\nSave plain arrays.") from None
    fields = array.dtype.names
    return _in_memory(path, {name: array[name] for name in fields} if fields else {path.stem: array}, layout)


def read_mat(path: Path, layout: Layout) -> File:
    from scipy.io import loadmat, whosmat
    from scipy.io.matlab import MatReadError

    damage = (MatReadError, ValueError, TypeError, OSError, IndexError, zlib.error, struct.error)
    with reading(path, "MATLAB", damage):
        try:
            doubles = sum(8 * math.prod(shape) for _, shape, kind in whosmat(path) if kind == "double")
        except NotImplementedError:
            raise InputError(
                "it is a MATLAB 7.3 file, which dynuq does not read.\nSave it with -v7, or export CSV."
            ) from None
        check_data_fits(max(doubles, _unpacked_size(path)))
        arrays = dict(_matlab_arrays(loadmat(path, simplify_cells=True)))
        # MATLAB stores doubles that are whole numbers as small integers. Only `mat_dtype` gives their class,
        # and that would drop the imaginary part of a complex array.
        if any(array.dtype.kind in "iu" for array in arrays.values()):
            with warnings.catch_warnings(action="ignore"):
                classes = _matlab_arrays(loadmat(path, simplify_cells=True, mat_dtype=True))
                arrays |= {name: array for name, array in classes if name in arrays}
    return _in_memory(path, arrays, layout)


def _unpacked_size(path: Path) -> int:
    """A MATLAB 5 file is a row of elements, each after its type and size. A compressed one holds another."""
    with path.open("rb") as file:
        order = {b"IM": "<II", b"MI": ">II"}.get(file.read(_MATLAB_HEADER)[-2:])
        total = 0
        while order and (tag := file.read(8)):
            kind, size = struct.unpack(order, tag)
            end = file.tell() + size
            if kind == _MATLAB_COMPRESSED:
                _, size = struct.unpack(order, zlib.decompressobj().decompress(file.read(min(size, 4096)), 8))
            total += size
            file.seek(end)
    return total


def _matlab_arrays(value: Any, name: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """A struct's fields are named `log.speed`, and the cells of a cell or struct array `runs_0`, `runs_1`."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _matlab_arrays(item, f"{name}.{key}" if name else key)
    elif isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object and value.ndim):
        for number, item in enumerate(value):
            yield from _matlab_arrays(item, f"{name}_{number}")
    elif (array := np.asarray(value)).size and array.dtype.kind in "biuf":
        yield name, array


def read_parquet(path: Path, layout: Layout) -> File:
    """A cell may hold a list of numbers, as LeRobot's do."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    def as_array(name: str, column: Any) -> np.ndarray:
        if not (len(column) and hasattr(column.type, "value_field")):
            return column.to_numpy()
        if column.null_count or len(pc.unique(pc.list_value_length(column))) > 1:
            raise InputError(f"the lists in column {name!r} differ in length, or are missing. Repair them.")
        return pc.list_flatten(column).to_numpy().reshape(len(column), -1)

    def read(names: list[str]) -> list[np.ndarray]:
        with reading(path, "Parquet", (pa.ArrowException, OSError)), pq.ParquetFile(path) as file:
            return [as_array(name, file.read([name]).column(0)) for name in names]

    with reading(path, "Parquet", (pa.ArrowException, OSError)), pq.ParquetFile(path) as file:
        sizes, declared = _parquet_sizes(file), {}
        for field in file.schema_arrow:
            is_text = pa.types.is_temporal(field.type) or field.type in (pa.string(), pa.large_string())
            declared[field.name] = Declared(
                (file.metadata.num_rows,), "U" if is_text else "f", sizes[field.name]
            )
    return named_arrays(path, declared, read, layout, with_episodes=False)._replace(
        scalars=_lerobot_rate(path)
    )


def _parquet_sizes(file: Any) -> dict[str, int]:
    """Each column's bytes once it is unpacked, from the count of its values."""
    sizes = dict.fromkeys(file.schema_arrow.names, 0)
    for group in map(file.metadata.row_group, range(file.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            owners = [name for name in sizes if f"{chunk.path_in_schema}.".startswith(f"{name}.")]
            width = 4 if chunk.physical_type in ("FLOAT", "INT32") else 8
            sizes[max(owners, key=len)] += width * chunk.num_values
    return sizes


def _lerobot_rate(path: Path) -> dict[str, float]:
    """A LeRobot dataset has data/chunk-000/file-000.parquet beside meta/info.json."""
    with suppress(OSError, ValueError, KeyError, TypeError, IndexError):
        info = path.absolute().parents[2] / "meta/info.json"
        return {"fps": float(json.loads(info.read_text("utf-8-sig"))["fps"])}
    return {}


def _in_memory(path: Path, arrays: Mapping[str, np.ndarray], layout: Layout) -> File:
    declared = {name: Declared.of(array.shape, array.dtype) for name, array in arrays.items()}
    return named_arrays(path, declared, lambda names: [arrays[name] for name in names], layout)


def read_hdf5(path: Path, layout: Layout) -> File:
    import h5py

    def read(keys: list[str]) -> list[np.ndarray]:
        with reading(path, "HDF5", HDF5_DAMAGE), h5py.File(path, "r") as file:
            return [np.asarray(file[key][()]) for key in keys]

    with reading(path, "HDF5", HDF5_DAMAGE), h5py.File(path, "r") as file:
        arrays = hdf5_arrays(file).items()
        declared = {key: Declared.of(own.shape, own.dtype) for key, own in arrays if own.shape is not None}
        numbers = {
            key: float(own) for key, own in file.attrs.items() if isinstance(own, np.integer | np.floating)
        }
    found = named_arrays(path, declared, read, layout)
    return found._replace(scalars={**numbers, **found.scalars})


def hdf5_arrays(file: Any) -> dict[str, Any]:
    """By their paths, unread. Links are not followed, and arrays that lie in other files are left out."""
    import h5py

    arrays = {}

    def add(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and not (item.external or item.is_virtual):
            arrays[str(name)] = item

    file.visititems(add)
    return arrays
