"""A file as named columns, and what each of them is for."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import NamedTuple, Protocol

import numpy as np

from dynuq.errors import InputError
from dynuq.formats.layout import Columns, Layout, matching, patterns, plain
from dynuq.transitions import EPISODE_MARKS

OWN_KEYS = ("desired_goals", "contacts", "next_unknown", "sample_weights", "moments")

# What a column is taken for if no option names one.
USUAL_NAMES = {
    "reward": ("rewards", "reward", "rews", "next.reward"),
    "env": ("env", "env_id", "env_index", "env_idx", "worker", "worker_id", "agent_id", "robot_id"),
    **EPISODE_MARKS,
}


class OtherRowsError(InputError):
    """An array does not have one row for each step."""


class ColumnReader(Protocol):
    """Each method refuses what it cannot read, by row and column, but for rows outside the mask `used`.

    Attributes:
        episodes: [B], each row's episode, if the file's arrays or groups show it.
        sections: [B], each row's part of the file, if the header comes again further down.
        scalars: The single numbers that the file holds beside its columns.
    """

    names: list[str]
    episodes: np.ndarray | None
    sections: np.ndarray | None
    scalars: Mapping[str, float]

    def numbers(self, name: str, used: np.ndarray | None = None) -> np.ndarray:
        """[B, k]. A missing value in a row that is not used is 0."""

    def flags(self, name: str, used: np.ndarray | None = None) -> np.ndarray: ...

    def labels(self, name: str, used: np.ndarray | None = None) -> np.ndarray:
        """[B], of which only equality matters."""

    def unchecked(self, name: str) -> np.ndarray:
        """[B, ...] of dates, of text, or of numbers that are NaN where they are missing."""

    def first_cell(self, name: str) -> object:
        """Enough to tell a column of dates, or None if the file would have to be read for it."""

    def place(self, row: int) -> str:
        """How a message names that row."""


class Chosen(NamedTuple):
    """`roles` has the column of the reward, and of each kind of mark."""

    obs: list[str]
    actions: list[str]
    next_obs: list[str]
    roles: dict[str, str]

    @property
    def names(self) -> list[str]:
        return [*self.obs, *self.actions, *self.next_obs, *self.roles.values()]


def choose_columns(names: Sequence[str], layout: Layout) -> Chosen:
    wanted = layout.chosen(names)
    obs, actions = select(names, layout, wanted[0], "--obs"), select(names, layout, wanted[1], "--actions")
    if not obs:
        raise InputError("--obs names no column. Name those of the state.")
    next_obs = _next_columns(names, layout, obs)
    if twice := [name for name in obs if name in (*actions, *next_obs)]:
        raise InputError(
            f"column {twice[0]!r} is chosen by --obs and by another option.\nNarrow the patterns."
        )
    free = [name for name in names if name not in (*obs, *actions)]
    roles = {role: found for role in USUAL_NAMES if (found := _role(names, layout, role, free))}
    return Chosen(obs, actions, next_obs, roles)


def select(names: Sequence[str], layout: Layout, columns: Columns, option: str) -> list[str]:
    """The matching column names, in the order of the patterns, and within a pattern in the file's order."""
    chosen, rank = [], {name: index for index, name in enumerate(layout.order)}
    for pattern in patterns(columns):
        if not (found := matching(pattern, names)):
            nearest = get_close_matches(pattern, map(plain, names), n=1)
            raise InputError(
                f"it has no {pattern!r}.{f' Did you mean {nearest[0]!r}?' if nearest else ''}\n"
                f"Choose {option} from: {listed(names)}."
            )
        if len({*map(plain, found)}) < len(found):
            raise InputError(f"two columns that match {pattern!r} have the same name. Rename one.")
        chosen += sorted(found, key=lambda name: rank.get(plain(name), 0))
    return list(dict.fromkeys(chosen))


def listed(names: Sequence[str]) -> str:
    return ", ".join(filter(None, [*names[:40], "…"] if len(names) > 40 else names))


def beside(blocks: Sequence[np.ndarray]) -> np.ndarray:
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)


def _next_columns(names: Sequence[str], layout: Layout, obs: list[str]) -> list[str]:
    named = {plain(name): name for name in names}
    usual = [named.get(f"next_{plain(name)}", "") for name in obs]
    if not layout.next_obs:
        return usual if all(usual) else []
    chosen = select(names, layout, layout.next_obs, "--next-obs")
    if len(chosen) != len(obs):
        raise InputError(f"--obs chooses {len(obs)} columns and --next-obs {len(chosen)}. They go in pairs.")
    return usual if {*usual} == {*chosen} else chosen


def _role(names: Sequence[str], layout: Layout, role: str, free: Sequence[str]) -> str | None:
    if given := plain(getattr(layout, role, "")):
        first, *others = select(names, layout, [given], f"--{role}")
        if others:
            raise InputError(f"--{role} takes one column, and {given!r} matches {first!r} and {others[0]!r}.")
        return first
    named = {plain(name): name for name in free}
    return next((named[name] for name in USUAL_NAMES[role] if name in named), None)
