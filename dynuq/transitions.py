"""The one data container: validation, splitting and its npz file."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dynuq._files import PathLike, check_output_file, check_version, replacing
from dynuq._npz import open_npz, read_arrays
from dynuq.errors import InputError
from dynuq.task import Task

FORMAT_VERSION = 1

_REQUIRED = ("observations", "actions", "next_observations")
_OPTIONAL = ("rewards", "terminals", "timeouts", "desired_goals", "contacts", "next_unknown")


class Transitions:
    """Steps of an environment, one row each, in the order they happened.

    Attributes:
        observations: [B, O].
        actions: [B, A]. A discrete action is one column of integers.
        next_observations: [B, O].
        rewards: [B] or None.
        terminals: [B], true where the environment ended the episode.
        timeouts: [B], true where the episode was cut short.
        desired_goals: [B, G] or None.
        contacts: [B] or None, true where the agent touched the object.
        next_unknown: [B] or None, true where the next observation was not recorded, and only repeats the
            observation. Such a row counts for rewards and endings, and not for the dynamics.
        task: What is known of the environment, or None.
        meta: How the data came about, as JSON values.
    """

    def __init__(
        self,
        observations: ArrayLike,
        actions: ArrayLike,
        next_observations: ArrayLike,
        *,
        rewards: ArrayLike | None = None,
        terminals: ArrayLike | None = None,
        timeouts: ArrayLike | None = None,
        desired_goals: ArrayLike | None = None,
        contacts: ArrayLike | None = None,
        next_unknown: ArrayLike | None = None,
        task: Task | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> None:
        self.observations = as_matrix("observations", observations)
        self.actions = as_matrix("actions", actions)
        self.next_observations = as_matrix("next_observations", next_observations)
        never = np.zeros(len(self.observations), dtype=bool)
        self.rewards = None if rewards is None else _vector("rewards", rewards)
        self.terminals = never if terminals is None else as_flags("terminals", terminals)
        self.timeouts = never.copy() if timeouts is None else as_flags("timeouts", timeouts)
        self.desired_goals = None if desired_goals is None else as_matrix("desired_goals", desired_goals)
        self.contacts = None if contacts is None else as_flags("contacts", contacts)
        self.next_unknown = None if next_unknown is None else as_flags("next_unknown", next_unknown)
        self.task = task
        self.meta = dict(meta or {})
        self._check_agreement()

    def _check_agreement(self) -> None:
        for name, array in self.arrays().items():
            if len(array) != len(self):
                raise InputError(
                    f"{name} has {len(array)} rows and observations has {len(self)}.\n"
                    "Every array needs one row for each transition."
                )
        if self.next_observations.shape != self.observations.shape:
            raise InputError(
                f"next_observations has {self.next_observations.shape[1]} columns and observations "
                f"has {self.observations.shape[1]}. They need the same columns."
            )
        if self.task:
            self.task.check_sizes(self.observations.shape[1], self.actions.shape[1])

    def __len__(self) -> int:
        return len(self.observations)

    def __repr__(self) -> str:
        name = f"{self.task.name}, " if self.task else ""
        return f"Transitions({name}{len(self)} rows, {len(self.episode_ends())} episodes)"

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        """The chosen rows: a slice, row numbers or a mask."""
        chosen = {name: array[rows] for name, array in self.arrays().items()}
        return type(self)(**chosen, task=self.task, meta=self.meta)

    def with_known_next(self) -> Self:
        """The rows whose next observation was recorded: those that dynamics are trained and scored on."""
        return self if self.next_unknown is None else self[~self.next_unknown]

    def arrays(self) -> dict[str, np.ndarray]:
        """The arrays that are present, under the dataset format's keys."""
        return {
            name: array for name in (*_REQUIRED, *_OPTIONAL) if (array := getattr(self, name)) is not None
        }

    def episode_ends(self) -> np.ndarray:
        """One past the last row of each episode. The data's last row ends one too."""
        return np.append(np.flatnonzero((self.terminals | self.timeouts)[:-1]) + 1, len(self))

    def fingerprint(self) -> str:
        """A hash of the observations, actions and next observations."""
        digest = hashlib.sha256()
        for array in (self.observations, self.actions, self.next_observations):
            digest.update(f"{array.dtype.str}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]

    def split(self, fractions: Sequence[float] = (0.7, 0.15, 0.15), seed: int = 0) -> tuple[Self, ...]:
        """Deal whole episodes at random into parts whose sizes are in the given proportions.

        Data with too few episodes for that is cut into contiguous blocks.
        """
        return tuple(self[rows] for rows in self.split_rows(fractions, seed))

    def split_rows(self, fractions: Sequence[float], seed: int) -> list[np.ndarray]:
        """The row numbers of each part of `split`, in increasing order."""
        shares = np.asarray(fractions, dtype=float)
        if shares.ndim != 1 or len(shares) < 2 or not (np.isfinite(shares) & (shares > 0)).all():
            raise InputError(f"a split is two or more positive numbers, such as 70,15,15; got {fractions}.")
        shares = shares / shares.sum()
        cuts = np.cumsum(shares)[:-1] * len(self)

        lengths = np.diff(self.episode_ends(), prepend=0)
        order = np.random.default_rng(seed).permutation(len(lengths))
        middles = np.cumsum(lengths[order]) - lengths[order] / 2
        part_of_row = np.repeat(np.searchsorted(cuts, middles)[np.argsort(order)], lengths)
        parts = [np.flatnonzero(part_of_row == part) for part in range(len(shares))]
        if all(len(rows) >= share * len(self) / 2 for rows, share in zip(parts, shares, strict=True)):
            return parts

        blocks = np.split(np.arange(len(self)), np.round(cuts).astype(int))
        if not all(len(rows) for rows in blocks):
            raise InputError(f"{len(self)} transitions are too few to split {fractions}. Collect more.")
        return blocks

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        path = Path(path)
        check_output_file(path, overwrite)
        meta = self.meta | {"format_version": FORMAT_VERSION, "task": self.task and self.task.to_json()}
        contents: dict[str, Any] = {**self.arrays(), "meta": json.dumps(meta)}
        with replacing(path) as temporary, temporary.open("wb") as file:
            np.savez(file, **contents)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read an npz file. Keys that the format does not know are ignored."""
        path = Path(path)
        with open_npz(path) as archive:
            meta = json.loads(read_arrays(archive, ["meta"])["meta"].item()) if "meta" in archive else {}
            check_version(meta.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
            if missing := [name for name in _REQUIRED if name not in archive]:
                raise InputError(
                    f"it lacks {', '.join(missing)}; its keys are: {', '.join(archive) or 'none'}.\n"
                    "Save it with those keys, or read it with dynuq.formats.read."
                )
            task = meta.pop("task", None)
            arrays = read_arrays(archive, (name for name in (*_REQUIRED, *_OPTIONAL) if name in archive))
            return cls(**arrays, task=Task.from_json(task) if task else None, meta=meta)


def as_matrix(name: str, values: ArrayLike) -> np.ndarray:
    """[B, columns] of finite numbers. A flat array is one column."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"the rows of {name} differ in length. Give one rectangular array.") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {array.dtype} values, and must hold numbers.")
    if array.ndim not in (1, 2):
        raise InputError(f"{name} has shape {array.shape}. Reshape it to [transitions, columns].")
    if array.size == 0:
        raise InputError(f"{name} is empty (shape {array.shape}). A dataset needs at least one transition.")
    array = array.reshape(len(array), -1).astype(array.dtype.newbyteorder("="), copy=False)
    if not np.isfinite(array).all():
        broken = ~np.isfinite(array)
        row, column = np.argwhere(broken)[0]
        value = "NaN" if np.isnan(array[row, column]) else array[row, column]
        raise InputError(
            f"{name} has {value} in row {row}, column {column} (counting from 0).\n"
            f"Remove or repair the rows that are not finite: {broken.any(axis=1).sum()} of {len(array)}."
        )
    return array


def _vector(name: str, values: ArrayLike) -> np.ndarray:
    array = as_matrix(name, values)
    if array.shape[1] != 1:
        raise InputError(f"{name} has {array.shape[1]} columns, and must have one value a transition.")
    return array[:, 0]


def as_flags(name: str, values: ArrayLike) -> np.ndarray:
    array = _vector(name, values)
    flags = array.astype(bool, copy=False)
    if len(other := np.flatnonzero(flags != array)):
        raise InputError(
            f"{name} has {array[other[0]]} in row {other[0]}, and must be true or false (1 or 0)."
        )
    return flags
