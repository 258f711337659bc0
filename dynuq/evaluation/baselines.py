"""What simpler predictors achieve on the same rows. A model is only as good as its lead over them."""

import math

import numpy as np
import torch

from dynuq.models.features import Features
from dynuq.physics import Physics
from dynuq.transitions import Transitions

_FOLDS = 5
_MOST_ROWS = 200_000
_LEAST_ROWS_AN_INPUT = 3
_RIDGE = 1e-9


def linear_rmse(features: Features, data: Transitions, targets: np.ndarray) -> float:
    """Of least squares from observation and action to `targets` [B, D]. NaN if the rows are too few.

    Each fifth of the rows is predicted by a fit to the other four, so it needs no training data.
    """
    chosen = slice(None, None, math.ceil(len(data) / _MOST_ROWS))
    plain = Features(features.task, features.observation_size, features.action_size, (), physics=Physics())
    given = (torch.from_numpy(each[chosen].astype(np.float64)) for each in (data.observations, data.actions))
    x, y = plain.inputs(*given).numpy(), targets[chosen]
    if len(x) < _LEAST_ROWS_AN_INPUT * (x.shape[1] + 1):
        return math.nan
    x = x - x[0]  # so that a constant column is exactly zero
    x = np.column_stack([(x - x.mean(0)) / np.where(x.any(0), x.std(0), 1), np.ones(len(x))])
    gram, moments, squares = x.T @ x + _RIDGE * len(x) * np.eye(x.shape[1]), x.T @ y, 0.0
    for own_x, own_y in zip(np.array_split(x, _FOLDS), np.array_split(y, _FOLDS), strict=True):
        weights = np.linalg.solve(gram - own_x.T @ own_x, moments - own_x.T @ own_y)
        squares += np.square(own_y - own_x @ weights).sum()
    return math.sqrt(squares / y.size)
