"""How strongly each action acts now, as a multiple of what the network has learned."""

from dataclasses import replace

import torch
from torch import Tensor

from dynuq.distributions import Prediction
from dynuq.models.forward import ForwardPass
from dynuq.training.adaptation.robust import misfit, row_weights, squared_scale

_MOST_ROWS = 1000
_STEPS, _STEPS_WITH_ALL = 7, 4
_PROBE = 0.05  # a difference this wide steps over the kinks of a ReLU
_SURE, _LEAST_CHANGE = 5.0, 0.02  # in standard errors, and in gain
_MOST_GAIN = 4.0
_FIXED = 1e30  # as a prior precision


def fit_gains(forward: ForwardPass, state: Tensor, action: Tensor, targets: Tensor) -> Tensor:
    """[A], by Gauss-Newton from those of its correction. A gain that has not surely changed stays."""
    correction = forward.correction
    assert correction
    start = correction.gains.double()
    state, action, targets = (each[-_MOST_ROWS:] for each in (state, action, targets))

    def at(gains: Tensor) -> ForwardPass:
        return replace(forward, correction=correction._replace(gains=gains))

    change, prior = torch.zeros_like(start), torch.ones_like(start)
    for step in range(1, _STEPS + 1):
        prediction = Prediction(at(start + change)(state, action))
        scale = squared_scale(prediction).sqrt()
        errors = (targets - prediction.mean) / scale
        probes = start + change + _PROBE * torch.ones_like(start).diag()
        slopes = torch.stack([at(each).means(state, action).mean(0) for each in probes]) - prediction.mean
        slopes = (slopes / (_PROBE * scale)).flatten(1)
        counted = slopes * row_weights(errors.square(), misfit(errors.square())).flatten()
        covariance = (counted @ slopes.T + prior.diag()).inverse()
        change = change + covariance @ (counted @ errors.flatten() - prior * change)
        change = (start + change).clamp(-_MOST_GAIN, _MOST_GAIN) - start
        if step >= _STEPS_WITH_ALL:
            sure = change.abs() > (_SURE * covariance.diag().sqrt()).clamp(min=_LEAST_CHANGE)
            change, prior = change * sure, prior.where(sure, _FIXED)
            if not sure.any():
                break
    return (start + change).float()
