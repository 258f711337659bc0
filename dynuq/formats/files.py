"""Which reader a file goes to, and which files belong side by side."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from dynuq._support.files import check_input_file
from dynuq.errors import InputError
from dynuq.formats import array_files
from dynuq.formats.arrays import Arrays, ArrayTable, Stored
from dynuq.formats.clock import find_clock
from dynuq.formats.layout import Layout
from dynuq.formats.tables import ColumnReader

_TEXT = (".csv", ".tsv", ".txt", ".log", ".dat")
_WORKBOOKS = (".xlsx", ".xlsm")
_ARRAYS = {
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), array_files.open_hdf5),
    **dict.fromkeys((".parquet", ".pq"), array_files.open_parquet),
    ".npy": array_files.open_npy,
    ".mat": array_files.open_mat,
}
_PICKLES = (".pkl", ".pickle", ".pt", ".pth")

Content = Arrays | ColumnReader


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


@contextmanager
def opened(path: Path, layout: Layout) -> Iterator[Sequence[Content]]:
    """What the file holds. A workbook has several sheets."""
    suffix = path.suffix.lower()
    if suffix in (*_TEXT, *_WORKBOOKS):
        from dynuq.formats.csv import open_csv, open_workbook

        with (open_csv if suffix in _TEXT else open_workbook)(path, layout) as tables:
            yield tables
    elif suffix in _ARRAYS or is_npz(path):
        with _ARRAYS.get(suffix, array_files.open_npz_arrays)(path, layout) as arrays:
            yield [arrays]
    elif suffix in _PICKLES:
        raise InputError(
            f"'{path}' is a pickle, which could run code, so dynuq does not load it.\n"
            "If you trust it, load it in Python, and pass an SB3 buffer to dynuq.formats.from_replay_buffer."
        )
    else:
        check_input_file(path, "dataset")
        raise InputError(
            f"'{path}' is a {suffix} file, a format that dynuq does not read.\n"
            "Export it as CSV, xlsx, npz, npy, HDF5, MATLAB or Parquet."
        )


def as_table(content: Content, layout: Layout) -> ColumnReader:
    return ArrayTable(content, layout) if isinstance(content, Arrays) else content


def holds(content: Content, layout: Layout) -> tuple[bool, bool]:
    """Whether it has states, and whether it has actions."""
    obs, action = layout.first_columns(content.names)
    return bool(obs), bool(action)


@contextmanager
def side_by_side(states: Path, actions: Path, layout: Layout) -> Iterator[Arrays]:
    """A name that both files have is that of the states' file."""
    with ExitStack() as stack:
        both = [_as_arrays(stack.enter_context(opened(path, layout))[0]) for path in (states, actions)]
        clocks = [find_clock(own.names, lambda name: np.ravel(own.load(name, "labels"))) for own in both]  # noqa: B023
        if clocks[0] and clocks[1] and not clocks[0].agrees_with(clocks[1]):
            raise InputError(
                f"by their clocks, the rows of '{states}' and of '{actions}' are of different times.\n"
                "Resample them to the same times, as pandas.merge_asof does."
            )
        owners = {name: own for own in reversed(both) for name in own.names}
        try:
            yield Arrays(
                [*dict.fromkeys(both[0].names + both[1].names)],
                lambda name, kind: owners[name].load(name, kind),
            )
        except InputError as error:
            failure = InputError(f"'{states}' beside '{actions}': {error}")
        else:
            return
    raise failure


def _as_arrays(content: Content) -> Arrays:
    def load(name: str, kind: str) -> Stored:
        return getattr(content, kind)(name)

    return content if isinstance(content, Arrays) else Arrays(content.names, load)
