"""Stretches of recorded episodes, and what a model expects along their actions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch

from dynuq.evaluation.cross_fit import as_doubles
from dynuq.models.simulation.stepper import Stepper
from dynuq.stretches import steps_ahead, steps_behind
from dynuq.task import Task
from dynuq.transitions import Transitions

HORIZON = 30

_TRAJECTORIES_AT_ONCE, _VALUES_AT_ONCE = 512, 20_000_000


class Windows(NamedTuple):
    """Stretches in which each row goes on from the one before, by their first rows and lengths [B]."""

    first: np.ndarray
    lengths: np.ndarray

    @classmethod
    def draw(
        cls, data: Transitions, horizon: int, most: int, rng: np.random.Generator, moving: Task | None = None
    ) -> Self:
        """Half begin where the whole horizon lies ahead, or else the whole episode, and the rest anywhere.

        Args:
            moving: If this Task has an object, only stretches in which it moves are drawn, if there are any.
        """
        rows, ahead = np.arange(len(data)), steps_ahead(data)
        lengths, longest = np.minimum(ahead, horizon), np.minimum(steps_behind(data) + ahead, horizon)
        order = rng.permutation(rows)
        if moving and moving.object_position:
            moves = np.append(0, moving.moves(data.observations, data.next_observations).cumsum())
            order = order[(moves[rows + lengths] > moves[rows])[order]] if moves[-1] else order
        whole = order[(lengths == longest)[order]][: math.ceil(most / 2)]
        first = np.sort(np.append(whole, order[~np.isin(order, whole)][: most - len(whole)]))
        return cls(first, lengths[first])

    @property
    def rows(self) -> np.ndarray:
        """[H, B]. A window that has ended repeats its last row."""
        return self.first + np.minimum(np.arange(self.lengths.max())[:, None], self.lengths - 1)


@dataclass(frozen=True, eq=False)
class Replay:
    """The change since the start, after each of H steps of B windows.

    Attributes:
        particles: [S, H, B, D], simulated.
        actual: [H, B, D], recorded.
        reached: [H, B], whether the window is that long.
        moved: [H, B], whether it is, and the Task's object has moved by then.
    """

    particles: np.ndarray
    actual: np.ndarray
    reached: np.ndarray
    moved: np.ndarray

    def split(self, count: int) -> tuple[Self, Self]:
        """That of the first `count` targets, and that of the others."""
        first, rest = (
            replace(self, particles=self.particles[..., own], actual=self.actual[..., own])
            for own in (slice(count), slice(count, None))
        )
        return first, rest

    @cached_property
    def _cell(self) -> tuple[np.ndarray, np.ndarray]:
        """S particles divide [-1, 1] into S + 1 equal cells. These are the edges of the outcome's."""
        width = 2 / (len(self.particles) + 1)
        below, not_above = (self.particles < self.actual).sum(0), (self.particles <= self.actual).sum(0)
        return width * below - 1, width * (not_above + 1) - 1

    def inside(self, level: float) -> np.ndarray:
        """[H, B, D]: whether the central band of this level holds the outcome, as the share of its cell.

        Unlike the particles' quantiles, this has no bias even if they are few.
        """
        low, high = self._cell
        return (np.minimum(high, level) - np.maximum(low, -level)).clip(min=0) / (high - low)


def replay(
    stepper: Stepper,
    data: Transitions,
    windows: Windows,
    particles: int,
    dimensions: Sequence[int],
    generator: torch.Generator,
) -> Iterator[Replay]:
    """A few windows at a time, with at least so many particles each.

    `data` has its past, and `dimensions` are among the targets.
    """
    features, copies = stepper.features, math.ceil(particles / stepper.members)
    steps, every_row = np.arange(windows.lengths.max())[:, None], windows.rows
    trajectories = min(_TRAJECTORIES_AT_ONCE, _VALUES_AT_ONCE // (len(steps) * features.past.width))
    at_once = max(trajectories // particles, 1)
    for start in range(0, len(windows.first), at_once):
        lengths, rows = windows.lengths[start : start + at_once], every_row[:, start : start + at_once]
        obs, actions, after = (
            as_doubles(array[rows]).to(stepper.device)
            for array in (data.observations, data.actions, data.next_observations)
        )
        states = stepper.rollout(obs[0].repeat(copies, 1), actions.repeat(1, copies, 1), generator)
        # Summed step by step, so that an angle may pass half a turn.
        simulated, actual = (
            features.targets(*pair)[..., list(dimensions)].cumsum(0).nan_to_num().cpu().numpy()
            for pair in ((states[:-1], states[1:]), (obs, after))
        )
        simulated = simulated.reshape(len(steps), -1, *actual.shape[1:]).swapaxes(0, 1)
        moved = features.task.moves(obs, after).cumsum(0).cpu().numpy() > 0
        yield Replay(simulated, actual, steps < lengths, moved & (steps < lengths))
