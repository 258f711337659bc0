"""Fit a `Recalibration` to validation data, one target at a time: first by LL, then by coverage."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from dynuq._support.torch_defaults import for_training
from dynuq.distributions import Distribution, Prediction
from dynuq.distributions.base import NEUTRAL_TAILS
from dynuq.errors import InputError, warn_of_data
from dynuq.glitches import describe_glitches, find_glitches, without_glitches
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.interface import Model
from dynuq.models.recalibration import KNOTS, Recalibration
from dynuq.models.row_sample import RowSample
from dynuq.models.wrappers import RecalibratedModel
from dynuq.training.data import Computed, Examples, as_examples
from dynuq.transitions import Transitions

AnyModel = TypeVar("AnyModel", bound=Model)

_MOST_ROWS = 60_000  # more would not move 36 numbers
_CHUNK = 2048
_NEUTRAL = (0.0, 0.0, NEUTRAL_TAILS)
# A Gaussian prior on the values and on the steps between them, which holds knots that few rows reach.
_PRIOR_STD, _PRIOR_STEP_STD = 3.0, 1.0
_WIDTH_PRIOR_ROWS = 4  # likewise for the widths, as so many rows at each knot that need no change
_WIDTHS_MAY_COST = 0.1  # nats
# How far the mean level of the outcomes falls as the log of the width rises by 1. It is 0.3 for one
# Gaussian and steeper for a lumpy mixture, and a guess that is too low makes the steps oscillate.
_WIDTH_SLOPE = 0.7


def calibrate(model: AnyModel, data: Transitions) -> AnyModel:
    """A copy of the model whose uncertainty is repaired on validation data. Its mean stays the same.

    An earlier recalibration is replaced. The data must be neither the training nor the test data. The copy
    can be saved unless the model is from `from_function`, or overrides `predict`.
    """
    model.features.check(data)
    if not model.predict(data.observations[:1], data.actions[:1]).members.has_density:
        raise InputError("a model trained with MSE has no variance to recalibrate.\nTrain with beta-nll.")
    if glitches := find_glitches(data.replace(task=model.task)):
        found = describe_glitches(glitches, "the recalibration data", model.task)
        warn_of_data(f"{found}\nThey are left out.")
    if share := model.overlap(data).get("training"):
        warn_of_data(
            f"the model trained on {share:.0%} of the recalibration rows, so its intervals may come out too "
            "narrow.\nUse validation data."
        )
    return recalibrated(model, without_glitches(data, glitches).with_known_next())


def recalibrated(model: Model, data: Transitions) -> Any:
    """`calibrate`, on rows that have been checked."""
    model, examples = (
        model.original if isinstance(model, RecalibratedModel) else model,
        as_examples(model.features, data),
    )
    result: Model
    if isinstance(model, DynamicsModel) and model.predicts_by_ensemble:
        raw, result = replace(model.ensemble, recalibration=None), copy(model)
        result.ensemble = replace(raw, recalibration=fit_recalibration(raw, examples, raw.floor))
    else:
        size = model.features.observation_size
        rows = Computed(lambda *both: torch.cat(both, dim=1), data.observations, data.actions)
        fitted = fit_recalibration(
            lambda x: model.predict(x[:, :size], x[:, size:]).members,
            replace(examples, inputs=rows),
            model.variance_floor,
        )
        result = RecalibratedModel(model, fitted)
    result.config, result.history = model.config | {"calibrate": True}, model.history
    result.seen = model.seen | {"recalibration": RowSample.of(data)}
    result.calibration_fingerprint = data.fingerprint()
    return result


@for_training()
def fit_recalibration(
    predict: Callable[[Tensor], Distribution], examples: Examples, floor: Tensor
) -> Recalibration:
    """`predict` gives the members' predictions for inputs on the device of `floor` [..., D]."""
    chosen = examples.take(slice(None, None, math.ceil(len(examples) / _MOST_ROWS)))
    inputs, targets = (values[:].to(floor.device) for values in chosen.columns)
    with torch.no_grad():
        chunks = [predict(part) for part in inputs.split(_CHUNK)]
    # As copies, since autograd refuses what was made in inference mode.
    members, targets = type(chunks[0]).join(chunks, dim=1), targets.clone()
    each = [
        _fit_target(Prediction(members).marginal([d]).members, targets[:, [d]], floor[..., [d]])
        for d in range(targets.shape[1])
    ]
    return Recalibration(*(torch.cat(parts, dim=-1) for parts in zip(*each, strict=True)))


def _fit_target(members: Distribution, target: Tensor, floor: Tensor) -> Recalibration:
    return _fit_widths(_fit_likelihood(members, target, floor), members, target, floor)


@torch.enable_grad()
def _fit_likelihood(members: Distribution, target: Tensor, floor: Tensor) -> Recalibration:
    first, last = Prediction(members).variance.log().quantile(target.new_tensor([0.001, 0.999]), dim=0)
    span = torch.stack([first, last.clamp(min=first + 1)])
    neutral = target.new_tensor(_NEUTRAL).view(3, 1, 1).repeat(1, KNOTS, 1)
    values = neutral.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([values], max_iter=60, tolerance_change=1e-6, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        ll = Prediction(Recalibration(span, values)(members, floor)).log_prob(target).sum()
        deviations = torch.cat([(values - neutral) / _PRIOR_STD, values.diff(dim=1) / _PRIOR_STEP_STD], dim=1)
        value = (deviations.square().sum() / 2 - ll) / len(target)
        value.backward()
        return value

    optimizer.step(loss)
    if not values.isfinite().all():
        raise InputError(
            "the model's predictions on this data are not finite.\nUse data like its training data."
        )
    return Recalibration(span, values.detach())


def _fit_widths(start: Recalibration, members: Distribution, target: Tensor, floor: Tensor) -> Recalibration:
    """Stretch the prediction about its mean at each knot, by Newton's method, until its intervals are honest.

    The LL widens the centre to pay for a few large errors. Here an outcome counts only by its level,
    that of the central interval that just holds it. Honest levels have a mean of ½.
    """
    position = start.position(Prediction(members).variance.log())
    nearness = (1 - (position - torch.arange(KNOTS).to(position)).abs()).clamp(min=0)  # [B, knots]
    stretch, prior = (
        target.new_tensor([1.0, 2.0, 0.0]).view(3, 1, 1),
        _WIDTH_PRIOR_ROWS * torch.eye(KNOTS).to(target),
    )
    log_widths = target.new_zeros(KNOTS, 1)
    for _ in range(8):
        now = Recalibration(start.span, start.values + stretch * log_widths)(members, floor)
        excess = ((2 * Prediction(now).cdf(target) - 1).abs() - 0.5) / _WIDTH_SLOPE
        free = nearness * (now.squared_scale > floor).any(0)  # a row at the floor cannot narrow
        log_widths += torch.linalg.solve(free.T @ free + prior, free.T @ excess - prior @ log_widths)
    stretched = Recalibration(start.span, start.values + stretch * log_widths)
    before, after = (Prediction(each(members, floor)).log_prob(target).mean() for each in (start, stretched))
    return stretched if after > before - _WIDTHS_MAY_COST else start
