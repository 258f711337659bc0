"""`read`: find what a name stands for, and hand it to the reader of its kind."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from glob import glob
from pathlib import Path
from typing import Any

from dynuq._support.files import PathLike
from dynuq._support.npz import open_npz
from dynuq.envs.tasks import get_task
from dynuq.errors import InputError, unknown
from dynuq.formats.arrays import open_hdf5_table, open_npz_table
from dynuq.formats.layout import Layout
from dynuq.formats.tables import to_transitions
from dynuq.task import Task
from dynuq.transitions import Transitions, has_foreign_marks

_HDF5 = (".h5", ".hdf5", ".hdf")
_TEXT = (".csv", ".tsv", ".txt", ".log", ".dat")
_PICKLES = (".pkl", ".pickle", ".pt", ".pth")
_EXTRAS = ("h5py", "minari", "pandas")


def read(
    source: PathLike | Sequence[PathLike], *, task: str | Task | None = None, **options: Any
) -> Transitions:
    """Read an npz, HDF5 or CSV file, a Minari dataset by its id or folder, or several of them in turn.

    Args:
        source: A path may hold `*`. Each file starts a new episode.
        task: Replaces the Task that is stored with the data.
        options: Those of `dynuq convert`, such as `obs="pos*,vel*"` or `episode="trial"`.
    """
    known = [each.name for each in fields(Layout)]
    for name in options.keys() - known:
        raise unknown("option", name, known)
    layout, given = (
        Layout(**{k: v for k, v in options.items() if v is not None}),
        None if task is None else get_task(task),
    )
    names = [source] if isinstance(source, str | os.PathLike) else source
    if not (paths := [path for name in names for path in expand(Path(name))]):
        raise InputError("there is no source to read. Name at least one.")

    parts: list[Transitions] = []
    with _needing_extras():
        for path in paths:
            parts.append(_read_one(path, layout.following(parts[0]) if parts else layout))
    data = parts[0] if len(parts) == 1 else _joined(parts, paths)
    if given:
        return data.replace(task=given.with_spaces_of(data.task or given))
    return data


def locate(path: Path) -> Path:
    """The path itself, unless there is nothing there and it is the id of a local Minari dataset."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()
    return root / path if not path.exists() and (root / path).is_dir() else path


def expand(path: Path) -> list[Path]:
    """The files that a pattern or a folder of logs stands for."""
    if not path.exists() and (matches := glob(str(path))):  # noqa: PTH207
        return sorted(map(Path, matches))
    return (path.is_dir() and sorted(path.glob("*.[cC][sS][vV]"))) or [locate(path)]


def _read_one(path: Path, layout: Layout) -> Transitions:
    suffix = path.suffix.lower()
    if path.name == "main_data.hdf5" and path.with_name("metadata.json").exists():
        path = path.parent
    if path.is_dir():
        from dynuq.formats.minari import read_minari

        if layout != Layout():
            raise InputError(
                f"'{path}' is read as a Minari dataset, which describes itself. Leave the options out."
            )
        return read_minari(path)
    if not path.exists() and not suffix:
        raise InputError(
            f"'{path}' does not exist, as a path or as a local Minari dataset.\n"
            "Check the name, set MINARI_DATASETS_PATH, or fetch it with `minari download`."
        )
    if suffix in _PICKLES:
        raise InputError(
            f"'{path}' is a pickle, which could run code, so dynuq does not load it.\n"
            "If you trust it, load it in Python, and pass an SB3 buffer to dynuq.formats.from_replay_buffer."
        )
    if suffix in _TEXT:
        from dynuq.formats.csv import open_csv_table

        opened: Any = open_csv_table(path, layout)
    elif suffix in _HDF5:
        opened = open_hdf5_table(path)
    elif layout == Layout() and _is_dataset(path):
        return Transitions.load(path)
    else:
        opened = open_npz_table(path)
    with opened as table:
        return to_transitions(table, layout)


def _is_dataset(path: Path) -> bool:
    """Whether dynuq wrote it. Anyone else's npz file is read as the same arrays in HDF5 would be."""
    with open_npz(path) as archive:
        return {"next_observations", "meta"} <= {*archive} and not has_foreign_marks(archive)


def _joined(parts: Sequence[Transitions], paths: Sequence[Path]) -> Transitions:
    def shape(data: Transitions) -> Any:
        names = data.task and (data.task.name, data.task.observation_names, data.task.action_names)
        return str(names).casefold(), {
            name: array.shape[1:] for name, array in data.arrays().items() if name != "next_unknown"
        }

    for part, path in zip(parts, paths, strict=True):
        if shape(part) != shape(parts[0]):
            raise InputError(
                f"'{path}' and '{paths[0]}' have different columns or Tasks.\nConvert them one by one."
            )
    return Transitions.join(parts).replace(meta={"episode_ends": parts[0].meta.get("episode_ends")})


@contextmanager
def _needing_extras() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _EXTRAS:
            raise
        raise InputError(f"this format needs {error.name}.\nInstall it: pip install 'dynuq[data]'.") from None
