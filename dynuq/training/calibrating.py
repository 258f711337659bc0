"""Fit a `Recalibration` by the validation LL of each target."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from dynuq.distributions import Distribution, Prediction
from dynuq.ensemble import Ensemble
from dynuq.errors import InputError
from dynuq.model import DynamicsModel
from dynuq.recalibration import KNOTS, Recalibration
from dynuq.training.data import Table, as_table
from dynuq.transitions import Transitions

_MOST_ROWS = 60_000  # more would not move 36 numbers
_CHUNK = 2048
_NEUTRAL = (0.0, 0.0, -2.0)  # no rescaling, and tails that are nearly Gaussian but free to move
# A Gaussian prior on the values and on the steps between them, which holds knots that few rows reach.
_PRIOR_STD, _PRIOR_STEP_STD = 3.0, 1.0


def calibrate(model: DynamicsModel, data: Transitions) -> DynamicsModel:
    """A copy of the model whose uncertainty is repaired on validation data. Its mean stays the same.

    An earlier recalibration is replaced. The data must be neither the training nor the test data.
    """
    if not model._ensemble.has_variance:
        raise InputError("a model trained with MSE has no variance to recalibrate.\nTrain with beta-nll.")
    model._features.check(data)
    raw = replace(model._ensemble, recalibration=None)
    fitted = _fit(raw, as_table(model._features, data[:: math.ceil(len(data) / _MOST_ROWS)]))
    ensemble, config = replace(raw, recalibration=fitted), model.config | {"calibrate": True}
    calibrated = DynamicsModel(model._features, ensemble, config, model.data_fingerprint, model._outcomes)
    calibrated.history, calibrated.calibration_fingerprint = model.history, data.fingerprint()
    return calibrated


def _fit(ensemble: Ensemble, table: Table) -> Recalibration:
    inputs, targets = (values.to(ensemble.parameters.device) for values in table)
    with torch.no_grad():
        chunks = [ensemble(part) for part in inputs.split(_CHUNK)]
    members = type(chunks[0]).join(chunks, dim=1)
    each = [
        _fit_target(Prediction(members).marginal([d]).members, targets[:, [d]], ensemble.floor[..., [d]])
        for d in range(targets.shape[1])
    ]
    return Recalibration(*(torch.cat(parts, dim=-1) for parts in zip(*each, strict=True)))


@torch.enable_grad()
def _fit_target(members: Distribution, target: Tensor, floor: Tensor) -> Recalibration:
    first, last = Prediction(members).variance.log().quantile(target.new_tensor([0.001, 0.999]), dim=0)
    span = torch.stack([first, last.clamp(min=first + 1)])
    neutral = target.new_tensor(_NEUTRAL).view(3, 1, 1).repeat(1, KNOTS, 1)
    values = neutral.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([values], max_iter=60, tolerance_change=1e-6, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        ll = Prediction(Recalibration(span, values)(members, floor)).log_prob(target).sum()
        prior = ((values - neutral) / _PRIOR_STD).square().sum() + (
            values.diff(dim=1) / _PRIOR_STEP_STD
        ).square().sum()
        value = (prior / 2 - ll) / len(target)
        value.backward()
        return value

    optimizer.step(loss)
    if not values.isfinite().all():
        raise InputError(
            "the model's predictions on this data are not finite.\nUse data like its training data."
        )
    return Recalibration(span, values.detach())
