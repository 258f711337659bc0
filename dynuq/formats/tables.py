"""From named columns, with one row a step, to transitions."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any, Protocol

import numpy as np

from dynuq.errors import InputError, warn_of_data
from dynuq.formats.clock import Clock, find_clock, read_clock
from dynuq.formats.ends import Ends, Marks, find_ends, with_breaks
from dynuq.formats.layout import Columns, Layout, matching, patterns, plain
from dynuq.task import Task
from dynuq.transitions import EPISODE_MARKS, Transitions

# What a column is taken for if no option names one.
_USUAL = {"reward": ("rewards", "reward", "rews", "next.reward"), **EPISODE_MARKS}
_OWN_KEYS = ("desired_goals", "contacts", "next_unknown", "sample_weights", "moments")


class ColumnReader(Protocol):
    """Each method refuses what it cannot read, by row and column.

    Attributes:
        episodes: [B], each row's episode, if the file's arrays or groups show it.
    """

    names: list[str]
    episodes: np.ndarray | None

    def numbers(self, name: str, used: np.ndarray | None = None) -> np.ndarray:
        """[B, k]. Rows outside the mask `used` may hold anything."""

    def flags(self, name: str) -> np.ndarray: ...

    def labels(self, name: str) -> np.ndarray:
        """[B], of which only equality and order matter."""


def to_transitions(table: ColumnReader, layout: Layout) -> Transitions:
    wanted = layout.chosen(table.names)
    obs, actions = _chosen(table, layout, wanted[0], "--obs"), _chosen(table, layout, wanted[1], "--actions")
    next_obs = _next_columns(table, layout, obs)
    for name in {*obs} & {*actions, *next_obs}:
        raise InputError(f"column {name!r} is chosen by --obs and by another option.\nNarrow the patterns.")
    roles = {role: found for role in _USUAL if (found := _role(table, layout, role, [*obs, *actions]))}

    states = [table.numbers(name) for name in obs]
    clock = _clock(table, layout, [*obs, *actions])
    ends = find_ends(_marks(table, roles, clock), len(states[0]), layout, needed=not next_obs)
    gaps = clock.gaps(ends.last) if clock and not next_obs else np.zeros_like(ends.last)
    ends = ends._replace(last=ends.last | gaps)
    if next_obs:
        kept = np.ones_like(ends.last)
    else:
        kept = ~ends.last | (
            ends.terminal & (not layout.action_first and _acts_in(ends.terminal, table, actions))
        )
        if ends.last.all():
            raise InputError(
                f"by {ends.basis}, no episode has two rows, so there is no transition.\n"
                "--episode names a column that stays the same within an episode, whose rows must be adjacent."
            )
    lag = int(layout.action_first and not next_obs)

    def of_the_step(name: str) -> np.ndarray:
        return np.roll(table.numbers(name, np.roll(kept, lag)), -lag, axis=0)

    moves = [*map(of_the_step, actions)]
    columns = {"observations": _beside(states), "actions": _beside(moves)}
    if "reward" in roles:
        columns["rewards"] = of_the_step(roles["reward"])
    if clock and gaps.any():
        columns["moments"] = np.arange(len(gaps))
        clock.warn_of(gaps)
    columns |= {name: table.numbers(name, kept) for name in _OWN_KEYS if name in table.names}
    if next_obs:
        columns["next_observations"] = _beside([table.numbers(name) for name in next_obs])
        ends = with_breaks(ends, columns["observations"], columns["next_observations"])
        arrays: dict[str, Any] = columns | {
            "terminals": ends.terminal,
            "timeouts": ends.last & ~ends.terminal,
        }
    else:
        arrays = _paired(columns, ends, kept)
    if ends.doubt:
        warn_of_data(ends.doubt)
    names: dict[str, Any] = {"observation_names": _names(obs, states), "action_names": _names(actions, moves)}
    task = Task("", **names) if any(names.values()) else None
    meta: dict[str, Any] = {"episode_ends": ends.basis + " and gaps in time" * bool(gaps.any())}
    if clock and (step := clock.time_step(ends.last)):
        meta |= {"clock": clock.name, "time_step": step, "time_unit": "s" if clock.in_seconds else None}
    return Transitions(**arrays, task=task, meta=meta)


def _clock(table: ColumnReader, layout: Layout, taken: Sequence[str]) -> Clock | None:
    if plain(layout.time) == "none":
        return None
    if layout.time:
        name = _chosen(table, layout, [layout.time], "--time")[0]
        if clock := read_clock(name, table.labels(name)):
            return clock
        raise InputError(f"{name!r} often goes back, so it is no clock. Choose another --time.")
    return find_clock([name for name in table.names if name not in taken], table.labels)


def _acts_in(rows: np.ndarray, table: ColumnReader, actions: Sequence[str]) -> bool:
    """Whether all `rows` have actions. A terminal row without one only records where its episode ended."""
    try:
        for name in actions:
            table.numbers(name, rows)
    except InputError:
        return False
    return True


def _paired(columns: dict[str, np.ndarray], ends: Ends, kept: np.ndarray) -> dict[str, Any]:
    """Each row with its successor's observation. An episode's last row has no successor.

    It is `kept` if it is terminal, as D4RL's own loader does, since it has the ending and often the reward.
    """
    rows = np.flatnonzero(kept)
    successors = rows + ~ends.last[rows]
    closes = ends.last[rows] | ~kept[successors]
    terminals = closes & ends.terminal[successors]
    arrays = {name: values[kept] for name, values in columns.items()}
    arrays |= {"next_observations": columns["observations"][successors], "terminals": terminals}
    arrays["timeouts"] = closes & ~terminals
    if ends.last[rows].any():
        arrays["next_unknown"] = ends.last[rows]
    if "rewards" in arrays and not np.ptp(arrays["rewards"] * 1.0):
        lost = columns["rewards"][~kept]
        if ((lost != arrays["rewards"][0]) & (lost != 0)).any():
            warn_of_data(
                "the rewards vary only in the episodes' last rows, which have no next observation and are "
                "left out.\nIf the environment ended those episodes, mark them with --terminal COL."
            )
    return arrays


def _chosen(table: ColumnReader, layout: Layout, columns: Columns, option: str) -> list[str]:
    """The matching column names, in the order of the patterns, and within a pattern in the file's order."""
    chosen, rank = [], {name: index for index, name in enumerate(layout.order)}
    for pattern in patterns(columns) or [""]:
        if not (found := matching(pattern, table.names)):
            nearest = get_close_matches(pattern, map(plain, table.names), n=1)
            listed = ", ".join(table.names[:40]) + ", …" * (len(table.names) > 40)
            raise InputError(
                f"it has no {pattern!r}.{f' Did you mean {nearest[0]!r}?' if nearest else ''}\n"
                f"Choose {option} from: {listed}."
            )
        if len({*map(plain, found)}) < len(found):
            raise InputError(f"two columns that match {pattern!r} have the same name. Rename one.")
        chosen += sorted(found, key=lambda name: rank.get(plain(name), 0))
    return list(dict.fromkeys(chosen))


