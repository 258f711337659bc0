"""Least squares that is judged on rows which it has not seen."""

import math

import numpy as np
import torch
from torch import Tensor

from dynuq.transitions import Transitions

FOLDS = 5

_PENALTIES = (1e-8, 1e-4, 1e-2, 1.0, 100.0)  # on the weights of inputs with variance 1
_AS_GOOD = 1.02  # times the least squared error
_MOST_VALUES = 4_000_000  # of the inputs, at once
_LEAST_ROWS_AN_INPUT = 3


class CrossFit:
    """A ridge regression for each fold, fitted to the rows of the other folds.

    An input that barely varies in those rows gets a wild weight from plain least squares. So an input counts
    only to three times its range there, each target has the lightest penalty that predicts as well as any,
    and no prediction exceeds the target's largest size.
    """

    def __init__(self, inputs: Tensor, targets: Tensor, folds: np.ndarray) -> None:
        """[B, in] and [B, D] in float64, and each row's fold [B]."""
        self._centre = inputs[0] + (inputs - inputs[0]).mean(0)  # exact for a constant column
        spread = (inputs - self._centre).std(0)
        self._spread, self._largest = spread.where(spread > 0, math.inf), targets.abs().amax(0)
        terms, own = self._terms(inputs), [torch.from_numpy(folds == fold) for fold in range(FOLDS)]
        low, high = (
            torch.stack([end(terms[~rows], dim=0) for rows in own]) for end in (torch.amin, torch.amax)
        )
        self._bounds = (2 * low - high, 2 * high - low)
        penalised = terms.new_ones(terms.shape[1])
        penalised[0] = 0
        candidates = ridge_weights(terms, targets, own, [penalty * penalised for penalty in _PENALTIES])
        errors = torch.stack(
            [(self._by(each, terms, folds) - targets).square().mean(0) for each in candidates]
        )
        chosen = (errors <= _AS_GOOD * errors.amin(0)).int().argmax(0)
        self._weights = candidates.take_along_dim(chosen[None, None, None], dim=0)[0]

    def __call__(self, inputs: Tensor, folds: np.ndarray) -> Tensor:
        """[B, D], each row by the fit that did not see its fold."""
        return self._by(self._weights, self._terms(inputs), folds)

    def _terms(self, inputs: Tensor) -> Tensor:
        return torch.nn.functional.pad((inputs - self._centre) / self._spread, (1, 0), value=1.0)

    def _by(self, weights: Tensor, terms: Tensor, folds: np.ndarray) -> Tensor:
        bounded = terms.clamp(*(bound[folds] for bound in self._bounds))
        return (bounded @ weights)[folds, np.arange(len(terms))].clamp(-self._largest, self._largest)


def ridge_weights(terms: Tensor, targets: Tensor, folds: list[Tensor], penalties: list[Tensor]) -> Tensor:
    """[penalties, folds, terms, D]: for each fold's mask [B], the fit to the rows of the other folds."""
    grams = torch.stack([terms[rows].T @ terms[rows] for rows in folds]) / len(terms)
    moments = torch.stack([terms[rows].T @ targets[rows] for rows in folds]) / len(terms)
    grams, moments = grams.sum(0) - grams, moments.sum(0) - moments
    # One system at a time: on several threads, torch's batched solver fails on large ones with MKL.
    weights = [
        torch.linalg.solve(gram + penalty.diag(), moment)
        for penalty in penalties
        for gram, moment in zip(grams, moments, strict=True)
    ]
    return torch.stack(weights).unflatten(0, (len(penalties), len(folds)))


def as_doubles(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.float64))


def folds_of(data: Transitions) -> np.ndarray:
    """[B]. A fold is one stretch of time, since neighbouring rows give each other away."""
    return np.argsort(data.in_time()[0]) * FOLDS // len(data)


def rows_at_once(input_size: int) -> int:
    return max(_MOST_VALUES // max(input_size, 1), 1)


def rows_to_fit(rows: np.ndarray, folds: np.ndarray, input_size: int) -> np.ndarray | None:
    """As many of these rows as are cheap to hold, or None if they are too few for a fit."""
    rows = rows[:: max(math.ceil(len(rows) / rows_at_once(input_size)), 1)]
    return rows if len(rows) >= _LEAST_ROWS_AN_INPUT * (input_size + 1) and np.ptp(folds[rows]) else None
