"""What simpler predictors achieve on the same rows. A model is only as good as its lead over them."""

import math
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dynuq.models.features import Features
from dynuq.models.trend import LinearPath
from dynuq.physics import Physics
from dynuq.stretches import steps_behind
from dynuq.transitions import Transitions

NAMES = {"no_change": "No change", "linear": "Linear", "linear_history": "Linear with history"}

_FOLDS = 5
_USUAL_HISTORY = 4
_MOST_VALUES = 4_000_000  # of the inputs, at once
_LEAST_ROWS_AN_INPUT = 3


class LinearBaseline:
    """Least squares without training data: each fifth of the rows is predicted by a fit to the others.

    It predicts NaN if the rows are too few. Where a row's past is unknown, `without` predicts it.
    """

    def __init__(
        self, features: Features, data: Transitions, history: int, without: Self | None = None
    ) -> None:
        self._features = replace(features, physics=Physics(), history=history)
        self._data, self._has_past = data, steps_behind(data) >= history
        self._folds = np.argsort(data.in_time()[0]) * _FOLDS // len(data)
        self._without = without
        self._at_once, rows = (
            max(_MOST_VALUES // self._features.input_size, 1),
            np.flatnonzero(self._has_past),
        )
        rows = rows[:: max(math.ceil(len(rows) / self._at_once), 1)]
        self._paths: list[LinearPath] = []
        if len(rows) >= _LEAST_ROWS_AN_INPUT * (self._features.input_size + 1) and np.ptp(self._folds[rows]):
            inputs, targets = self._features.inputs(*self._given(rows)), self._targets(rows)
            others = (torch.from_numpy(self._folds[rows] != fold) for fold in range(_FOLDS))
            self._paths = [LinearPath.fit(inputs[own], targets[own]) for own in others]

    def errors(self, rows: np.ndarray) -> np.ndarray:
        """[H, B, D], of free runs along the consecutive rows [H, B]."""
        errors = []
        for part in np.array_split(rows, math.ceil(rows.shape[1] / self._at_once), axis=1):
            state, steps = self._given(part[0])[0], []
            for row in part:
                action = _tensor(self._data.actions[row])
                steps.append((change := self.change(state, action, row)) - self._targets(row))
                state = self._features.advanced(state, action, change) if len(rows) > 1 else state
            errors.append(torch.stack(steps).cumsum(0).numpy())
        return np.concatenate(errors, axis=1)

    def change(self, state: Tensor, action: Tensor, rows: np.ndarray) -> Tensor:
        """[B, D], by the fits that did not see these rows."""
        if not self._paths:
            return state.new_full((len(rows), len(self._features.columns)), math.nan)
        inputs = self._features.inputs(state, action)
        change = torch.stack([path(inputs) for path in self._paths])[self._folds[rows], np.arange(len(rows))]
        if self._without and len(early := np.flatnonzero(~self._has_past[rows])):
            present = self._features.past.present(state[early])
            change[early] = self._without.change(present, action[early], rows[early])
        return change

    def _given(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        return _tensor(self._features.past.states(self._data, rows)), _tensor(self._data.actions[rows])

    def _targets(self, rows: np.ndarray) -> Tensor:
        return self._features.targets(
            _tensor(self._data.observations[rows]), _tensor(self._data.next_observations[rows])
        )


def linear_errors(features: Features, data: Transitions, rows: np.ndarray) -> dict[str, np.ndarray]:
    """`LinearBaseline.errors` of both baselines. `rows` [H, B] count those that the model scores."""
    data = data.with_known_next()
    rows = features.past.usable(data)[rows]
    plain = LinearBaseline(features, data, 0)
    with_history = LinearBaseline(features, data, features.history or _USUAL_HISTORY, without=plain)
    return {"linear": plain.errors(rows), "linear_history": with_history.errors(rows)}


def _tensor(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.float64))
