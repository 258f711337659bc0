"""The names that a file's arrays go by: those inside each episode, and those of single columns."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from dynuq._support.memory import check_data_fits
from dynuq.errors import InputError
from dynuq.formats.columns.axes import find_axes
from dynuq.formats.columns.file import Column, File, Stored
from dynuq.formats.columns.layout import Layout, matching, natural_order, plain

_NUMBER = re.compile(r"[_.-]?\d+")

Episodes = dict[str, dict[str, str]]
"""For each episode, the file's key of each of its arrays."""


class Declared(NamedTuple):
    """What a file says of an array before it is read. `kind` is that of its dtype."""

    shape: tuple[int, ...]
    kind: str
    nbytes: float

    @classmethod
    def of(cls, shape: tuple[int, ...], dtype: np.dtype) -> Self:
        return cls(shape, dtype.kind, math.prod(shape) * dtype.itemsize)


def named_arrays(
    path: Path,
    declared: Mapping[str, Declared],
    read: Callable[[list[str]], list[np.ndarray]],
    layout: Layout,
    with_episodes: bool = True,
) -> File:
    """`read` gives the arrays of some keys. Single numbers, such as a count of `episodes`, are no columns."""
    episodes = (_in_groups(declared, layout) or _numbered(declared, layout)) if with_episodes else {}
    keys = [*episodes.values()] or [{key: key for key in declared}]

    def size(name: str) -> float:
        return sum(declared[own[name]].nbytes for own in keys if name in own)

    @cache
    def load(name: str) -> Stored:
        if lacking := [episode for episode, own in episodes.items() if name not in own]:
            raise InputError(f"the episode {lacking[0]} has no {name}. Remove it, or choose other arrays.")
        check_data_fits(size(name))
        arrays = read([own[name] for own in keys])
        return arrays if episodes else arrays[0]

    first = {name: declared[key] for name, key in keys[0].items()}
    names = [name for name, own in first.items() if own.shape or (episodes and own.kind == "b")]
    # robomimic's `dones` are true for as long as the task is solved, and end nothing.
    if re.search(r"demo_\d+/", next(iter(episodes), "")) and "dones" not in layout.given_patterns():
        names = [name for name in names if name != "dones"]
    # The states count twice, because a dataset also holds the next ones.
    needed = matching(names, *layout.input_patterns(names)) + matching(names, *layout.obs_patterns(names))
    check_data_fits(sum(map(size, needed)))

    columns = {name: Column(partial(load, name), first[name].kind in "MmU") for name in names}
    matrices = [name for name in names if len(first[name].shape) > 1] or names
    prefixes = {f"{name}_": name for name in names} | ({"": matrices[0]} if len(matrices) == 1 else {})
    unmatched = [each for each in layout.given_patterns() if not matching(names, each)]
    for prefix, name in prefixes.items():
        if wanted := [
            each for each in unmatched if re.fullmatch(re.escape(plain(prefix)) + r"[\d*?]+", each)
        ]:
            columns |= _single_columns(name, load(name), prefix, wanted, layout.time_axis)
    numbers = [key for key, own in declared.items() if not own.shape and own.kind in "iuf"]
    return File([path], columns, dict(zip(numbers, map(float, read(numbers)), strict=True)))


def _single_columns(
    name: str, stored: Stored, prefix: str, wanted: list[str], time_axis: int | None
) -> dict[str, Column]:
    """Those that an option asks for. Column 2 of `log` is `log_2`, or just `2` in the only matrix."""
    first = stored[0] if isinstance(stored, list) else stored
    if first.ndim not in (2, 3):
        return {}
    (across,) = {*range(first.ndim)} - {*find_axes(name, first, None, time_axis)}

    def take(k: int) -> Stored:
        if isinstance(stored, list):
            return [piece.take(k, across) for piece in stored]
        return stored.take(k if stored.ndim == 2 else [k], across)

    numbers = {f"{prefix}{k}": k for k in range(first.shape[across])}
    return {part: Column(partial(take, numbers[part])) for part in matching([*numbers], *wanted)}


def _in_groups(declared: Mapping[str, Declared], layout: Layout) -> Episodes:
    """The groups that each have actions of their own. There are none if a path from the root names them."""
    groups: Episodes = defaultdict(dict)
    for key in declared:
        for slash in re.finditer("/", key):
            groups[key[: slash.end()]][key[slash.end() :]] = key
    paths = [key for key, own in declared.items() if own.shape]
    inner = [*dict.fromkeys(name for own in groups.values() for name in own if declared[own[name]].shape)]
    wanted = (layout.action_patterns(paths + inner) or layout.obs_patterns(paths + inner))[0]
    if len({key.rpartition("/")[0] for key in matching(paths, wanted)}) == 1:
        return {}
    if found := matching(inner, wanted):
        return {name: groups[name] for name in sorted(groups, key=natural_order) if found[0] in groups[name]}
    if matching(paths, wanted):
        raise InputError(
            f"{wanted!r} matches arrays of several groups, which would be read side by side.\n"
            "If each group is an episode, name the arrays as they are called inside it."
        )
    return {}


def _numbered(declared: Mapping[str, Declared], layout: Layout) -> Episodes:
    """Arrays such as `observations_0` and `ep0_actions`, if the options name them without their numbers."""
    episodes: Episodes = defaultdict(dict)
    for key in sorted(declared, key=natural_order):
        if number := _NUMBER.search(key):
            episodes[number[0].lstrip("_.-")][key[: number.start()] + key[number.end() :]] = key
    first = next(iter(episodes.values()), {})
    wanted = layout.input_patterns([*declared, *first])
    found = [[name for name, key in first.items() if matching([name, key], each)] for each in wanted]
    if not (all(found) and all(names[0] in own for names in found for own in episodes.values())):
        return {}
    obs = found[0][0]
    keys = [own[obs] for own in episodes.values()]
    shapes = {declared[key].shape for key in keys}
    # Vectors of one length, such as pos_0 and pos_1, are the columns of one recording.
    if len(shapes) == 1 and sum(size > 1 for size in min(shapes)) < 2 and obs != "observations":
        return {}
    if len(matching(keys, wanted[0])) > 1:
        raise InputError(
            f"{wanted[0]!r} matches numbered arrays, which may be episodes or belong side by side.\n"
            f"Name them without the number, as {obs!r}, if they are episodes, and else one by one."
        )
    return {} if matching([*declared], *wanted) else episodes
