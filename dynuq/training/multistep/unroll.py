"""Train a model further on its own predictions. Each member keeps the weights whose free runs are best."""

import math
from copy import copy
from dataclasses import replace

import torch
from torch import Tensor

from dynuq._support.memory import check_fits
from dynuq._support.progress import progress_bar
from dynuq.errors import InputError
from dynuq.models.components.past import is_in_order
from dynuq.models.dynamics import DynamicsModel
from dynuq.training.config.schedule import rate_factors, steps_an_epoch
from dynuq.training.config.settings import Config
from dynuq.training.engine.members.member import member_seed
from dynuq.training.engine.members.state import Moments
from dynuq.training.engine.members.step import adamw, clipped
from dynuq.training.multistep.free_runs import FreeRuns, dynamics_of
from dynuq.transitions import Transitions

_BATCH, _MOST_UPDATES = 32, 1000
_RATE_SHARE = 0.3  # of the learning rate
_VALIDATIONS, _VALIDATION_RUNS, _VALIDATION_REACH = 10, 128, 3  # the last in unrolls
_VARIANCE_WEIGHT = 0.02


def check_unrolls(train: Transitions, val: Transitions, config: Config) -> None:
    assert config.unroll
    for name, rows in (("training", train), ("validation", val)):
        if config.unroll > 1 and not is_in_order(rows):
            raise InputError(
                f"unroll needs transitions in a row, and few {name} rows start exactly where the last one "
                "ended.\nKeep the rows in their order, or leave unroll out."
            )
    values = (
        config.unroll * config.members * _BATCH * (config.layers * config.width + train.observations.shape[1])
    )
    check_fits(32 * values, f"training on {config.unroll:,} steps at once", "Lower --unroll.")


def unrolled(
    model: DynamicsModel, train: Transitions, val: Transitions | None, config: Config, progress: bool = False
) -> DynamicsModel:
    """The rows have their past. Without `val`, the last weights are kept."""
    assert config.unroll and config.epochs
    updates = config.epochs * steps_an_epoch(config, len(train)) // 2
    updates = max(min(updates, math.ceil(config.effort * _MOST_UPDATES)), _VALIDATIONS)
    rates = _RATE_SHARE * config.learning_rate * rate_factors(replace(config, epochs=1), 1, updates)
    runs, parameters = FreeRuns(model.features, train, model.device), model.ensemble.parameters.clone()
    moments = Moments(torch.zeros_like(parameters), torch.zeros_like(parameters))
    generators = [torch.Generator().manual_seed(member_seed(config.seed, k)) for k in range(model.members)]
    best = val and _BestWeights(model, val, _VALIDATION_REACH * config.unroll)
    with progress_bar("free runs, update", updates, progress) as report:
        for number, rate in enumerate(rates.tolist(), 1):
            # Short runs come first, since a long one of a model that blows up has no useful gradient.
            horizon = math.ceil(config.unroll * min(0.1 + 3 * number / updates, 1))
            starts = torch.stack([torch.randint(len(runs), (_BATCH,), generator=own) for own in generators])
            gradient = _gradient(model, parameters, runs, starts.to(model.device), horizon)
            adamw(parameters, moments, clipped(gradient, 1.0), rate, config.weight_decay, number)
            if best and (updates - number) % (updates // _VALIDATIONS) == 0:
                best.consider(parameters)
            report(number, "")
    result = copy(model)
    result.ensemble = replace(model.ensemble, parameters=best.parameters if best else parameters)
    result.ensemble = result.ensemble.with_constant_targets(model.ensemble.held_still)
    return result


@torch.enable_grad()
def _gradient(
    model: DynamicsModel, parameters: Tensor, runs: FreeRuns, starts: Tensor, horizon: int
) -> Tensor:
    parameters = parameters.detach().requires_grad_()
    loss = runs.score(runs(dynamics_of(model, parameters), starts, horizon))
    if model.ensemble.has_variance:  # which would otherwise drift, as the hidden layers change
        loss = loss + _VARIANCE_WEIGHT * _variance_loss(model, parameters, runs, starts)
    (gradient,) = torch.autograd.grad(loss.sum(), parameters)
    return gradient.where(gradient.norm(dim=1, keepdim=True).isfinite(), 0.0)


def _variance_loss(model: DynamicsModel, parameters: Tensor, runs: FreeRuns, starts: Tensor) -> Tensor:
    """[E]: the NLL of the runs' first steps, with no gradient through the mean."""
    state, action, targets = runs.states[starts], runs.actions[starts], runs.targets[starts]
    inputs = model.features.inputs(state, action)
    members = replace(model.ensemble, parameters=parameters, recalibration=None)(inputs)
    left = targets - model.trend(model.features, state, action, inputs) if model.trend else targets
    nll = -members.log_prob(left + members.mean - members.mean.detach())
    return nll.where(~model.ensemble.held_still.to(nll.device), 0.0).mean((1, 2))


class _BestWeights:
    def __init__(self, model: DynamicsModel, val: Transitions, horizon: int) -> None:
        self._model, self._runs, self._horizon = model, FreeRuns(model.features, val, model.device), horizon
        starts = torch.arange(0, len(val), math.ceil(len(val) / _VALIDATION_RUNS), device=model.device)
        self._starts, self.parameters = starts.expand(model.members, -1), model.ensemble.parameters
        self._scores = self._score(self.parameters)

    def consider(self, parameters: Tensor) -> None:
        scores = self._score(parameters)
        self.parameters = parameters.where((scores < self._scores)[:, None], self.parameters)
        self._scores = torch.minimum(scores, self._scores)

    @torch.no_grad()
    def _score(self, parameters: Tensor) -> Tensor:
        return self._runs.score(self._runs(dynamics_of(self._model, parameters), self._starts, self._horizon))
