"""`adapt`: try a few corrections on recent rows, and keep the simplest that explains them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from dynuq._support.devices import for_training, threads
from dynuq.distributions import Prediction
from dynuq.errors import InputError
from dynuq.evaluation.cross_fit import as_doubles
from dynuq.models.base import Model
from dynuq.models.components.correction import Correction, Offset, Terms, variance_parts
from dynuq.models.components.seen_rows import RowSample
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.forward import ForwardPass
from dynuq.training.adaptation.gains import fit_gains
from dynuq.training.adaptation.regression import regress
from dynuq.training.adaptation.robust import cost, squared_scale
from dynuq.training.adaptation.widening import correlation, fit_widening, half_widths, surplus
from dynuq.transitions import Transitions

LEAST_ROWS, MOST_ROWS = 10, 5000
_FAR, _FAR_SHARE = 4.0, 0.01  # in half widths of the 90% interval, and how often the heaviest tails get there
_SURE = 5.0  # standard errors: there are many targets, and neighbouring rows miss together


class _Rows(NamedTuple):
    state: Tensor
    action: Tensor
    targets: Tensor


class _Trial(NamedTuple):
    """A correction that is not yet widened, and how it does on rows that its offset was not fitted to.

    Attributes:
        cost: Of its errors and of its changes, in nats.
        refitted: [D], the targets whose offset is new.
        prediction: With the gains, and without the offset.
        errors, shift, doubt: [B, D].
    """

    cost: float
    gains: Tensor
    offset: Offset
    refitted: Tensor
    prediction: Prediction
    errors: Tensor
    shift: Tensor
    doubt: Tensor


@for_training()
@torch.no_grad()
@threads(1)  # its many small products would only wait for each other, and on a busy machine for long
def adapt(model: Model, recent: Transitions) -> DynamicsModel:
    """A copy of the model that is corrected for a system that has changed. No network is trained.

    It finds a gain for each action and a smooth offset for each target, and widens the intervals by the
    errors that remain. What the rows do not show to have changed stays as it is. The model may have been
    adapted before.

    Args:
        recent: At least 10 transitions from after the change, in their order. The last 5,000 are used.
    """
    model, forward = check_adaptable(model)
    used, rows = _checked(model, recent)
    sample = RowSample.of(used)
    seen = model.seen | {"adaptation": RowSample.union([sample, model.seen.get("adaptation", sample)])}
    if not _has_changed(replace(forward, correction=model.correction and model.correction.unwidened()), rows):
        return replace(model, seen=seen)
    price = 5 + 1.5 * math.sqrt(len(rows.state))  # what a new offset must gain, in nats
    trials = (_tried(model, forward, rows, *option, price) for option in _options(forward, rows))
    return replace(model, correction=_widened(min(trials, key=lambda trial: trial.cost)), seen=seen)


def check_adaptable(model: Model) -> tuple[DynamicsModel, ForwardPass]:
    if not isinstance(model, DynamicsModel) or not (forward := model.forward_pass()):
        raise InputError(
            "adapt takes a model that dynuq trained, and not one from from_function or with a predict of "
            "yours.\nTrain one around your function, with dynuq.fit(data, prior=function)."
        )
    if not model.ensemble.has_variance:
        raise InputError(
            "a model trained with MSE cannot tell a change from its errors.\nTrain with beta-nll."
        )
    return model, forward


def _checked(model: DynamicsModel, recent: Transitions) -> tuple[Transitions, _Rows]:
    if not isinstance(recent, Transitions):
        raise InputError("adapt takes dynuq.Transitions. For a file, use dynuq.Transitions.load(path).")
    least = LEAST_ROWS + model.features.history
    data = used = model.sound_rows(recent[-MOST_ROWS:], "the recent data").with_known_next()
    if len(used) >= least:
        data = model.features.past.attached(used)
    if len(used) < least or len(data) < LEAST_ROWS:
        raise InputError(f"adapt needs {least} sound transitions in a row; got {len(data)}.\nRecord more.")
    state, action, after = (
        as_doubles(each).to(model.device)
        for each in (data.observations, data.actions, data.next_observations)
    )
    if not model.predict(state, action).variance.isfinite().all():
        raise InputError(
            "the model's predictions on the recent data are not finite.\nCheck the data's units."
        )
    return used, _Rows(state, action, model.features.targets(state, after))


def _has_changed(forward: ForwardPass, rows: _Rows) -> bool:
    """Whether some target's intervals surely miss too often, or miss by far too often."""
    prediction = Prediction(forward(rows.state, rows.action))
    errors = (rows.targets - prediction.mean).abs() / (half_widths(prediction) * prediction.variance.sqrt())
    return bool(surplus(errors > 1).maximum(surplus(errors > _FAR, _FAR_SHARE)).max() > _SURE)


