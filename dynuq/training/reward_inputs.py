"""The few inputs that decide a reward which is paid in a region.

Such a reward is met in few episodes. A network that sees every input then also learns where those episodes
happened to be, and expects no reward anywhere else.
"""

import math

import numpy as np
import torch
from torch import Tensor

from dynuq.training.data.examples import Examples

_MOST_VALUES = 10  # of a reward that is paid in a region, if an action is repeated
_MOST_CHOSEN, _MOST_INPUTS = 8, 100
_ROWS = 400  # with the commonest reward, and as many with others
_FOLDS, _NEIGHBOURS = 8, 5
_LEAST_GAIN = 0.05  # of the squared error, for one more input
_MOST_ERROR = 0.4  # as a share of the rewards' variance


def is_regional(rewards: np.ndarray) -> bool:
    """Whether they take only a few values, as when a target is either touched or not."""
    return 1 < len(np.unique(rewards)) <= _MOST_VALUES


def deciding_inputs(examples: Examples, rewards: np.ndarray) -> Tensor:
    """A mask [in]. It has all inputs unless a few tell a row's reward from rows of other times.

    Inputs are added one by one, for as long as that improves a nearest-neighbour regression.
    """
    everything = torch.ones(examples.inputs.shape[1], dtype=torch.bool)
    if not is_regional(rewards) or len(everything) > _MOST_INPUTS:
        return everything
    rows = _balanced_rows(rewards)
    folds, (inputs, targets) = rows * _FOLDS // len(rewards), examples.take(rows).columns
    inputs, targets = inputs[:], targets[:][:, 0].float()
    columns = ((inputs - inputs.mean(0)) / inputs.std(0)).nan_to_num(0.0, 0.0, 0.0).float().T
    distances = torch.where(folds[:, None] == folds, math.inf, 0.0)

    def with_column(column: int) -> Tensor:
        return (columns[column, :, None] - columns[column]).square_().add_(distances)

    def error_with(column: int) -> float:
        nearest = with_column(column).topk(min(_NEIGHBOURS, len(rows)), largest=False, sorted=False).indices
        return float((targets[nearest].mean(1) - targets).square().mean() / targets.var())

    chosen, error = ~everything, math.inf
    for _ in range(min(_MOST_CHOSEN, len(chosen))):
        least, best = min((error_with(column), column) for column in range(len(chosen)) if not chosen[column])
        if least >= (1 - _LEAST_GAIN) * error:
            break
        chosen[best], error, distances = True, least, with_column(best)
    return chosen if error < _MOST_ERROR else everything


def _balanced_rows(rewards: np.ndarray) -> Tensor:
    values, counts = np.unique(rewards, return_counts=True)
    usual = rewards == values[counts.argmax()]
    kinds = (np.flatnonzero(usual), np.flatnonzero(~usual))
    return torch.from_numpy(np.concatenate([rows[:: math.ceil(len(rows) / _ROWS)] for rows in kinds]))
