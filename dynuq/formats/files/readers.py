"""Which reader a file goes to."""

import zipfile
from pathlib import Path

from dynuq._support.files import check_input_file
from dynuq.errors import InputError
from dynuq.formats.columns.file import File
from dynuq.formats.columns.layout import Layout
from dynuq.formats.files.array_files import read_hdf5, read_mat, read_npy, read_npz, read_parquet

_TEXT = (".csv", ".tsv", ".txt", ".log", ".dat")
_WORKBOOKS = (".xlsx", ".xlsm")
_ARRAYS = {
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), read_hdf5),
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    ".npy": read_npy,
    ".mat": read_mat,
}
_PICKLES = (".pkl", ".pickle", ".pt", ".pth")


def is_npz(path: Path) -> bool:
    """Under any name that no other reader has, since `save` writes to any."""
    if (suffix := path.suffix.lower()) in (*_TEXT, *_WORKBOOKS, *_ARRAYS, *_PICKLES):
        return False
    if suffix in ("", ".npz") or not path.is_file():
        return True
    try:
        with zipfile.ZipFile(path) as archive:
            return all(name.endswith(".npy") for name in archive.namelist())
    except zipfile.BadZipFile:
        return False


def read_file(path: Path, layout: Layout) -> list[File]:
    """What the file holds. A workbook has several sheets."""
    check_input_file(path, "dataset")
    suffix = path.suffix.lower()
    if suffix in _ARRAYS or is_npz(path):
        return [_ARRAYS.get(suffix, read_npz)(path, layout)]
    if suffix in _PICKLES:
        raise InputError(
            f"'{path}' is a pickle, which could run code, so dynuq does not load it.\n"
            "If you trust it, load it in Python, and pass an SB3 buffer to dynuq.formats.from_replay_buffer."
        )
    if suffix not in (*_TEXT, *_WORKBOOKS):
        raise InputError(
            f"'{path}' is a {suffix} file, a format that dynuq does not read.\n"
            "Export it as CSV, xlsx, npz, npy, HDF5, MATLAB or Parquet."
        )
    if not layout.obs:
        raise InputError(
            f"'{path}' is a log, which does not say what its columns are.\n"
            f"Make a dataset of it: dynuq convert LOG{path.suffix} --obs COLS --actions COLS --out data.npz."
        )
    from dynuq.formats.files.csv import read_csv, read_workbook

    return read_csv(path, layout) if suffix in _TEXT else read_workbook(path, layout)
