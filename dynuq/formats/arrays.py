"""Named arrays as a table with one row a step, however they hold their episodes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dynuq._support.arrays import as_flags, as_matrix
from dynuq.errors import InputError
from dynuq.formats.layout import Layout

Stored = np.ndarray | list[np.ndarray]
"""One array, or one for each episode."""


class Arrays(NamedTuple):
    """`load` reads an array when it is asked for, as "numbers", "flags" or "labels"."""

    names: list[str]
    load: Callable[[str, str], Stored]


class ArrayTable:
    """A `ColumnReader`. With one more state than actions, an episode ends in a row of only a state."""

    def __init__(self, arrays: Arrays, layout: Layout) -> None:
        self.names, self._arrays = arrays.names, arrays
        self.episodes: np.ndarray | None = None
        self._first: tuple[str, int] | None = None
        self._sizes: list[int] = []  # of each episode's actions, as they are stored
        self._rows: list[int] = []
        if all(chosen := layout.first_columns(self.names)):
            self._find_episodes(*chosen)

    def numbers(self, name: str, used: np.ndarray | None = None) -> np.ndarray:
        values, filled = self._column(name, "numbers")
        if (filled if used is None else filled & used).any():
            raise InputError(f"{name} has no value for the last state of an episode.")
        if used is not None and values.dtype.kind == "f" and not np.isfinite(values[~used]).all():
            values = values.copy()
            values[~used] = 0
        return as_matrix(name, values)

    def flags(self, name: str) -> np.ndarray:
        """The flag of an episode's last action moves to the state that follows it."""
        values, filled = self._column(name, "flags")
        return as_flags(name, values) & ~np.roll(filled, -1)

    def labels(self, name: str) -> np.ndarray:
        values, _ = self._column(name, "labels")
        if values.size != len(values):
            raise InputError(f"{name} has shape {values.shape}, and must have one value a row.")
        return values.ravel()

    def _find_episodes(self, obs_name: str, action_name: str) -> None:
        obs, actions = (self._arrays.load(name, "numbers") for name in (obs_name, action_name))
        if isinstance(obs, list):
            self._sizes, self._rows = [*map(len, actions)], [*map(len, obs)]
        elif _is_stacked(obs, np.asarray(actions)):
            _check_time_is_second(obs_name, obs)
            self._sizes, self._rows = [*map(len, actions)], _without_padding(obs)
        elif (cuts := self._cuts(len(obs) - len(actions))) is not None:
            self._sizes = np.diff([0, *cuts, len(actions)]).tolist()
            self._rows = [size + 1 for size in self._sizes]
        if self._rows:
            self.episodes = np.repeat(np.arange(len(self._rows)), self._rows)

    def _cuts(self, more_states: int) -> Sequence[int] | None:
        """Where the actions of a new episode begin. The imitation library stores that as `indices`."""
        if more_states == 1:
            return []
        cuts = np.ravel(self._arrays.load("indices", "labels")) if "indices" in self.names else ()
        return [*map(int, cuts)] if len(cuts) == more_states - 1 > 0 else None

    def _column(self, name: str, kind: str) -> tuple[np.ndarray, np.ndarray]:
        """Its values [B, ...], and the rows [B] in which they only repeat the last."""
        stored = self._arrays.load(name, kind)
        if not self._rows:
            values = np.atleast_1d(stored)
            first, rows = self._first = self._first or (name, len(values))
            if len(values) != rows:
                raise InputError(
                    f"{name} has {len(values)} rows and {first} has {rows}.\n"
                    "Every array needs one row a step."
                )
            return values, np.zeros(rows, dtype=bool)
        pieces, filled = [], []
        for number, (piece, size, rows) in enumerate(
            zip(self._pieces(name, stored), self._sizes, self._rows, strict=True)
        ):
            if len(piece) not in (size, size + 1) or len(piece) < max(rows - 1, 1):
                raise InputError(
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
            return stored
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
        raise InputError(
            f"{name} has shape {stored.shape}, which does not fit {len(self._sizes)} episodes with "
            f"{sum(self._sizes)} actions in all.\nEvery array needs one row a step."
        )


def _is_stacked(obs: np.ndarray, actions: np.ndarray) -> bool:
    """Whether they are [episodes, time, columns]. One action may lack the last axis."""
    return (
        obs.ndim == 3
        and actions.ndim in (2, 3)
        and obs.size > 0
        and (obs.shape[0] - actions.shape[0] in (0, 1) and obs.shape[1] - actions.shape[1] in (0, 1))
    )


def _check_time_is_second(name: str, obs: np.ndarray) -> None:
    """A state is nearer to the next one in time than to that of another episode."""
    if min(obs.shape[:2]) < 2 or obs.dtype.kind not in "iuf":
        return
    across, along = (np.nanmean(np.abs(np.diff(obs[:200, :200].astype(float), axis=axis))) for axis in (0, 1))
    if len(obs) > obs.shape[1] and across < along / 2:
        raise InputError(
            f"{name} has shape {obs.shape} and changes slowly along its first axis, so that seems to be "
            "time.\nSave the arrays as [episodes, time, columns]."
        )


def _without_padding(obs: np.ndarray) -> list[int]:
    """Each episode's rows. Shorter ones are filled up with zeros or NaN."""
    real: Any = ((obs != 0) & (obs == obs)).any(2)
    return (obs.shape[1] - real[:, ::-1].argmax(1)).tolist()
