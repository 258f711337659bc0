"""Fit a `Persistence` to validation episodes, so that bands hold their share many steps ahead too."""

from copy import copy

import numpy as np
import torch
from torch import Tensor

from dynuq._support.torch_defaults import cpu_by_default
from dynuq.evaluation.evaluating import predictions, scored_columns
from dynuq.evaluation.replay import HORIZON, Windows, replay
from dynuq.models.interface import Model
from dynuq.models.noise import Persistence
from dynuq.models.simulator import Simulator
from dynuq.transitions import Transitions

_MOST_ROWS = 10_000
_PRIOR_PAIRS = 50  # of steps whose noise is independent
_MOST_CORRELATION = 0.99
_STARTS, _LEAST_STARTS, _ROWS_A_START = 400, 64, 15
_PARTICLES = 8
_FIRST_JUDGED = 5  # before this step the correlation hardly shows
_TRIED_SHIFTS = (-0.9, -0.2, 0.5)
_SHIFT_COSTS = 0.01  # a shift of 1 must mend the mean level by this much


@torch.no_grad()
@cpu_by_default()
def fit_persistence(model: Model, data: Transitions) -> Persistence | None:
    """None if the model cannot simulate, or the data has no consecutive steps.

    Each target starts from the correlation of its consecutive errors. That alone misses how the members'
    errors and the dynamics add up, so all their inverse tanh are then shifted until rollouts are honest.
    """
    if not (model.features.covers_state and data[:_MOST_ROWS].continues().any()):
        return None
    measured, starts = _autocorrelation(model, data[:_MOST_ROWS]), min(len(data) // _ROWS_A_START, _STARTS)
    if starts < _LEAST_STARTS:
        return Persistence(measured, measured)
    windows = Windows.draw(data, HORIZON, starts, np.random.default_rng(0), moving=model.features.task)
    if windows.lengths.max() < _FIRST_JUDGED:
        return Persistence(measured, measured)
    exact = _shifted(model, data, windows, measured, quick=False)
    has_quick_way = model.member_predictor().quick is not None
    return Persistence(
        exact, _shifted(model, data, windows, measured, quick=True) if has_quick_way else exact
    )


def _autocorrelation(model: Model, data: Transitions) -> Tensor:
    """[D], of the normal numbers that would have drawn the real outcomes."""
    pit = torch.cat([prediction.cdf(actual) for prediction, actual in predictions(model, data)])
    normals = torch.special.ndtri(pit.clamp(1e-4, 1 - 1e-4))
    rows = torch.from_numpy(np.flatnonzero(data.continues())).to(pit.device)
    earlier, later = normals[rows], normals[rows + 1]
    squares = (earlier.square() + later.square()).sum(0) / 2
    return (
        ((earlier * later).sum(0) / (squares + _PRIOR_PAIRS))
        .clamp(-_MOST_CORRELATION, _MOST_CORRELATION)
        .float()
    )


def _shifted(model: Model, data: Transitions, windows: Windows, measured: Tensor, quick: bool) -> Tensor:
    def by(shift: float) -> Tensor:
        return (measured.atanh() + shift).tanh()

    levels = [_mean_level(model, by(shift), data, windows, quick) for shift in _TRIED_SHIFTS]
    shifts = np.linspace(_TRIED_SHIFTS[0], _TRIED_SHIFTS[-1], 29)
    misses = np.abs(np.interp(shifts, _TRIED_SHIFTS, levels) - 0.5) + _SHIFT_COSTS * np.abs(shifts)
    return by(float(shifts[misses.argmin()]))


def _mean_level(model: Model, correlation: Tensor, data: Transitions, windows: Windows, quick: bool) -> float:
    """Of the central band that just holds what happened. It is ½ for honest bands, and less for wide ones."""
    trial = copy(model)
    trial.persistence = Persistence(correlation, correlation)
    dimensions = [*map(model.features.columns.index, scored_columns(model, None)[1])]
    simulator, generator = Simulator(trial, model.features.task, quick), torch.Generator(model.device)
    levels = []
    for part in replay(simulator, data, windows, _PARTICLES, dimensions, generator.manual_seed(0)):
        judged = (part.moved if model.features.task.object_position else part.reached)[_FIRST_JUDGED - 1 :]
        levels.append(part.levels[_FIRST_JUDGED - 1 :][judged])
    pooled = np.concatenate(levels)
    return float(pooled.mean()) if pooled.size else 0.5
