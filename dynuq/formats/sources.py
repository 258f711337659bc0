"""`read`: find what a name stands for, and hand it to the reader of its kind."""

import math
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
from dynuq.errors import InputError, unknown, warn_of_data
from dynuq.formats.adjusting import with_angles, with_longer_step
from dynuq.formats.files import Content, as_table, holds, is_npz, opened, side_by_side
from dynuq.formats.layout import Columns, Layout, in_natural_order
from dynuq.formats.tables import to_transitions
from dynuq.task import Task
from dynuq.transitions import Transitions, has_foreign_marks

_EXTRAS = ("h5py", "minari", "pandas", "pyarrow", "openpyxl")
_LOGS = ("*.[cC][sS][vV]", "data/**/*.parquet", "*.parquet")  # in a folder; the second is LeRobot's
_SAME_STEP = 0.05


def read(
    source: PathLike | Sequence[PathLike],
    *,
    task: str | Task | None = None,
    every: int | None = None,
    angles: Columns | None = None,
    **options: Any,
) -> Transitions:
    """Read a file, a folder of logs, a Minari dataset by its id or folder, or several of them in turn.

    Args:
        source: A path may hold `*`. Each file starts a new episode. Files that have only the states are read
            side by side with those that have only the actions.
        task: Replaces the Task that is stored with the data.
        every: Makes each transition span so many rows.
        angles: The observation's columns that are in radians and wrap around.
        options: The other options of `dynuq convert`, such as `obs="pos*,vel*"` or `episode="trial"`.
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

    with _needing_extras():
        data = _joined(_parts(paths, layout))
    if given:
        data = data.replace(task=given.with_spaces_of(data.task or given))
    return adjusted(data, every, angles)


def adjusted(data: Transitions, every: int | None, angles: Columns | None) -> Transitions:
    data = with_angles(data, angles) if angles else data
    return data if every is None else with_longer_step(data, every)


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


def _parts(paths: Sequence[Path], layout: Layout) -> list[tuple[Path, Transitions]]:
    parts: list[tuple[Path, Transitions]] = []
    halves: dict[tuple[bool, bool], list[Path]] = {(True, False): [], (False, True): []}

    def add(path: Path, content: Content) -> None:
        own = layout.following(parts[0][1]) if parts else layout
        parts.append((path, to_transitions(as_table(content, own), own)))

    for path in paths:
        if whole := _self_describing(path, layout):
            parts.append((path, whole))
            continue
        with opened(path, layout) as contents:
            if len(paths) > 1 and (held := holds(contents[0], layout)) in halves:
                halves[held].append(path)
                continue
            for content in contents:
                add(path, content)
    states, actions = (in_natural_order(own) for own in halves.values())
    for path in (states or actions)[:1] if len(states) != len(actions) else ():
        with opened(path, layout) as contents:
            add(path, contents[0])  # which says what the file lacks
    for pair in zip(states, actions, strict=True):
        with side_by_side(*pair, layout) as arrays:
            add(pair[0], arrays)
    return parts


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


def _joined(parts: Sequence[tuple[Path, Transitions]]) -> Transitions:
    def shape(data: Transitions) -> Any:
        names = data.task and (data.task.name, data.task.observation_names, data.task.action_names)
        arrays = {name: own.shape[1:] for name, own in data.arrays().items()}
        return str(names).casefold(), arrays | {"next_unknown": (), "moments": ()}

    (first_path, first), *others = parts
    for path, part in others:
        if shape(part) != shape(first):
            raise InputError(
                f"'{path}' and '{first_path}' have different columns or Tasks.\nConvert them one by one."
            )
        steps = [own.meta.get("time_step", 0) for own in (first, part)]
        if all(steps) and not math.isclose(*steps, rel_tol=_SAME_STEP):
            warn_of_data(
                f"'{first_path}' has a time step of {steps[0]:g} and '{path}' of {steps[1]:g}, and a model "
                "knows only one.\nConvert them one by one, with --every to make their steps equal."
            )
    if not others:
        return first
    meta = {
        name: first.meta[name]
        for name in ("episode_ends", "clock", "time_step", "time_unit")
        if name in first.meta
    }
    return Transitions.join([part for _, part in parts]).replace(meta=meta)


@contextmanager
def _needing_extras() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _EXTRAS:
            raise
        raise InputError(f"this format needs {error.name}.\nInstall it: pip install 'dynuq[data]'.") from None