def _next_columns(table: ColumnReader, layout: Layout, obs: list[str]) -> list[str]:
    named = {plain(name): name for name in table.names}
    usual = [named.get(f"next_{plain(name)}", "") for name in obs]
    if not layout.next_obs:
        return usual if all(usual) else []
    chosen = _chosen(table, layout, layout.next_obs, "--next-obs")
    if len(chosen) != len(obs):
        raise InputError(f"--obs chooses {len(obs)} columns and --next-obs {len(chosen)}. They go in pairs.")
    return usual if {*usual} == {*chosen} else chosen


def _role(table: ColumnReader, layout: Layout, role: str, taken: Sequence[str]) -> str | None:
    if given := getattr(layout, role, ""):
        first, *others = _chosen(table, layout, [given], f"--{role}")
        if others:
            raise InputError(f"--{role} takes one column, and {given!r} matches {first!r} and {others[0]!r}.")
        return first
    named = {plain(name): name for name in table.names if name not in taken}
    return next((named[name] for name in _USUAL[role] if name in named), None)


def _marks(table: ColumnReader, roles: dict[str, str], clock: Clock | None) -> Marks:
    readers = dict.fromkeys(("terminal", "timeout", "done", "start"), table.flags) | {"episode": table.labels}
    marks = {role: (name, readers[role](name)) for role, name in roles.items() if role in readers}
    # One state more than actions shows a single episode only if no mark says otherwise.
    if table.episodes is not None and (
        table.episodes[-1] or not any(own[:-1].any() for _, own in marks.values())
    ):
        marks["arrays"] = ("", table.episodes)
    return marks | ({"clock": (clock.name, clock.restarts)} if clock else {})


def _beside(blocks: Sequence[np.ndarray]) -> np.ndarray:
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)


def _names(names: Sequence[str], blocks: Sequence[np.ndarray]) -> list[str]:
    if names in (["observations"], ["actions"]):
        return []
    widths = (block.shape[1] for block in blocks)
    return [
        f"{name}_{k}" if width > 1 else name
        for name, width in zip(names, widths, strict=True)
        for k in range(width)
    ]
