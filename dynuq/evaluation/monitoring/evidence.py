"""How much each step speaks for a change, and how much it takes to raise an alarm.

The evidence is a cumulative sum that never falls below zero (Page, 1954), with one for each target.
"""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from dynuq.models.base import Model
from dynuq.stretches import steps_behind
from dynuq.transitions import Transitions

_CHUNK = 2048
_USUAL = 0.98  # errors up to this quantile count for nothing, so a state that lasts cannot pile them up
_LEAST_USUAL = 0.1  # for a target that is predicted exactly
_NEGLIGIBLE = 0.02  # of a target's RMSE
_LEAK, _MOST = 0.05, 3.0  # what each step takes away, and the most that it adds
_LEAST_STEPS = 4.5  # so five; a bad reading spoils two, and one more for each step of a history
_GROSS, _GROSS_OVER_WORST = 10.0, 3.0  # times the usual error, and times the worst that is held out
_FURTHEST = 2.0  # in half widths of the held-out range; up to there, the allowed error grows as the square
_BLOCKS, _SAFETY = 10, 2.0
_PER_LASTING_STEP = 0.1


class Errors(NamedTuple):
    """A model's errors and its variances [B, D], and its inputs [B, in]."""

    errors: np.ndarray
    variances: np.ndarray
    inputs: np.ndarray

    @classmethod
    @torch.inference_mode()
    def of(cls, model: Model, state: Tensor, action: Tensor, next_obs: Tensor) -> Self:
        prediction, features = model.predict(state, action), model.features
        errors = features.targets(features.past.present(state), next_obs) - prediction.mean
        each = (errors, prediction.variance, features.inputs(state, action))
        return cls(*(values.cpu().numpy() for values in each))

    @classmethod
    def along(cls, model: Model, data: Transitions, rows: np.ndarray) -> Self:
        parts = []
        for own in np.array_split(rows, len(rows) // _CHUNK + 1):
            arrays = (model.features.past.states(data, own), data.actions[own], data.next_observations[own])
            parts.append(
                cls.of(model, *(torch.tensor(x, dtype=torch.float64, device=model.device) for x in arrays))
            )
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def judged_rows(model: Model, data: Transitions) -> np.ndarray:
    """The numbers of those whose past and whose outcome were recorded."""
    known = True if data.next_unknown is None else ~data.next_unknown
    return np.flatnonzero((steps_behind(data) >= model.features.history) & known)


class Yardstick(NamedTuple):
    """What held-out rows show of a model's errors while nothing changes.

    Attributes:
        least: [D], which is added to each variance.
        usual: [D], the standardised error beyond which a step is evidence.
        gross: [D], the multiple of that beyond which a step adds the most, however high the threshold is.
        centre, reach: [in], the middle of the inputs' range, and half its width.
        threshold: [D], of the evidence.
        most: The share of the threshold that one step can add.
    """

    least: np.ndarray
    usual: np.ndarray
    gross: np.ndarray
    centre: np.ndarray
    reach: np.ndarray
    threshold: np.ndarray
    most: float

    @classmethod
    def fit(cls, sound: Errors, every: Errors, floor: np.ndarray, history: int, rate: float) -> Self:
        """`every` also has the rows with bad readings, since more of those will come."""
        least = floor + _NEGLIGIBLE**2 * np.mean(sound.errors**2, axis=0)
        standardised = sound.errors / np.sqrt(sound.variances + least)
        usual = np.quantile(np.abs(standardised), _USUAL, axis=0).clip(min=_LEAST_USUAL)
        gross = (_GROSS_OVER_WORST * np.abs(standardised).max(0) / usual).clip(min=_GROSS)
        low, high = sound.inputs.min(0), sound.inputs.max(0)
        reach = np.where(high > low, (high - low) / 2, np.inf)
        unscaled = cls(least, usual, gross, (low + high) / 2, reach, np.ones_like(usual), _MOST)

        # The highest evidence of a block follows a Gumbel law, whose tail reaches beyond the rows. Errors
        # that last make high peaks that few rows seldom show, so the threshold also grows with their length.
        sums = unscaled.increments(every).cumsum(0)
        evidence = (sums - np.minimum.accumulate(sums).clip(max=0)).max(1)
        peaks = np.array([block.max() for block in np.array_split(evidence, _BLOCKS)])
        tail = _SAFETY * peaks.std(ddof=1) * 6**0.5 / math.pi * max(math.log(_BLOCKS / len(sums) / rate), 0)
        lasting = _correlation_time((standardised / usual).clip(-1, 1))
        return unscaled._replace(
            usual=usual * np.exp(2 * np.sqrt(lasting / len(standardised))),  # two standard errors higher
            threshold=peaks.mean() + tail - _PER_LASTING_STEP * lasting * math.log(rate),
            most=1 / (_LEAST_STEPS + history),
        )

    def increments(self, found: Errors) -> np.ndarray:
        """[B, D], as shares of the threshold. Beyond the held-out inputs, larger errors are allowed."""
        with np.errstate(all="ignore"):
            beyond = (np.abs(found.inputs - self.centre) / self.reach).max(1, keepdims=True, initial=1.0)
            allowed = self.usual * np.sqrt(found.variances + self.least) * np.minimum(beyond, _FURTHEST) ** 2
            ratios = np.abs(found.errors) / allowed
            graded = np.minimum(np.log(np.maximum(ratios, 1)) - _LEAK, _MOST) / self.threshold
            return np.where(ratios < self.gross, np.minimum(graded, self.most), self.most)


def _correlation_time(values: np.ndarray) -> np.ndarray:
    """[B, D] -> [D]: how many steps tell as much as one independent step would."""
    spectrum = np.abs(np.fft.rfft(values, 2 * len(values), axis=0)) ** 2
    products = np.fft.irfft(spectrum, axis=0)[: len(values)]
    correlations = products[1:] / products[0].clip(min=1e-12)
    return 1 + 2 * (correlations * (correlations > 0.1).cumprod(0)).sum(0)
