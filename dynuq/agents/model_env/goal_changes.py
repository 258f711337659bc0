"""Goals that change within an episode, as some recorded episodes show it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dynuq.stretches import steps_ahead
from dynuq.transitions import Transitions

_BY_LUCK = 1e-3  # the chance that changes which have nothing to do with the agent all came near the goal


@dataclass(frozen=True, eq=False)
class GoalChanges:
    """A goal is either replaced once it has been reached, or it moves as it did in the recording.

    Attributes:
        goals: [B, G], each row's.
        following: [B], the row whose goal comes next in the recording.
        radius, chance: Within this distance a goal is replaced, with this chance. None if goals move anyway.
        late: Whether that is the distance before the step, and not after it.
        new_rows: Those in which a new goal stands for the first time.
    """

    goals: np.ndarray
    following: np.ndarray
    new_rows: np.ndarray
    achieved: Sequence[int]
    radius: float | None = None
    chance: float = 1.0
    late: bool = False

    @classmethod
    def of(cls, data: Transitions, achieved: Sequence[int]) -> Self | None:
        """None if no goal changes. `achieved` are the observation's columns that a goal is compared with."""
        if (goals := data.desired_goals) is None:
            return None
        following = np.arange(len(data)) + (goes_on := steps_ahead(data) > 1)
        if not (changed := (goals[following] != goals).any(1)).any():
            return None
        best, recorded = None, (goals, following, following[changed], list(achieved))
        for late, states in enumerate((data.next_observations, data.observations)):
            distances = np.linalg.norm(states[:, list(achieved)] - goals, axis=1)
            near = goes_on & (distances <= (radius := float(distances[changed].max())))
            chance = float(changed.sum() / near.sum())
            if near[goes_on].mean() ** changed.sum() < _BY_LUCK and (best is None or chance > best.chance):
                best = cls(*recorded, radius, chance, bool(late))
        return best or cls(*recorded)

    def after_step(
        self,
        rows: np.ndarray,
        goals: np.ndarray,
        obs: np.ndarray,
        after: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """For a batch of simulated steps: the recorded rows that their goals now follow, and those goals."""
        if self.radius is None:
            return self.following[rows], goals + (self.goals[self.following[rows]] - self.goals[rows])
        distances = np.linalg.norm((obs if self.late else after)[:, self.achieved] - goals, axis=1)
        replaced = (distances <= self.radius) & (rng.random(len(rows)) < self.chance)
        return rows, np.where(replaced[:, None], self.goals[rng.choice(self.new_rows, len(rows))], goals)
