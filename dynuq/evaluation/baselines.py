"""What simpler predictors achieve on the same rows. A model is only as good as its lead over them."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dynuq.evaluation.cross_fit import CrossFit, as_doubles, folds_of, rows_at_once, rows_to_fit
from dynuq.models.components.features import Features
from dynuq.models.simulation.steps import roll_out
from dynuq.stretches import steps_behind
from dynuq.transitions import Transitions

NAMES = {"no_change": "No change", "linear": "Linear", "linear_history": "Linear with history"}
NEGLIGIBLE = 0.1  # of a target's standard deviation in the training data

_USUAL_HISTORY = 4


class LinearBaseline:
    """Least squares without training data: each fifth of the rows is predicted by a fit to the others.

    It predicts NaN if the rows are too few. Where a row's past is unknown, `without` predicts it.
    """

    def __init__(
        self, features: Features, data: Transitions, history: int, without: Self | None = None
    ) -> None:
        self._features = replace(features.plain, history=history)
        self._data, self._has_past = data, steps_behind(data) >= history
        self._folds, self._without = folds_of(data), without
        self._fit: CrossFit | None = None
        rows = rows_to_fit(np.flatnonzero(self._has_past), self._folds, self._features.input_size)
        if rows is not None:
            inputs = self._features.inputs(*self._given(rows))
            self._fit = CrossFit(inputs, self._targets(rows), self._folds[rows])

    def errors(self, rows: np.ndarray) -> np.ndarray:
        """[H, B, D], of free runs along the consecutive rows [H, B]."""
        count = math.ceil(rows.shape[1] / rows_at_once(self._features.input_size))
        return np.concatenate(
            [self._run_errors(part) for part in np.array_split(rows, count, axis=1)], axis=1
        )

    def _run_errors(self, rows: np.ndarray) -> np.ndarray:
        def change_of(step: int, state: Tensor, action: Tensor) -> Tensor:
            return self.change(state, action, rows[step])

        start, actions = self._given(rows[0])[0], as_doubles(self._data.actions[rows])
        if len(rows) == 1:  # the targets need not be the whole state then
            changes = [change_of(0, start, actions[0])]
        else:
            changes = [change for change, _ in roll_out(self._features, change_of, start, actions)]
        return (torch.stack(changes) - self._targets(rows)).cumsum(0).numpy()

    def change(self, state: Tensor, action: Tensor, rows: np.ndarray) -> Tensor:
        """[B, D], by the fits that did not see these rows."""
        if not self._fit:
            return state.new_full((len(rows), len(self._features.columns)), math.nan)
        change = self._fit(self._features.inputs(state, action), self._folds[rows])
        if self._without and len(early := np.flatnonzero(~self._has_past[rows])):
            present = self._features.past.present(state[early])
            change[early] = self._without.change(present, action[early], rows[early])
        return change

    def _given(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        return as_doubles(self._features.past.states(self._data, rows)), as_doubles(self._data.actions[rows])

    def _targets(self, rows: np.ndarray) -> Tensor:
        return self._features.targets(
            as_doubles(self._data.observations[rows]), as_doubles(self._data.next_observations[rows])
        )


def linear_errors(features: Features, data: Transitions, rows: np.ndarray) -> dict[str, np.ndarray]:
    """`LinearBaseline.errors` of both baselines. `rows` [H, B] count those that the model scores."""
    data = features.rotations.unflipped(data.with_known_next())
    rows = features.past.usable(data)[rows]
    plain = LinearBaseline(features, data, 0)
    with_history = LinearBaseline(features, data, features.history or _USUAL_HISTORY, without=plain)
    return {"linear": plain.errors(rows), "linear_history": with_history.errors(rows)}


def baseline_rmse(errors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each baseline's RMSE [..., D], given that of its own predictions.

    A fit can be unstable in a free run, and would then flatter any model. So wherever a baseline does worse
    than a simpler one, it predicts as that one does.
    """
    return dict(zip(NAMES, np.minimum.accumulate([errors[name] for name in NAMES]), strict=True))


def share_of(
    errors: np.ndarray, baseline: np.ndarray, unchanged: np.ndarray, usual: np.ndarray
) -> np.ndarray:
    """A model's error as a share of a baseline's, with the columns weighed alike. RMSEs [..., D] -> [...].

    A column's unit is the error of assuming no change, or the model's if that is larger. So each column adds
    at most 1 to a sum, whatever it is measured in, and however wrong the model is about it. A column that
    stands still in these rows is measured by its `usual` change [D] in the training data.
    """
    errors = np.nan_to_num(errors, nan=np.finfo(float).max)
    unit = np.maximum(np.maximum(errors, unchanged), NEGLIGIBLE * usual)
    with np.errstate(all="ignore"):
        return (errors / unit).sum(-1) / (baseline / unit).sum(-1)


def linear_bias(features: Features, data: Transitions, residuals: np.ndarray) -> np.ndarray:
    """[D]: the share of the squared residuals that a linear function of the observation and action explains.

    `data` is what the model scored, with its past. The result is NaN if the rows are too few.
    """
    features, folds = features.plain, folds_of(data)
    if (rows := rows_to_fit(np.arange(len(data)), folds, features.without_past.input_size)) is None:
        return np.full(residuals.shape[1], math.nan)
    present, errors = features.past.present(data.observations[rows]), as_doubles(residuals[rows])
    inputs = features.without_past.inputs(as_doubles(present), as_doubles(data.actions[rows]))
    left = errors - CrossFit(inputs, errors, folds[rows])(inputs, folds[rows])
    return (1 - left.square().sum(0) / errors.square().sum(0)).numpy()
