"""Arrays out of an npz file, without pickles and without trusting the sizes that it declares."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile

from dynuq._support.files import reading
from dynuq._support.memory import check_data_fits
from dynuq.errors import InputError

_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError, EOFError, OSError, RuntimeError),
    *(ValueError, KeyError, TypeError, AttributeError),
)


@contextmanager
def open_npz(path: Path) -> Iterator[NpzFile]:
    with reading(path, "dataset", _DAMAGE), path.open("rb") as file, NpzFile(file) as archive:
        assert archive.zip
        # A name in the zip's directory has no checksum, and a damaged one would pass for an unknown key.
        for entry in archive.zip.infolist():
            archive.zip.open(entry).close()
        yield archive


def read_arrays(archive: NpzFile, names: Iterable[str]) -> dict[str, np.ndarray]:
    sizes = {name: _declared_sizes(archive, name) for name in names}
    check_data_fits(sum(declared for declared, _ in sizes.values()))
    for name, (declared, stored) in sizes.items():
        if declared != stored:
            raise ValueError(f"{name} declares {declared:,} bytes and holds {stored:,}")
    return {name: archive[name] for name in sizes}


def declared_arrays(archive: NpzFile) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
    """Each array's shape and dtype, without reading it."""
    assert archive.zip
    names = [name.removesuffix(".npy") for name in archive.zip.namelist() if name.endswith(".npy")]
    return {name: _header(archive, name)[:2] for name in names}


def _declared_sizes(archive: NpzFile, name: str) -> tuple[int, int]:
    """The array's bytes by its own header, and by the zip's."""
    shape, dtype, stored = _header(archive, name)
    if dtype.hasobject:
        raise InputError(f"{name} is pickled, and dynuq never loads pickles.\nSave it as a plain array.")
    return math.prod(shape) * dtype.itemsize, stored


def _header(archive: NpzFile, name: str) -> tuple[tuple[int, ...], np.dtype, int]:
    """The array's shape and dtype, and the bytes that follow them."""
    assert archive.zip
    entry = archive.zip.getinfo(f"{name}.npy")
    with archive.zip.open(entry) as file:
        first_version = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(file)
        return shape, dtype, entry.file_size - file.tell()
