"""The names that a file's arrays go by: those inside each episode, and those of single columns."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from dynuq._support.memory import check_data_fits
from dynuq.errors import InputError
from dynuq.formats.files.arrays import Arrays, Stored
from dynuq.formats.files.axes import find_axes
from dynuq.formats.layout import Layout, all_matching, in_natural_order, matching, plain

_NUMBER = re.compile(r"[_.-]?\d+")

ModelEnvBatch = dict[str, dict[str, str]]
"""For each episode, the file's name of each of its arrays."""


class Declared(NamedTuple):
    """What a file says of an array before it is read."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape, dtype=object)) * self.dtype.itemsize


def named_arrays(
    declared: Mapping[str, Declared], read: Callable[[str], np.ndarray], layout: Layout
) -> Arrays:
    """Single numbers, such as a count of `episodes`, are no columns."""

    @cache
    def load(name: str) -> np.ndarray:
        check_data_fits(declared[name].nbytes)
        return read(name)

    def in_each(name: str, kind: str) -> Stored:
        if lacking := [episode for episode, own in episodes.items() if name not in own]:
            raise InputError(f"the episode {lacking[0]} has no {name}. Remove it, or choose other arrays.")
        return [load(own[name]) for own in episodes.values()]

    def first_cell(name: str) -> object:
        dated = name in declared and declared[name].dtype.kind in "MmU" and declared[name].nbytes
        return load(name).flat[0] if dated else None

    names = [name for name, own in declared.items() if own.shape]
    scalars = {
        name: float(load(name)) for name, own in declared.items() if not own.shape and own.dtype.kind in "iuf"
    }
    if episodes := _in_groups(declared, layout) or _numbered(declared, layout):
        # robomimic's `dones` are true for as long as the task is solved, and end nothing.
        idle = {"dones"} - {*layout.named()} if re.search(r"demo_\d+/", next(iter(episodes))) else set()
        first = next(iter(episodes.values()))
        names = [name for name, path in first.items() if declared[path].shape or declared[path].dtype == bool]
        arrays = Arrays([name for name in names if name not in idle], in_each, scalars)
    else:
        arrays = Arrays(names, lambda name, kind: load(name), scalars, first_cell)
    owners = [*episodes.values()] or [{name: name for name in names}]
    check_dataset_fits(
        {name: sum(declared[own[name]].nbytes for own in owners if name in own) for name in names}, layout
    )
    matrices = [name for name in names if name in declared and len(declared[name].shape) > 1]
    return with_single_columns(arrays, layout, matrices or names)


def check_dataset_fits(sizes: Mapping[str, float], layout: Layout) -> None:
    """By each array's bytes. The states count twice, because a dataset also holds the next ones."""
    obs, actions = (all_matching(own, [*sizes]) for own in layout.chosen([*sizes]))
    check_data_fits(sum(sizes[name] for name in (*obs, *obs, *actions)))


def with_single_columns(arrays: Arrays, layout: Layout, matrices: list[str]) -> Arrays:
    """Adds those that an option asks for. Column 2 of `log` is `log_2`, or just `2` in the only matrix."""
    wanted, parts = [each for each in layout.named() if not matching(each, arrays.names)], dict[str, Stored]()
    prefixes = {f"{name}_": name for name in arrays.names} | ({"": matrices[0]} if len(matrices) == 1 else {})
    for prefix, name in prefixes.items():
        if own := [each for each in wanted if re.fullmatch(re.escape(plain(prefix)) + r"[\d*?]+", each)]:
            stored = arrays.load(name, "numbers")
            pieces = stored if isinstance(stored, list) else [stored]
            if pieces[0].ndim not in (2, 3):
                continue
            axes = find_axes(name, pieces[0], None, layout.time_axis)
            (across,) = {*range(pieces[0].ndim)} - {*axes}
            for part in all_matching(own, [f"{prefix}{k}" for k in range(pieces[0].shape[across])]):
                k = int(part.removeprefix(prefix))
                columns = [np.take(piece, k if piece.ndim == 2 else [k], axis=across) for piece in pieces]
                parts[part] = columns if isinstance(stored, list) else columns[0]
    return arrays._replace(
        names=[*arrays.names, *parts],
        load=lambda name, kind: parts[name] if name in parts else arrays.load(name, kind),
    )


def _in_groups(declared: Mapping[str, Declared], layout: Layout) -> ModelEnvBatch:
    """The groups that each have actions of their own. There are none if a path from the root names them."""
    paths = [name for name, own in declared.items() if own.shape]
    owners = defaultdict(list)
    for path in paths:
        for slash in re.finditer("/", path):
            owners[path[slash.end() :]].append(path[: slash.end()])
    obs, actions = layout.chosen([*paths, *owners])
    wanted = next(iter(actions or obs), "")
    if len({re.sub("/?[^/]*$", "", name) for name in matching(wanted, paths)}) == 1:
        return {}
    if not (found := matching(wanted, [*owners])):
        if len(matching(wanted, paths)) > 1:
            raise InputError(
                f"{wanted!r} matches arrays of several groups, which would be read side by side.\n"
                "If each group is an episode, name the arrays as they are called inside it."
            )
        return {}
    groups: ModelEnvBatch = {group: {} for group in in_natural_order(owners[found[0]])}
    for path in declared:
        for slash in re.finditer("/", path):
            groups.get(path[: slash.end()], {})[path[slash.end() :]] = path
    return groups


def _numbered(declared: Mapping[str, Declared], layout: Layout) -> ModelEnvBatch:
    """Arrays such as `observations_0` and `ep0_actions`, if the options name them without their numbers."""
    episodes: ModelEnvBatch = defaultdict(dict)
    for name in in_natural_order(declared):
        if number := _NUMBER.search(name):
            episodes[number[0].lstrip("_.-")][name[: number.start()] + name[number.end() :]] = name
    first = next(iter(episodes.values()), {})
    wanted = [each for own in layout.chosen([*declared, *first]) for each in own]
    found = [[name for name, path in first.items() if matching(each, [name, path])] for each in wanted]
    if not (found and all(found) and all(names[0] in own for names in found for own in episodes.values())):
        return {}
    paths = [own[found[0][0]] for own in episodes.values()]
    shapes = {declared[path].shape for path in paths}
    # Vectors of one length, such as pos_0 and pos_1, are the columns of one recording.
    vectors = len(shapes) == 1 and sum(size > 1 for size in min(shapes)) < 2
    if vectors and found[0][0] != "observations":
        return {}
    if len(matching(wanted[0], paths)) > 1:
        raise InputError(
            f"{wanted[0]!r} matches numbered arrays, which may be episodes or belong side by side.\n"
            f"Name them without the number, as {found[0][0]!r}, if they are episodes, and else one by one."
        )
    return {} if all_matching(wanted, [*declared]) else episodes
