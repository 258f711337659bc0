"""A dataset's arrays, checked, and the episodes in them. `Transitions` adds what is worked out from these."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dynuq._support.arrays import as_array, as_flags, as_matrix, as_vector, as_weights
from dynuq.errors import InputError
from dynuq.task import Task
from dynuq.time_step import TimeStep

REQUIRED = ("observations", "actions", "next_observations")
OPTIONAL = (
    "rewards",
    "terminals",
    "timeouts",
    "desired_goals",
    "contacts",
    "next_unknown",
    "sample_weights",
    "moments",
)


class Steps:
    """`Transitions` describes the arrays."""

    def __init__(
        self,
        observations: ArrayLike,
        actions: ArrayLike | None,
        next_observations: ArrayLike,
        *,
        rewards: ArrayLike | None = None,
        terminals: ArrayLike | None = None,
        timeouts: ArrayLike | None = None,
        desired_goals: ArrayLike | None = None,
        contacts: ArrayLike | None = None,
        next_unknown: ArrayLike | None = None,
        sample_weights: ArrayLike | None = None,
        moments: ArrayLike | None = None,
        task: Task | None = None,
        meta: Mapping[str, Any] | None = None,
        step_seconds: float | None = None,
    ) -> None:
        self.observations = as_matrix("observations", observations)
        actions = np.zeros((len(self.observations), 0)) if actions is None else actions
        self.actions = as_matrix("actions", actions, least_columns=0)
        self.next_observations = as_matrix("next_observations", next_observations)
        never = np.zeros(len(self.observations), dtype=bool)
        self.rewards = None if rewards is None else as_vector("rewards", rewards)
        self.terminals = never if terminals is None else as_flags("terminals", terminals)
        self.timeouts = never.copy() if timeouts is None else as_flags("timeouts", timeouts)
        self.desired_goals = None if desired_goals is None else as_matrix("desired_goals", desired_goals)
        self.contacts = None if contacts is None else as_flags("contacts", contacts)
        self.next_unknown = None if next_unknown is None else as_flags("next_unknown", next_unknown)
        self.sample_weights = None if sample_weights is None else as_weights(sample_weights)
        self.moments = None if moments is None else as_vector("moments", moments)
        self.task = task
        self.meta = dict(meta or {})
        if step_seconds is not None:
            self.meta |= TimeStep.in_seconds(step_seconds).to_json()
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

    @property
    def time_step(self) -> TimeStep | None:
        return TimeStep.from_json(self.meta)

    @property
    def step_seconds(self) -> float | None:
        """How long a transition takes, or None if neither a clock, an environment nor you have said."""
        return self.time_step.seconds if self.time_step else None

    def __len__(self) -> int:
        return len(self.observations)

    def __repr__(self) -> str:
        name = f"{self.task.name}, " if self.task else ""
        return f"Transitions({name}{len(self)} rows, {len(self.episode_ends())} episodes)"

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        """The chosen rows: a slice, row numbers or a mask.

        An episode that loses its last row ends, as a timeout, with the last one that it keeps.
        """
        rows = rows if isinstance(rows, slice) else as_array(rows)
        chosen: dict[str, Any] = {name: array[rows] for name, array in self.arrays().items()}
        part = type(self)(**chosen, task=self.task, meta=self.meta)
        ends = self.terminals | self.timeouts
        episodes = (ends.cumsum() - ends)[rows]
        if (np.diff(np.arange(len(self))[rows]) > 0).all():  # shuffled rows have no episodes to keep apart
            part.timeouts = part.timeouts | (np.append(np.diff(episodes) > 0, False) & ~part.terminals)
        return part

    def replace(self, **changes: Any) -> Self:
        """A copy with other arrays, another `task` or other `meta`. It shares the arrays that stay."""
        step = self.time_step.to_json() if self.time_step else {}
        meta = step | dict(changes.pop("meta", self.meta) or {})
        return type(self)(**{**self.arrays(), "task": self.task, "meta": meta, **changes})

    def with_known_next(self) -> Self:
        """The rows whose next observation was recorded: those that dynamics are trained and scored on."""
        if self.next_unknown is None:
            return self
        if self.next_unknown.all():
            raise InputError("no row has a next observation, so the data shows no dynamics. Use other rows.")
        return self[~self.next_unknown].replace(next_unknown=None)

    def arrays(self) -> dict[str, np.ndarray]:
        """The arrays that are present, under the dataset format's keys."""
        return {name: array for name in (*REQUIRED, *OPTIONAL) if (array := getattr(self, name)) is not None}

    def episode_ends(self) -> np.ndarray:
        """One past the last row of each episode. The data's last row ends one too."""
        return np.append(np.flatnonzero((self.terminals | self.timeouts)[:-1]) + 1, len(self))

    def continues(self) -> np.ndarray:
        """[B]: whether the following row starts exactly where this one ended, whatever the flags say."""
        return np.append((self.next_observations[:-1] == self.observations[1:]).all(1), False)

    def stretch_ends(self) -> np.ndarray:
        """As `episode_ends`, and also wherever the following row does not go on from this one."""
        return np.union1d(self.episode_ends(), np.flatnonzero(~self.continues()) + 1)
