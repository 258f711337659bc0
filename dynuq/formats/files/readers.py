"""Which reader a file goes to, and which files belong side by side."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from dynuq._support.files import check_input_file
from dynuq.errors import InputError
from dynuq.formats.columns import OWN_KEYS, USUAL_NAMES, ColumnReader
from dynuq.formats.files import array_files
from dynuq.formats.files.arrays import Arrays, ArrayTable
from dynuq.formats.layout import Layout, all_matching, matching, plain
from dynuq.formats.steps.clock import find_clock

_TEXT = (".csv", ".tsv", ".txt", ".log", ".dat")
_WORKBOOKS = (".xlsx", ".xlsm")
_ARRAYS = {
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), array_files.open_hdf5),
    **dict.fromkeys((".parquet", ".pq"), array_files.open_parquet),
    ".npy": array_files.open_npy,
    ".mat": array_files.open_mat,
}
_PICKLES = (".pkl", ".pickle", ".pt", ".pth")
_USUAL_NAMES = (*chain(*USUAL_NAMES.values()), *OWN_KEYS, "next_*", "t", "time", "timestamp*")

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
        from dynuq.formats.files.csv import open_csv, open_workbook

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


class Piece(NamedTuple):
    """A file, or a sheet of a workbook."""

    path: Path
    sheet: int


def held(content: Content, layout: Layout) -> frozenset[str]:
    """Which of the columns that the options ask for it has, and which of those with a usual name."""
    wanted = [*chain(*layout.chosen(content.names)), *layout.named(), *_USUAL_NAMES]
    return frozenset(pattern for pattern in wanted if matching(pattern, content.names))


def is_whole(content: Content, layout: Layout) -> bool:
    """Whether it needs no other file beside it."""
    obs, actions = layout.chosen(content.names)
    acts = actions or layout.without_actions or len(content.names) > 1
    return bool(acts) and {*obs, *actions, *layout.named()} <= held(content, layout)


@contextmanager
def side_by_side(pieces: Sequence[Piece], layout: Layout) -> Iterator[Arrays]:
    """A name that several files have is that of the first, which holds states."""
    with ExitStack() as stack:
        contents = [stack.enter_context(opened(path, layout))[sheet] for path, sheet in pieces]
        each = [*map(_as_arrays, contents)]
        owners = {name: own for own in reversed(each) for name in own.names}
        try:
            _check_rows_are_of_the_same_times(contents, layout)
            yield Arrays(
                [*dict.fromkeys(name for own in each for name in own.names)],
                lambda name, kind: owners[name].load(name, kind),
                {name: value for own in each for name, value in own.scalars.items()},
                lambda name: owners[name].first_cell(name),
            )
        except InputError as error:
            paths = " beside ".join(dict.fromkeys(f"'{path}'" for path, _ in pieces))
            failure = InputError(f"{paths}: {error}")
        else:
            return
    raise failure


def _check_rows_are_of_the_same_times(contents: Sequence[Content], layout: Layout) -> None:
    clocks = []
    for content in contents:
        own = [*filter(None, layout.first_columns(content.names))]
        if own and (not layout.time or matching(plain(layout.time), content.names)):
            table = as_table(content, replace(layout, obs=own[:1], actions="none"))
            taken = all_matching(chain(*layout.chosen(table.names)), table.names)
            clocks.append(
                find_clock(table, layout, [name for name in table.names if name not in taken], own[:1])
            )
        if not isinstance(content, Arrays) and content.sections is not None:
            raise InputError("a header comes again further down.\nPut each recording into files of its own.")
    found = [clock for clock in clocks if clock]
    if not all(found[0].agrees_with(clock) for clock in found[1:]):
        raise InputError(
            "by their clocks, their rows are of different times.\n"
            "Resample them to the same times, as pandas.merge_asof does."
        )


def _as_arrays(content: Content) -> Arrays:
    if isinstance(content, Arrays):
        return content
    return Arrays(content.names, lambda name, kind: getattr(content, kind)(name), {}, content.first_cell)
