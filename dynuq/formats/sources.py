"""`read`: find what a name stands for, and hand it to the reader of its kind."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from glob import glob
from pathlib import Path
from typing import Any

from dynuq._support.files import PathLike
from dynuq._support.memory import LESS_DATA
from dynuq._support.npz import open_npz
from dynuq.errors import InputError, unknown
from dynuq.formats.adjustments import adjusted
from dynuq.formats.files.readers import Content, Piece, as_table, held, is_npz, is_whole, opened, side_by_side
from dynuq.formats.layout import Columns, Layout, in_natural_order
from dynuq.formats.steps.ends import check_time_ran_out
from dynuq.formats.steps.tables import Log, to_transitions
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
    angles: Columns | None = None,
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
    known = [each.name for each in fields(Layout) if each.init]
    if strange := sorted(options.keys() - known):
        raise unknown("option", strange[0], known)
    layout, given = (
        Layout(**{k: v for k, v in options.items() if v is not None}),
        None if task is None else get_task(task),
    )
    names = [source] if isinstance(source, str | os.PathLike) else source
    if not (paths := [path for name in names for path in expand(Path(name))]):
        raise InputError("there is no source to read. Name at least one.")

    with _needing_extras_and_memory(paths[0]):
        data = _joined(_logs(paths, layout))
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


def _logs(paths: Sequence[Path], layout: Layout) -> list[tuple[Path, Log]]:
    logs: list[tuple[Path, Log]] = []
    partial: dict[frozenset[str], list[Piece]] = defaultdict(list)  # by the columns that they have

    def add(path: Path, content: Content) -> None:
        own = layout.following(logs[0][1].data) if logs else layout
        log = to_transitions(as_table(content, own), own)
        if logs and path.suffix == ".npy":
            log = log._replace(data=_named_as(logs[0][1].data, log.data))
        logs.append((path, log))

    for path in paths:
        if whole := _self_describing(path, layout):
            logs.append((path, Log(whole)))
            continue
        with opened(path, layout) as contents:
            for sheet, content in enumerate(contents):
                if len(paths) == len(contents) == 1 or is_whole(content, layout):
                    add(path, content)
                else:
                    # An npy file that no option names is one more column, as it would be in an npz file.
                    own = held(content, layout) or frozenset([path.stem] if path.suffix == ".npy" else [])
                    partial[own].append(Piece(path, sheet))
    if frozenset() in partial or len(partial) == 1:
        for path, sheet in partial.get(frozenset()) or next(iter(partial.values())):
            with opened(path, layout) as contents:
                add(path, contents[sheet])  # which says what the file lacks
        return logs
    if len({*map(len, partial.values())}) > 1:
        few, many = min(partial.values(), key=len), max(partial.values(), key=len)
        raise InputError(
            f"{len(many)} files have the columns of '{many[0].path}', and {len(few)} those of "
            f"'{few[0].path}', so they cannot be read side by side.\nName as many files of each kind."
        )
    obs = layout.chosen([])[0][0]
    kinds = [in_natural_order(partial[key]) for key in sorted(partial, key=lambda key: obs not in key)]
    for pieces in zip(*kinds, strict=True):
        with side_by_side(pieces, layout) as arrays:
            add(pieces[0].path, arrays)
    return logs


def _named_as(first: Transitions, data: Transitions) -> Transitions:
    """The matrices in states_1.npy and states_2.npy have the same columns, although they go by two names."""
    widths = {(own.observations.shape[1], own.actions.shape[1]) for own in (first, data)}
    return data.replace(task=first.task) if len(widths) == 1 and data.observations.shape[1] > 1 else data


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


def _joined(logs: Sequence[tuple[Path, Log]]) -> Transitions:
    def shape(data: Transitions) -> Any:
        names = data.task and (data.task.name, data.task.observation_names, data.task.action_names)
        arrays = {name: own.shape[1:] for name, own in data.arrays().items()}
        return str(names).casefold(), arrays | {"next_unknown": (), "moments": ()}

    parts = [(path, log.data) for path, log in logs]
    first_path, first = parts[0]
    try:
        check_time_ran_out([log.unexplained for _, log in logs if log.unexplained])
    except InputError as error:
        raise InputError(f"'{first_path}': {error}") from None
    steps = {part.time_step: path for path, part in parts}
    for path, part in parts[1:]:
        if shape(part) != shape(first):
            raise InputError(
                f"'{path}' and '{first_path}' have different columns or Tasks.\nConvert them one by one."
            )
        if others := [step for step in steps if steps_differ(step, part.time_step)]:
            raise InputError(
                f"'{path}' has a time step of {part.time_step} and '{steps[others[0]]}' of {others[0]}, and "
                "a model knows only one.\nConvert them one by one, with --every to make their steps equal."
            )
    if len(parts) == 1:
        return first
    data = Transitions.join([part for _, part in parts])
    timed = next((part for _, part in parts if part.time_step), first)
    kept = {
        name: own.meta[name] for name, own in (("episode_ends", first), ("clock", timed)) if name in own.meta
    }
    return data.replace(meta=kept | data.meta)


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
