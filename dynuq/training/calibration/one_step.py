"""Fit a `Recalibration` to validation rows: first by their LL, and then by the intervals' coverage."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from dynuq._support.devices import for_training
from dynuq.distributions import Distribution, Prediction
from dynuq.errors import InputError
from dynuq.models.networks.recalibration import KNOTS, Recalibration
from dynuq.task import Task
from dynuq.training.data.examples import Examples
from dynuq.transitions import Transitions

_MOST_ROWS = 30_000  # more would not move 33 numbers
_CHUNK = 2048
_STEPS, _BATCH, _RATE = 100, 1024, 0.4
# A Gaussian prior on the values and on the steps between them, which holds knots that few rows reach. It
# expects tails of about five degrees of freedom, since a small validation part has not seen the worst.
_PRIOR_MEAN, _PRIOR_STD, _PRIOR_STEP_STD = (0.0, 0.0, -0.5), 1.5, 0.5
_WIDTH_PRIOR_ROWS = 10  # likewise for the widths, as so many rows at each knot that need no change
_WIDTHS_MAY_COST = 0.1  # nats for each target
# How far the mean level of the outcomes falls as the log of the width rises by 1. It is 0.3 for one
# Gaussian and steeper for a lumpy mixture, and a guess that is too low makes the steps oscillate.
_WIDTH_SLOPE = 0.5
_WIDTH_STEPS = 6
_RESTING_COUNTS, _CONTACT_COUNTS = 0.1, 3.0


@for_training()
def fit_recalibration(
    predict: Callable[[Tensor], Distribution],
    examples: Examples,
    floor: Tensor,
    focus: Tensor | None = None,
    effort: float = 1.0,
    growth: Callable[[Tensor], Tensor] | None = None,
) -> Recalibration:
    """`predict` gives the members' predictions for inputs on the device of `floor` [..., D].

    Args:
        focus: [B], how much each row counts toward the intervals' coverage. All count alike toward the LL.
        effort: As for `share_of_work`.
        growth: The first of `Recalibration.factors`, if that is known and not to be fitted.
    """
    chosen = slice(None, None, math.ceil(len(examples) / _MOST_ROWS))
    inputs, targets = (values[:].to(floor.device) for values in examples.take(chosen).columns)
    with torch.no_grad():
        chunks = [predict(part) for part in inputs.split(_CHUNK)]
    # As copies, since autograd refuses what was made in inference mode.
    members, targets = type(chunks[0]).join(chunks, dim=1), targets.clone()
    if not Prediction(members).variance.log().isfinite().all():
        raise InputError(
            "the model's predictions on the validation data are not finite.\nUse data like its training data."
        )
    weights = torch.ones_like(targets[:, 0]) if focus is None else focus[chosen].to(targets)
    work = share_of_work(effort)
    likeliest = _fit_likelihood(members, targets, floor, math.ceil(work * _STEPS), growth)
    steps = math.ceil(work * _WIDTH_STEPS)
    return _fit_widths(likeliest, members, targets, floor, weights, steps, with_spread=growth is None)


def focus_on_motion(task: Task, data: Transitions) -> Tensor:
    """[B]. Intervals matter where something happens. By number, resting rows would decide them."""
    if not task.object_position:
        return torch.ones(len(data))
    weights = np.where(task.moves(data.observations, data.next_observations), 1.0, _RESTING_COUNTS)
    return torch.from_numpy(
        weights if data.contacts is None else np.where(data.contacts, _CONTACT_COUNTS, weights)
    )


def share_of_work(effort: float) -> float:
    """An effort below ½ shortens recalibration. More work than the usual would not improve it."""
    return min(2 * effort, 1.0)


def _open_ended(values: Tensor) -> Tensor:
    """[3, knots - 1, D] -> [3, knots, D]. The last knot lies beyond the validation rows' variances.

    Nothing is narrowed there, so that members who disagree about an unfamiliar state are heard in full.
    """
    last = values[:, -1:]
    return torch.cat([values, torch.cat([last[:2].clamp(min=0), last[2:]])], dim=1)


@torch.enable_grad()
def _fit_likelihood(
    members: Distribution,
    targets: Tensor,
    floor: Tensor,
    steps: int,
    growth: Callable[[Tensor], Tensor] | None,
) -> Recalibration:
    first, last = Prediction(members).variance.log().quantile(targets.new_tensor([0.001, 0.999]), dim=0)
    span = torch.stack([first, first + (last - first).clamp(min=1) * (KNOTS - 1) / (KNOTS - 2)])
    usual = targets.new_tensor(_PRIOR_MEAN).view(3, 1, 1).repeat(1, KNOTS - 1, targets.shape[1])
    if growth:
        knots = span[0].lerp(span[1], torch.linspace(0, 1, KNOTS).to(span)[:-1, None])
        usual[0] = growth(knots.exp()).log1p()
    values = usual.clone().requires_grad_()
    generator, momentum, squares = torch.Generator().manual_seed(0), 0 * usual, 0 * usual
    for step in range(steps):
        rows = torch.randperm(len(targets), generator=generator)[:_BATCH].to(targets.device)
        batch = members.map(lambda x: x[:, rows])  # noqa: B023
        ll = _ll(Recalibration(span, _open_ended(values))(batch, floor), targets[rows]).sum()
        deviations = torch.cat([(values - usual) / _PRIOR_STD, values.diff(dim=1) / _PRIOR_STEP_STD], dim=1)
        (gradient,) = torch.autograd.grad(deviations.square().sum() / (2 * len(targets)) - ll, values)
        if growth:
            gradient[0] = 0.0
        # Adam, by hand because importing `torch.optim` would take longer than this whole fit.
        momentum, squares = momentum.lerp(gradient, 0.2), squares.lerp(gradient.square(), 0.05)
        values.detach().sub_(_RATE * (1 - step / steps) * momentum / (squares.sqrt() + 1e-8))
    return Recalibration(span, _open_ended(values.detach()))


def _ll(members: Distribution, targets: Tensor) -> Tensor:
    """[D]: each target's own, but for a constant."""
    return members.log_prob(targets).logsumexp(0).mean(0)


