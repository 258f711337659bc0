"""Fit a `Persistence` to validation episodes, so that bands hold their share many steps ahead too."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from dynuq._support.devices import cpu_by_default
from dynuq.evaluation.multistep.replay import HORIZON, Windows, replay
from dynuq.evaluation.one_step.evaluate import predictions, scored_dimensions
from dynuq.models.base import Model
from dynuq.models.simulation.noise import Persistence, Persistences
from dynuq.models.simulation.stepper import Stepper
from dynuq.transitions import Transitions

_MOST_ROWS = 10_000
_PRIOR_PAIRS = 50  # of steps whose noise is independent
_MOST_CORRELATION = 0.99
_STARTS, _ROWS_A_START = 500, 10
_LEAST_ROWS = 1000  # with fewer, chance would decide the widths; a model of `unroll=` needs them even so
_UNROLLS, _MOST_HORIZON = 8, 512  # a model that has learned free runs is used for long ones
_PARTICLES = 19  # with fewer, the 90% band would lie beyond the outermost one
_FIRST_JUDGED = 5  # before this step, what is fitted here hardly shows
_JUDGED_LEVELS = {0.5: 0.25, 0.9: 0.75}  # their weights: chance moves the wide band's coverage less
_FAR_HORIZON, _FAR_STARTS = 4096, 8
_WIDENINGS, _MOST_SHIFT = (0.5, 1.2, 2.4), 0.8


@torch.no_grad()
@cpu_by_default()
def fit_persistence(model: Model, data: Transitions, work: float = 1.0) -> Persistences | None:
    """For transitions with their past. None if the model cannot simulate, or they are not consecutive.

    Each target starts from the correlation of its consecutive errors. That alone misses how the members'
    errors and the dynamics add up, so all are then widened or narrowed together until rollouts are honest.
    Where far longer ones still need wider bands, a drift gives them.
    `work` is the share of the usual rollouts, and of their length, that is tried.
    """
    if not (model.features.covers_state and data[:_MOST_ROWS].continues().any()):
        return None
    measured, unroll = _autocorrelation(model, data[:_MOST_ROWS]), model.config.get("unroll") or 0
    horizon = min(max(HORIZON, _UNROLLS * unroll), _MOST_HORIZON)
    starts = math.ceil(work * min(max(len(data) // _ROWS_A_START, 32), _STARTS * HORIZON // horizon))
    horizon = max(math.ceil(work * horizon), _FIRST_JUDGED)
    windows = Windows.draw(data, horizon, starts, np.random.default_rng(0), moving=model.features.task)
    if (len(data) < _LEAST_ROWS and not unroll) or windows.lengths.max() < _FIRST_JUDGED:
        return Persistences(Persistence(measured), Persistence(measured))
    far_horizon = math.ceil(work * _FAR_HORIZON)
    far = Windows.draw(data, far_horizon, _FAR_STARTS, np.random.default_rng(0)) if unroll else None

    def fitted(stepper: Stepper) -> Persistence:
        honest = partial(_honest, stepper, data, scored_dimensions(model, None))
        near = honest(windows, partial(_widened, measured))
        if far and far.lengths.max() > 2 * horizon:
            return honest(far, partial(_drifting, near), may_narrow=False)
        return near

    exact = fitted(model.stepper())
    return Persistences(exact, fitted(model.stepper(quick=True)) if model.forward_pass() else exact)


def _honest(
    stepper: Stepper,
    data: Transitions,
    dimensions: list[int],
    windows: Windows,
    changed: Callable[[float], Persistence],
    may_narrow: bool = True,
) -> Persistence:
    """`changed` by the widening with which the bands hold their share in these windows."""

    def excess(widening: float) -> float:
        return _excess_coverage(replace(stepper, persistence=changed(widening)), data, windows, dimensions)

    independent = min(len(windows.first), len(data) / windows.lengths.mean())
    return changed(_root(excess, 0.1 / math.sqrt(independent), may_narrow))


def _autocorrelation(model: Model, data: Transitions) -> Tensor:
    """[D], of the normal numbers that would have drawn the real outcomes."""
    pit = torch.cat([prediction.cdf(actual) for prediction, actual in predictions(model, data)])
    normals = torch.special.ndtri(pit.clamp(1e-4, 1 - 1e-4))
    rows = torch.from_numpy(np.flatnonzero(data.continues())).to(pit.device)
    earlier, later = normals[rows], normals[rows + 1]
    squares = (earlier.square() + later.square()).sum(0) / 2
    correlation = (earlier * later).sum(0) / (squares + _PRIOR_PAIRS)
    return correlation.clamp(-_MOST_CORRELATION, _MOST_CORRELATION).float()


def _widened(measured: Tensor, widening: float) -> Persistence:
    """Of the ways to the same width, a lower gain and a higher correlation give the better CRPS."""
    shift = min(max(widening, 0.0), _MOST_SHIFT)
    return Persistence((measured.atanh() + shift).tanh(), math.exp(widening - shift))


def _drifting(persistence: Persistence, widening: float) -> Persistence:
    """The widenings that are tried give drifts of about 0.01, 0.05 and 0.5."""
    return persistence._replace(drift=0.005 * math.expm1(2 * widening))


def _root(excess: Callable[[float], float], tolerance: float, may_narrow: bool) -> float:
    """Steps away from 0 until the sign changes, and interpolates. It stops where a step no longer helps."""
    last, miss = 0.0, excess(0.0)
    for size in _WIDENINGS:
        if abs(miss) <= tolerance or (miss > 0 and not may_narrow):
            break
        now = math.copysign(size, -miss)
        if (new_miss := excess(now)) * miss <= 0:
            return last + (now - last) * miss / (miss - new_miss)
        if abs(new_miss) > abs(miss) - tolerance and size > _MOST_SHIFT:
            break
        last, miss = now, new_miss
    return last


def _excess_coverage(stepper: Stepper, data: Transitions, windows: Windows, dimensions: list[int]) -> float:
    """How much more the bands hold than they should, as a mean over the steps and the levels."""
    generator, excesses = torch.Generator(stepper.device).manual_seed(0), []
    for part in replay(stepper, data, windows, _PARTICLES, dimensions, generator):
        judged = (part.moved if stepper.features.task.object_position else part.reached)[_FIRST_JUDGED - 1 :]
        excess = sum(weight * (part.inside(level) - level) for level, weight in _JUDGED_LEVELS.items())
        excesses.append(np.asarray(excess)[_FIRST_JUDGED - 1 :][judged])
    pooled = np.concatenate(excesses)
    return float(pooled.mean()) if pooled.size else 0.0
