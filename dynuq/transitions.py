"""The one data container: the facts that it settles, how it is split and joined, and its npz file."""

import hashlib
import json
import math
import zlib
from collections.abc import Iterable, Sequence
from copy import copy
from pathlib import Path
from typing import Any, Self

import numpy as np

from dynuq._support.files import PathLike, check_output_file, check_version, replacing
from dynuq._support.npz import open_npz, read_arrays
from dynuq.errors import InputError
from dynuq.migrations.tasks import present_name
from dynuq.readings import BadReading, find_bad_readings, find_circles, without_bad_readings
from dynuq.steps import OPTIONAL, REQUIRED, Steps
from dynuq.task import Space, Task
from dynuq.time_step import steps_differ

FORMAT_VERSION = 3

EPISODE_MARKS = {
    "terminal": ("terminals", "terminal", "terminated", "terminations"),
    "timeout": ("timeouts", "timeout", "truncated", "truncations"),
    "done": ("dones", "done"),
    "episode": ("episode", "episodes", "episode_id", "episode_index", "trajectory", "trajectory_id"),
    "start": ("episode_starts", "is_first"),
}
"""The names under which people store each kind of mark."""
_FOREIGN_MARKS = {name for names in EPISODE_MARKS.values() for name in names} - {*OPTIONAL}