def _fit_widths(
    start: Recalibration,
    members: Distribution,
    targets: Tensor,
    floor: Tensor,
    weights: Tensor,
    steps: int,
    with_spread: bool,
) -> Recalibration:
    """Stretch the prediction about its mean at each knot, by Newton's method, until its intervals are honest.

    The LL widens the centre to pay for a few large errors. Here an outcome counts only by its level,
    that of the central interval that just holds it. Honest levels have a mean of ½.
    """
    position = start.position(Prediction(members).variance.log()).clamp(max=KNOTS - 2).T[..., None]
    nearness = (1 - (position - torch.arange(KNOTS - 1).to(position)).abs()).clamp(min=0)  # [D, B, knots]
    stretch = targets.new_tensor([float(with_spread), 2.0, 0.0]).view(3, 1, 1)
    prior = _WIDTH_PRIOR_ROWS * torch.eye(KNOTS - 1).to(targets)
    log_widths, stretched = targets.new_zeros(targets.shape[1], KNOTS - 1, 1), start
    for _ in range(steps):
        now = stretched(members, floor)
        excess = ((2 * Prediction(now).cdf(targets) - 1).abs() - 0.5).T[..., None] / _WIDTH_SLOPE
        # A row at the floor cannot narrow.
        counted = (nearness * ((now.squared_scale > floor).any(0).T * weights)[..., None]).mT
        log_widths += torch.linalg.solve(counted @ nearness + prior, counted @ excess - prior @ log_widths)
        stretched = start._replace(values=_open_ended(start.values[:, :-1] + stretch * log_widths[..., 0].T))
    before, after = (_ll(each(members, floor), targets) for each in (start, stretched))
    return start._replace(values=stretched.values.where(after > before - _WIDTHS_MAY_COST, start.values))
