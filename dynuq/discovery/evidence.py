"""The rows on which claims are judged."""

import itertools
from functools import cached_property

import numpy as np
from torch import Tensor

from dynuq.evaluation.cross_fit import as_doubles
from dynuq.evaluation.data_checks.symmetries import AT_REST, ROUNDING, SELDOM, Trial, trials_of
from dynuq.models.components.features import Features
from dynuq.transitions import Transitions

_TURNS = (2.5, 60.0)  # the range of a column that may be an angle in radians
_MOST_SUMMED = 3
_SLOW = 0.3  # its mean step, as a share of its standard deviation


class Evidence:
    """Sound rows, and the trials that are drawn from them: all rows first, then those of seldom changes."""

    def __init__(self, features: Features, data: Transitions) -> None:
        self.features, self.data = features, data
        used = features.task.physics.within_workspace(data.next_observations)
        going = np.roll(data.continues(), 1)
        self.has_past = bool(going.mean() > 0.75)
        # An episode's first row has no past, and in it a simulator may still settle.
        self.rows = np.flatnonzero(used & going if self.has_past else used)

    @cached_property
    def trials(self) -> list[Trial]:
        return [trial for trial in trials_of(self.features, self.data, self.rows) if trial.starts is None]

    @cached_property
    def changes(self) -> np.ndarray:
        """[B, O]."""
        states = (self.data.next_observations, self.data.observations)
        return self.features.difference(*map(as_doubles, states)).numpy()

    def columns(self, trial: Trial) -> tuple[np.ndarray, np.ndarray]:
        """The observations and actions side by side [B, O + A], and their changes. An action has none."""
        actions = self.data.actions[trial.rows]
        values = np.hstack([self.data.observations[trial.rows], actions], dtype=np.float64)
        return values, np.pad(self.changes[trial.rows], ((0, 0), (0, actions.shape[1])))

    @cached_property
    def varies(self) -> np.ndarray:
        """[O + A]."""
        spread = self.columns(self.trials[0])[0].std(0)
        return spread > ROUNDING * spread.max()

    @cached_property
    def seldom(self) -> list[int]:
        """The columns that rest in most rows, and not in all."""
        sizes = np.abs(self.columns(self.trials[0])[1])
        share = (sizes > AT_REST * np.sqrt(np.mean(sizes**2, axis=0))).mean(0)
        return np.flatnonzero(self.varies & (share > 0) & (share < SELDOM)).tolist()

    @cached_property
    def turning(self) -> list[int]:
        """The columns that may be angles, though they do not wrap around."""
        values, changes = (own[:, : self.features.observation_size] for own in self.columns(self.trials[0]))
        spans = np.ptp(values, axis=0)
        may = (spans > _TURNS[0]) & (spans < _TURNS[1]) & (np.abs(changes).mean(0) < _SLOW * values.std(0))
        return [k for k in np.flatnonzero(may).tolist() if k not in self.features.task.circles]

    def inputs(self, features: Features, obs: Tensor, actions: Tensor) -> np.ndarray:
        """[B, in]: a network's, and the sines and cosines of those columns.

        Those of a few angles' sums are there too, since they place the links of an arm.
        """
        may_turn = (*self.turning, *features.task.angles)
        own = [obs[:, k].numpy() for k in may_turn if k not in features.physics.ignored]
        sums = list(map(sum, itertools.combinations(own, 2))) if len(own) <= _MOST_SUMMED else []
        angles = np.reshape([*own, *sums], (-1, len(obs))).T
        return np.hstack([features.inputs(obs, actions).numpy(), np.sin(angles), np.cos(angles)])
