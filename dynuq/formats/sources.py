"""`read`: find what a name stands for, and hand it to the reader of its kind."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from glob import glob
from pathlib import Path
from typing import Any

from dynuq._support.files import PathLike
from dynuq._support.memory import LESS_DATA
from dynuq._support.npz import open_npz
from dynuq._support.validation import checked_keywords
from dynuq.errors import InputError
from dynuq.formats.adjustments import adjusted
from dynuq.formats.columns.file import File
from dynuq.formats.columns.layout import Layout, plain
from dynuq.formats.columns.table import Table
from dynuq.formats.files.readers import is_npz, read_file
from dynuq.formats.side_by_side import is_whole, matched, merged
from dynuq.formats.steps.ends import check_time_ran_out
from dynuq.formats.steps.pipeline import Reading, to_transitions
from dynuq.task import Task
from dynuq.tasks.resolve import get_task
from dynuq.time_step import steps_differ
from dynuq.transitions import Transitions, has_foreign_marks

_EXTRAS = ("h5py", "minari", "pandas", "pyarrow", "openpyxl")
_LOGS = ("*.[cC][sS][vV]", "data/**/*.parquet", "*.parquet", "*.npy")  # in a folder; the second is LeRobot's


def read(
    source: PathLike | Sequence[PathLike],
    *,
    task: str | Task | None = None,
    every: int | None = None,
    angles: str | Sequence[str] | None = None,
    radians: bool = False,
    step_seconds: float | None = None,
    **options: Any,
) -> Transitions:
    """Read a file, a folder of logs, a Minari dataset by its id or folder, or several of them in turn.

    Args:
        source: A path may hold `*`. Each file starts a new episode. Files that have only some of the columns
            are read side by side.
        task: Replaces the Task that is stored with the data.
        every: Makes each transition span so many rows.
        angles: The observation's columns that are in radians and wrap around.
        radians: Says that `angles` beyond 2π are radians that count whole turns, and not degrees.
        step_seconds: The time between two rows, where the source does not say it.
        options: The other options of `dynuq convert`, such as `obs="pos*,vel*"` or `episode="trial"`.
    """
    options = {name: value for name, value in options.items() if value is not None}
    layout = Layout(**checked_keywords(options, "option", Layout))
    given = None if task is None else get_task(task)
    names = [source] if isinstance(source, str | os.PathLike) else source
    if not (paths := [path for name in names for path in expand(Path(name))]):
        raise InputError("there is no source to read. Name at least one.")

    with _needing_extras_and_memory(paths[0]):
        data = _joined([*_readings(paths, layout)])
        if given:
            data = data.replace(task=given.with_spaces_of(data.task or given))
        return adjusted(data, step_seconds, every, angles, radians)


def locate(path: Path) -> Path:
    """The path itself, unless there is nothing there and it is the id of a local Minari dataset."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()
    return root / path if not path.exists() and (root / path).is_dir() else path


def expand(path: Path) -> list[Path]:
    """The files that a pattern or a folder of logs stands for."""
    if not path.exists() and (matches := glob(str(path))):  # noqa: PTH207
        return sorted(map(Path, matches))
    logs = (sorted(path.glob(pattern)) for pattern in _LOGS if path.is_dir())
    return next(filter(None, logs), [locate(path)])


def _readings(paths: Sequence[Path], layout: Layout) -> Iterator[tuple[Path, Reading]]:
    places: dict[str, int] = {}  # a pattern's columns have the order of the first file in all

    def read_together(files: list[File]) -> tuple[Path, Reading]:
        with _naming([file.paths[0] for file in files]):
            file = merged(files, layout)
            names = sorted(file.names, key=lambda name: places.setdefault(plain(name), len(places)))
            file = file._replace(columns={name: file.columns[name] for name in names})
            return file.paths[0], to_transitions(Table(file, layout))

    parts = []
    for path in paths:
        if data := _self_describing(path, layout):
            yield path, Reading(data)
            continue
        with _naming([path]):
            files = read_file(path, layout)
        for file in files:
            if len(paths) == len(files) == 1 or is_whole(file, layout):
                yield read_together([file])
            else:
                parts.append(file)
    yield from map(read_together, matched(parts, layout))


def _self_describing(path: Path, layout: Layout) -> Transitions | None:
    """A Minari dataset, or one of dynuq's own."""
    if path.name == "main_data.hdf5" and path.with_name("metadata.json").exists():
        path = path.parent
    if path.is_dir():
        from dynuq.formats.minari import read_minari

        if layout != Layout():
            raise InputError(
                f"'{path}' is read as a Minari dataset, which describes itself. Leave the options out."
            )
        return read_minari(path)
    if not path.exists() and not path.suffix:
        raise InputError(
            f"'{path}' does not exist, as a path or as a local Minari dataset.\n"
            "Check the name, set MINARI_DATASETS_PATH, or fetch it with `minari download`."
        )
    return Transitions.load(path) if layout == Layout() and is_npz(path) and _is_dataset(path) else None


def _is_dataset(path: Path) -> bool:
    """Whether dynuq wrote it. Anyone else's npz file is read as the same arrays in HDF5 would be."""
    with open_npz(path) as archive:
        return {"next_observations", "meta"} <= {*archive} and not has_foreign_marks(archive)


def _joined(readings: Sequence[tuple[Path, Reading]]) -> Transitions:
    first_path, (first, _) = readings[0]
    with _naming([first_path]):
        check_time_ran_out([reading.unexplained for _, reading in readings if reading.unexplained])
    if len(readings) == 1:
        return first
    parts, steps = [], {reading.data.time_step: path for path, reading in readings}
    for path, (part, _) in readings:
        # The matrices in states_1.npy and states_2.npy have the same columns, although they go by two names.
        if path.suffix == ".npy" and _widths(part) == _widths(first) and part.observations.shape[1] > 1:
            part = part.replace(task=first.task)
        if _widths(part) != _widths(first) or _names(part) != _names(first):
            raise InputError(
                f"'{path}' and '{first_path}' have different columns or Tasks.\nConvert each alone."
            )
        if others := [step for step in steps if steps_differ(step, part.time_step)]:
            raise InputError(
                f"'{path}' has a time step of {part.time_step} and '{steps[others[0]]}' of {others[0]}, and "
                "a model knows only one.\nConvert them one by one, with --every to make their steps equal."
            )
        parts.append(part)
    timed = next((part for part in parts if part.time_step), first)
    told = {"episode_ends": first.meta.get("episode_ends"), "clock": timed.meta.get("clock")}
    data = Transitions.join(parts)
    return data.replace(meta={name: own for name, own in told.items() if own is not None} | data.meta)


def _widths(data: Transitions) -> dict[str, tuple[int, ...]]:
    return {name: own.shape[1:] for name, own in data.arrays().items()} | {"next_unknown": (), "moments": ()}


def _names(data: Transitions) -> str:
    return str(data.task and (data.task.name, data.task.observation_names, data.task.action_names)).casefold()


@contextmanager
def _naming(paths: Sequence[Path]) -> Iterator[None]:
    """An error says which files it is of, unless a reader has done so."""
    quoted = [*dict.fromkeys(f"'{path}'" for path in paths)]
    try:
        yield
    except InputError as error:
        if any(each in str(error) for each in quoted):
            raise
        raise InputError(f"{' beside '.join(quoted)}: {error}") from None


@contextmanager
def _needing_extras_and_memory(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise InputError(f"there is not enough memory to read '{path}'.\n{LESS_DATA}") from None
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _EXTRAS:
            raise
        raise InputError(f"this format needs {error.name}.\nInstall it: pip install 'dynuq[data]'.") from None