def _options(forward: ForwardPass, rows: _Rows) -> Iterator[tuple[Correction, int]]:
    """Corrections to start from, and how many changes each is. A system may also have changed back."""
    features = forward.features
    as_trained = Correction(rows.action.new_ones(features.action_size).float())
    for changes, start in enumerate(filter(None, [forward.correction, as_trained])):
        yield start, changes
        if features.action_size and not features.discrete_actions:
            gains = fit_gains(replace(forward, correction=start.unwidened()), *rows)
            if count := int((gains != start.gains).sum()):
                yield start._replace(gains=gains), changes + count


def _tried(
    model: DynamicsModel, forward: ForwardPass, rows: _Rows, start: Correction, changes: int, price: float
) -> _Trial:
    """With a new offset for each target where that is worth its price. `start`'s offset is its prior."""
    acting = start.acting(model.features.past, rows.state, rows.action)
    prediction, offset = Prediction(replace(forward, correction=None)(*acting)), start.offset or _idle(model)
    terms = offset.terms(model.features.inputs(*acting), prediction.mean).double()
    weights, root, noise = offset.weights.double(), offset.root.double(), squared_scale(prediction)
    shift, doubt = (terms @ weights)[..., 0].T, (terms @ root).square().sum(-1).T
    errors = rows.targets - prediction.mean - shift
    costs = cost(errors.square() / noise)

    refitted = torch.zeros_like(costs, dtype=torch.bool)
    for d in (costs - cost(0 * errors) > price).nonzero():  # no other target has that much to gain
        found = regress(terms[d], offset.terms.group_sizes, errors[:, d], noise[:, d], root[d] @ root[d].mT)
        new_cost = cost((errors[:, d] - found.shift).square() / noise[:, d]) + price
        if new_cost < costs[d]:
            values, vectors = torch.linalg.eigh(found.covariance)
            weights[d], root[d] = weights[d] + found.weights, vectors * values.clamp(min=0).sqrt()[:, None]
            errors[:, d], shift[:, d] = errors[:, d] - found.shift, shift[:, d] + found.shift
            doubt[:, d], costs[d], refitted[d] = found.doubt, new_cost, True
    offset = offset._replace(weights=weights.float(), root=root.float())
    total = float(costs.sum()) + changes * price / 2  # a gain is one number, and an offset many
    return _Trial(total, start.gains, offset, refitted, prediction, errors, shift, doubt)


def _idle(model: DynamicsModel) -> Offset:
    """An offset that changes nothing."""
    centre, scale = model.ensemble.inputs
    terms = Terms.draw(centre[0, 0], scale[0, 0], model.target_std)
    targets, size, zeros = len(model.target_std), sum(terms.group_sizes), terms.waves.new_zeros
    shapes = [(targets, size, 1), (targets, size, size), (3, targets), (targets,)]
    return Offset(terms, *map(zeros, shapes)).unwidened()


def _widened(trial: _Trial) -> Correction | None:
    """Without the parts that do nothing."""
    widening, correlations = trial.offset.widening.double(), trial.offset.correlation.clone()
    parts = torch.stack(variance_parts(trial.prediction.variance, trial.doubt, trial.shift))
    needed = (trial.errors / half_widths(trial.prediction)).square()
    for d in (trial.refitted | (surplus(needed > (widening[:, None] * parts).sum(0)) > 1)).nonzero()[:, 0]:
        widening[:, d] = fit_widening(needed[:, d], parts[..., d])
        std = (widening[:, d] @ parts[..., d]).sqrt()
        correlations[d] = correlation(trial.errors[:, d] / std, trial.shift[:, d])
    offset = trial.offset._replace(widening=widening.float(), correlation=correlations)
    if offset.touched.any():
        return Correction(trial.gains, offset)
    return Correction(trial.gains) if (trial.gains != 1).any() else None
