"""A file's arrays with one row a step, however they hold their episodes."""

import numpy as np

from dynuq.errors import InputError
from dynuq.formats.columns.axes import find_axes, with_time_first
from dynuq.formats.columns.file import File, Stored


class OtherRowsError(InputError):
    """An array does not have one row for each step."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem}.\nEvery array needs one row a step, and the states may have one more.")


class Alignment:
    """The arrays `obs` and `action` show how all others lie.

    With one more state than actions, an episode ends in a row of only a state.

    Attributes:
        lengths: Each episode's rows, or those of the whole file.
        has_episodes: Whether the arrays show where episodes end.
    """

    def __init__(self, file: File, obs: str, action: str | None, time_axis: int | None) -> None:
        self._obs = obs
        states, actions = file.columns[obs].load(), file.columns[action or obs].load()
        self._steps: list[int] = []  # each episode's actions, as they are stored
        if isinstance(states, list):
            longest = np.argmax([piece.size for piece in states])
            self._axes = find_axes(obs, states[longest], actions[longest] if action else None, time_axis)
            self.lengths = [piece.shape[self._axes.time] for piece in states]
            self._steps = [len(piece) for piece in self._turned(actions)]
        elif not states.size:
            raise InputError(f"{obs} is empty (shape {states.shape}). Save at least two states.")
        else:
            self._axes = find_axes(obs, states, np.asarray(actions) if action else None, time_axis)
            self.lengths = [states.shape[self._axes.time]]
            states, actions = np.asarray(self._turned(states)), np.asarray(self._turned(actions))
            if self._axes.episodes is not None:
                self._steps, self.lengths = [actions.shape[1]] * len(states), _without_padding(states)
            elif steps := _steps_between_indices(file, len(states), len(actions)):
                self._steps, self.lengths = steps, [count + 1 for count in steps]
        self.has_episodes = bool(self._steps)

    def apply(self, name: str, stored: Stored) -> tuple[np.ndarray, np.ndarray]:
        """The values [B, ...], and the rows [B] that have none of their own, and only repeat the last."""
        stored = self._turned(stored)
        if not self.has_episodes:
            if len(stored) != self.lengths[0]:
                raise OtherRowsError(f"{name} has {len(stored)} rows and {self._obs} has {self.lengths[0]}")
            return np.asarray(stored), np.zeros(len(stored), dtype=bool)
        values, absent = [], []
        for number, piece in enumerate(self._by_episode(name, stored)):
            steps, rows = self._steps[number], np.arange(self.lengths[number])
            if len(piece) not in (steps, steps + 1) or len(piece) < max(len(rows) - 1, 1):
                raise OtherRowsError(f"in episode {number}, {name} has {len(piece)} rows for {steps} actions")
            values.append(piece[np.minimum(rows, len(piece) - 1)])
            absent.append(rows >= len(piece))
        if len({piece.shape[1:] for piece in values}) > 1:
            raise InputError(f"the episodes' {name} have different columns. Keep the episodes of one system.")
        return np.concatenate(values), np.concatenate(absent)

    def _turned(self, stored: Stored) -> Stored:
        """With time as the first axis, or as the second after the episodes."""
        transposed = self._axes.time > 0
        if isinstance(stored, list):
            return [with_time_first(*each, transposed) for each in zip(stored, self.lengths, strict=True)]
        if self._axes.episodes is not None:
            return self._axes.first(stored)
        return with_time_first(stored, sum(self.lengths), transposed)

    def _by_episode(self, name: str, stored: Stored) -> list[np.ndarray]:
        steps = np.array(self._steps)
        if isinstance(stored, list):
            if any(piece.ndim for piece in stored):
                return stored
            stored = np.array(stored, dtype=bool)
        for sizes in (steps, steps + 1):
            if len(stored) == sizes.sum():
                return np.split(stored, sizes.cumsum()[:-1])
            if stored.shape[:2] == (len(sizes), sizes[0]):
                return list(stored)
        if stored.shape == steps.shape and stored.dtype == bool:  # how each episode ended
            return [(np.arange(size) == size - 1) & flag for size, flag in zip(steps, stored, strict=True)]
        if stored.ndim == 1 and len(stored) - steps.max() in (0, 1):  # a clock that all episodes share
            return [stored] * len(steps)
        raise OtherRowsError(
            f"{name} has shape {stored.shape}, and there are {len(steps)} episodes with {steps.sum()} actions"
        )


def _steps_between_indices(file: File, states: int, actions: int) -> list[int]:
    """If each episode has one more state than actions. The imitation library divides them by `indices`."""
    divided = states > actions + 1 and "indices" in file.columns
    cuts = np.ravel(file.columns["indices"].load()) if divided else np.zeros(0)
    steps = np.diff([0, *map(int, cuts), actions])
    return steps.tolist() if len(steps) == states - actions and (steps > 0).all() else []


def _without_padding(states: np.ndarray) -> list[int]:
    """Each episode's rows. Shorter ones are filled up with zeros or NaN."""
    real = np.any((states != 0) & ~np.isnan(states), axis=2)
    return (states.shape[1] - real[:, ::-1].argmax(1)).tolist()