class Transitions(Steps):
    """Steps of an environment, one row each, in the order they happened.

    Attributes:
        observations: [B, O].
        actions: [B, A]. A discrete action is one column of integers. For a system without inputs, pass None,
            and A is 0.
        next_observations: [B, O].
        rewards: [B] or None.
        terminals: [B], true where the environment ended the episode.
        timeouts: [B], true where the episode was cut short.
        desired_goals: [B, G] or None.
        contacts: [B] or None, true where the agent touched the object.
        next_unknown: [B] or None, true where the next observation was not recorded, and only repeats the
            observation. Such a row counts for rewards and endings, and not for the dynamics.
        sample_weights: [B] or None, how much each row counts in training and in selecting the weights.
            Only their ratios matter. A row with a weight of 0 counts nowhere, and all others count alike in
            scores and in recalibration.
        moments: [B] or None, each row's place in time, where the episodes were cut from one recording at its
            gaps or by `--every`. Episodes that overlap in time stay together in a split.
        task: What is known of the environment, or None.
        meta: How the data came about, as JSON values. It also holds `step_seconds`, which you may pass too.
    """

    _screening: tuple[int, list[BadReading]] | None = None  # the arrays' checksum, and what was found in them

    @classmethod
    def join(cls, parts: Sequence["Transitions"]) -> Self:
        """The rows of several datasets, one after another. Each dataset ends an episode.

        The result has the first dataset's Task. It has rewards, goals and contacts only if all have them.
        """
        if not parts:
            raise InputError("there are no datasets to join. Give a list of at least one.")
        step = next((part.time_step for part in parts if part.time_step), None)
        for index, part in enumerate(parts):
            if not _have_same_columns(parts[0], part):
                raise InputError(
                    f"datasets 0 and {index} have different columns or Tasks.\nJoin data of one environment."
                )
            if steps_differ(step, part.time_step):
                raise InputError(
                    f"dataset {index} has a time step of {part.time_step}, and an earlier one of {step}.\n"
                    "Bring the faster one to the other's step with convert's --every."
                )
        each = [part.arrays() for part in parts]
        for name, usual in (("next_unknown", False), ("sample_weights", 1.0)):
            if any(name in own for own in each):
                each = [{name: np.full(len(own["actions"]), usual)} | own for own in each]
        if any(part.moments is not None for part in parts):
            elapsed = 0
            for own in each:
                moments = own.get("moments", np.arange(len(own["actions"])))
                own["moments"] = moments - moments.min() + elapsed
                elapsed = own["moments"].max() + 1
        shared = [name for name in each[0] if all(name in own for own in each)]
        arrays: dict[str, Any] = {name: np.concatenate([own[name] for own in each]) for name in shared}
        last = np.cumsum([len(part) for part in parts]) - 1
        arrays["timeouts"][last] |= ~arrays["terminals"][last]
        task = next((part.task for part in parts if part.task), None)
        return cls(**arrays, task=task, meta=step.to_json() if step else None)

    def bad_readings(self) -> list[BadReading]:
        """The values that the rest of the data contradicts, in the order of their rows.

        They are looked for once, and again only if an array has been changed in place.
        """
        if not self.is_screened():
            self._screening = (self._checksum(), find_bad_readings(self))
        assert self._screening
        return self._screening[1]

    def is_screened(self) -> bool:
        return self._screening is not None and self._screening[0] == self._checksum()

    def sound(self, robust: bool = True) -> Self:
        """The rows that count: those with a weight above 0 and, if `robust`, without a bad reading."""
        data = without_bad_readings(self, self.bad_readings()) if robust else self
        if data.sample_weights is not None and not data.sample_weights.all():
            if not data.sample_weights.any():
                raise InputError("all of a part's sample weights are zero. Give some of its rows a weight.")
            data = data[data.sample_weights > 0]
        return data.with_bad_readings([]) if robust and data is not self else data

    def part(self, rows: np.ndarray) -> Self:
        """The rows with these numbers, which increase. They keep the bad readings that the whole shows."""
        bad_readings = self.bad_readings()
        places = np.searchsorted(rows, [each.row for each in bad_readings]).clip(max=len(rows) - 1).tolist()
        own = [
            each._replace(row=k) for each, k in zip(bad_readings, places, strict=True) if rows[k] == each.row
        ]
        return self[rows].with_bad_readings(own)

    def with_bad_readings(self, bad_readings: list[BadReading]) -> Self:
        """The same rows, with what a larger dataset has shown of them."""
        screened = copy(self)
        screened._screening = (self._checksum(), bad_readings)  # noqa: SLF001
        return screened

    def _checksum(self) -> int:
        checksum = 0
        for array in self.arrays().values():
            checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
        return checksum

    def circles(self) -> dict[int, tuple[float, float]]:
        """The bounds of the columns that wrap around: those that its Task names, and those that it shows."""
        return find_circles(self) | (self.task.circles if self.task else {})

    def spaces(self) -> Task:
        """Its Task's spaces and time limit, or else what its rows show: actions stay within those seen."""

        def unbounded(array: np.ndarray) -> Space:
            dtype = np.promote_types(array.dtype, np.float32)
            return Space((-math.inf,) * array.shape[1], (math.inf,) * array.shape[1], str(dtype))

        discrete = self.actions.dtype.kind != "f" and self.actions.shape[1] == 1
        low, high = (tuple(extreme(self.actions, axis=0).tolist()) for extreme in (np.min, np.max))
        seen = Task(
            "",
            observation_space=unbounded(self.observations),
            action_space=Space(low, high, "int64" if discrete else "float32", discrete),
            goal_space=None if self.desired_goals is None else unbounded(self.desired_goals),
            time_limit=int(np.diff(self.episode_ends(), prepend=0).max()),
        )
        return self.task.with_spaces_of(seen) if self.task else seen

    def in_time(self) -> tuple[np.ndarray, np.ndarray]:
        """Row numbers [B] in order of time, and the lengths of their episodes. Overlapping ones are one."""
        lengths = np.diff(ends := self.episode_ends(), prepend=0)
        if self.moments is None:
            return np.arange(len(self)), lengths
        order = np.argsort(self.moments, kind="stable")
        lasting = np.repeat(np.maximum.reduceat(self.moments, ends - lengths), lengths)[order]
        closed = np.append(np.maximum.accumulate(lasting)[:-1] < self.moments[order][1:], True)
        return order, np.diff(np.flatnonzero(closed) + 1, prepend=0)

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
        return tuple(self.part(rows) for rows in self.split_rows(fractions, seed))

    def split_rows(self, fractions: Sequence[float], seed: int) -> list[np.ndarray]:
        """The row numbers of each part of `split`, in increasing order."""
        shares = np.asarray(fractions, dtype=float)
        if shares.ndim != 1 or len(shares) < 2 or not (np.isfinite(shares) & (shares > 0)).all():
            raise InputError(f"a split is two or more positive numbers, such as 70,15,15; got {fractions}.")
        shares = shares / shares.sum()
        cuts = np.cumsum(shares)[:-1] * len(self)

        timeline, lengths = self.in_time()
        order = np.random.default_rng(seed).permutation(len(lengths))
        middles = np.cumsum(lengths[order]) - lengths[order] / 2
        part_of_row = np.repeat(np.searchsorted(cuts, middles)[np.argsort(order)], lengths)
        parts = [np.sort(timeline[part_of_row == part]) for part in range(len(shares))]
        if all(len(rows) >= share * len(self) / 2 for rows, share in zip(parts, shares, strict=True)):
            return parts

        blocks = [np.sort(rows) for rows in np.split(timeline, np.round(cuts).astype(int))]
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
        """Read an npz file in dynuq's format. `dynuq.formats.read` also understands other people's keys."""
        path = Path(path)
        with open_npz(path) as archive:
            meta = json.loads(read_arrays(archive, ["meta"])["meta"].item()) if "meta" in archive else {}
            check_version(meta.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
            if missing := [name for name in REQUIRED if name not in archive]:
                raise InputError(
                    f"it lacks {', '.join(missing)}; its keys are: {', '.join(archive) or 'none'}.\n"
                    "Save it with those keys, or read it with dynuq.formats.read."
                )
            if has_foreign_marks(archive) and not {"terminals", "timeouts"} <= {*archive}:
                raise InputError(
                    "it marks its episodes under keys that Transitions.load does not read.\n"
                    "Read it with dynuq.formats.read."
                )
            task = meta.pop("task", None)
            names = [name for name in (*REQUIRED, *OPTIONAL) if name in archive]
            arrays: dict[str, Any] = read_arrays(archive, names)
            return cls(**arrays, task=Task.from_json(task) if task else None, meta=meta)


def has_foreign_marks(keys: Iterable[str]) -> bool:
    return any(key.casefold() in _FOREIGN_MARKS for key in keys)


def _have_same_columns(first: Transitions, second: Transitions) -> bool:
    ours, theirs = first.arrays(), second.arrays()
    if any(ours[name].shape[1:] != theirs[name].shape[1:] for name in ours.keys() & theirs.keys()):
        return False
    if not (first.task and second.task):
        return True
    labels = (
        (present_name(task.name), task.observation_names, task.action_names)
        for task in (first.task, second.task)
    )
    return all(
        not one or not other or str(one).casefold() == str(other).casefold()
        for one, other in zip(*labels, strict=True)
    )
