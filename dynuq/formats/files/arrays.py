"""Named arrays as a table with one row a step, however they hold their episodes."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dynuq._support.arrays import as_flags, as_matrix
from dynuq.errors import InputError
from dynuq.formats.columns import OtherRowsError
from dynuq.formats.files.axes import Axes, find_axes, with_time_first
from dynuq.formats.layout import Layout

Stored = np.ndarray | list[np.ndarray]
"""One array, or one for each episode."""


class Arrays(NamedTuple):
    """`load` reads an array when it is asked for, as "numbers", "flags", "labels" or "unchecked".

    `scalars` and `first_cell` are those of a `ColumnReader`.
    """

    names: list[str]
    load: Callable[[str, str], Stored]
    scalars: Mapping[str, float] = {}
    first_cell: Callable[[str], object] = lambda name: None


class ArrayTable:
    """A `ColumnReader`. With one more state than actions, an episode ends in a row of only a state."""

    sections: np.ndarray | None = None

    def __init__(self, arrays: Arrays, layout: Layout) -> None:
        self.names, self.scalars, self._arrays = arrays.names, arrays.scalars, arrays
        self.episodes: np.ndarray | None = None
        self._load = cache(arrays.load)
        self._axes = Axes(0)
        self._first = "", 0  # the states' name and rows, in a file without episodes of its own
        self._sizes: list[int] = []  # of each episode's actions, as they are stored
        self._rows: list[int] = []
        obs, action = layout.first_columns(self.names)
        if obs:
            self._find_episodes(obs, action, layout.time_axis)

    def numbers(self, name: str, used: np.ndarray | None = None) -> np.ndarray:
        values, filled = self._column(name, "numbers", used)
        if (filled if used is None else filled & used).any():
            raise InputError(f"{name} has no value for the last state of an episode.")
        return values if values.shape[1:] == (0,) else as_matrix(name, values)

    def flags(self, name: str, used: np.ndarray | None = None) -> np.ndarray:
        """The flag of an episode's last action moves to the state that follows it."""
        values, filled = self._column(name, "flags", used)
        return as_flags(name, values) & ~np.roll(filled, -1)

    def labels(self, name: str, used: np.ndarray | None = None) -> np.ndarray:
        values, _ = self._column(name, "labels", used)
        if values.size != len(values):
            raise InputError(f"{name} has shape {values.shape}, and must have one value a row.")
        return values.ravel().astype(str) if values.dtype.hasobject else values.ravel()

    def unchecked(self, name: str) -> np.ndarray:
        values, filled = self._column(name, "unchecked", None)
        if values.dtype.kind in "iufMm" and values.size == len(values) > 2 and filled.any():
            # A clock with a time for each action goes on to the last state.
            values, rows = values.copy(), np.flatnonzero(filled)
            values[rows] += values[rows - 1] - values[np.maximum(rows - 2, 0)]
        return values

    def first_cell(self, name: str) -> object:
        return self._arrays.first_cell(name)

    def place(self, row: int) -> str:
        return f"row {row:,} (counting from 0)"

    def _find_episodes(self, obs_name: str, action_name: str, time_axis: int | None) -> None:
        obs = self._load(obs_name, "unchecked")
        actions = self._load(action_name, "unchecked") if action_name else obs
        if isinstance(obs, list):
            longest = max(range(len(obs)), key=lambda number: obs[number].size)
            self._axes = find_axes(
                obs_name, obs[longest], actions[longest] if action_name else None, time_axis
            )
            self._rows = [piece.shape[self._axes.time] for piece in obs]
            self._sizes = [*map(len, self._turned(actions))]
        else:
            self._axes = find_axes(obs_name, obs, np.asarray(actions) if action_name else None, time_axis)
            if not obs.size:
                raise InputError(f"{obs_name} is empty (shape {obs.shape}). Save at least two states.")
            self._first = obs_name, obs.shape[self._axes.time]
            obs, actions = (np.asarray(self._turned(each)) for each in (obs, actions))
            if self._axes.episodes is not None:
                self._sizes, self._rows = [actions.shape[1]] * len(obs), _without_padding(obs)
            elif (cuts := self._cuts(len(obs) - len(actions))) is not None:
                self._sizes = np.diff([0, *cuts, len(actions)]).tolist()
                self._rows = [size + 1 for size in self._sizes]
        if self._rows:
            self.episodes = np.repeat(np.arange(len(self._rows)), self._rows)

    def _turned(self, stored: Stored) -> Stored:
        """With time as the first axis, or as the second after the episodes."""
        transposed = self._axes.time > 0
        if isinstance(stored, list):
            return [with_time_first(*each, transposed) for each in zip(stored, self._rows, strict=True)]
        if self._axes.episodes is not None:
            return self._axes.first(stored)
        return with_time_first(stored, self._first[1], transposed)

    def _cuts(self, more_states: int) -> Sequence[int] | None:
        """Where the actions of a new episode begin. The imitation library stores that as `indices`."""
        if more_states == 1:
            return []
        cuts = np.ravel(self._load("indices", "labels")) if "indices" in self.names else ()
        return [*map(int, cuts)] if len(cuts) == more_states - 1 > 0 else None

    def _column(self, name: str, kind: str, used: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Its values [B, ...], and the rows [B] in which they only repeat the last."""
        stored = self._turned(self._load(name, kind))
        if self._rows:
            values, filled = self._of_episodes(name, stored)
        else:
            values, filled = np.asarray(stored), np.zeros(self._first[1], dtype=bool)
            if len(values) != len(filled):
                raise OtherRowsError(
                    f"{name} has {len(values)} rows and {self._first[0]} has {len(filled)}.\n"
                    "Every array needs one row a step."
                )
        if used is not None and values.dtype.kind == "f" and not np.isfinite(values[~used]).all():
            values = values.copy()
            values[~used] = np.nan_to_num(values[~used], posinf=0, neginf=0)
        return values, filled

    def _of_episodes(self, name: str, stored: Stored) -> tuple[np.ndarray, np.ndarray]:
        pieces, filled = [], []
        for number, (piece, size, rows) in enumerate(
            zip(self._pieces(name, stored), self._sizes, self._rows, strict=True)
        ):
            if len(piece) not in (size, size + 1) or len(piece) < max(rows - 1, 1):
                raise OtherRowsError(
                    f"in episode {number}, {name} has {len(piece)} rows for {size} actions.\n"
                    "Every array needs one row a step, and the states may have one more."
                )
            pieces.append(piece[np.minimum(np.arange(rows), len(piece) - 1)])
            filled.append(np.arange(rows) >= len(piece))
        if len({piece.shape[1:] for piece in pieces}) > 1:
            raise InputError(f"the episodes' {name} have different columns. Keep the episodes of one system.")
        return np.concatenate(pieces), np.concatenate(filled)

    def _pieces(self, name: str, stored: Stored) -> list[np.ndarray]:
        if isinstance(stored, list):
            if any(piece.ndim for piece in stored):
                return stored
            stored = np.array(stored, dtype=bool)
        for sizes in (np.array(self._sizes), np.array(self._sizes) + 1):
            if len(stored) == sizes.sum():
                return np.split(stored, sizes.cumsum()[:-1])
            if stored.shape[:2] == (len(sizes), sizes[0]):
                return list(stored)
        if stored.shape == (len(self._sizes),) and stored.dtype == bool:  # how each episode ended
            return [
                (np.arange(size) == size - 1) & flag for size, flag in zip(self._sizes, stored, strict=True)
            ]
        if stored.ndim == 1 and len(stored) - max(self._sizes) in (0, 1):  # a clock that all episodes share
            return [stored] * len(self._sizes)
        raise OtherRowsError(
            f"{name} has shape {stored.shape}, which does not fit {len(self._sizes)} episodes with "
            f"{sum(self._sizes)} actions in all.\nEvery array needs one row a step."
        )


def _without_padding(obs: np.ndarray) -> list[int]:
    """Each episode's rows. Shorter ones are filled up with zeros or NaN."""
    real: Any = ((obs != 0) & (obs == obs)).any(2)
    return (obs.shape[1] - real[:, ::-1].argmax(1)).tolist()
