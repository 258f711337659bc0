"""Train a model further on its own predictions. Each member keeps the weights whose free runs are best."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from dynuq._support.memory import check_fits
from dynuq._support.progress import progress_bar
from dynuq.distributions import HEADS
from dynuq.errors import InputError
from dynuq.models.components.past import is_in_order
from dynuq.models.dynamics import DynamicsModel
from dynuq.training.config.resolve import objective_of
from dynuq.training.config.schedule import rate_factors, steps_an_epoch
from dynuq.training.config.settings import Config
from dynuq.training.data.examples import as_examples
from dynuq.training.engine.best_weights import BestWeights
from dynuq.training.engine.members.adamw import Moments, clipped
from dynuq.training.engine.members.member import member_seed
from dynuq.training.engine.members.soap import new_curvature, optimizer_for
from dynuq.training.multistep.free_runs import FreeRuns, dynamics_of
from dynuq.transitions import Transitions

_BATCH, _MOST_UPDATES = 64, 1000
_RATE_SHARE = 0.3  # of the learning rate
_VALIDATIONS, _VALIDATION_RUNS, _VALIDATION_REACH = 10, 128, 3  # the last in unrolls
_LEAST_STRETCHES = 20  # of that reach; a few would prefer the weights whose drift happens to suit them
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
    loss, parameters = _Loss(model, train, config), model.ensemble.parameters.clone()
    moments = Moments(torch.zeros_like(parameters), torch.zeros_like(parameters))
    network = model.ensemble.network
    optimizer = optimizer_for(network, new_curvature(network, parameters, config))
    generators = [torch.Generator().manual_seed(member_seed(config.seed, k)) for k in range(model.members)]
    kept = BestWeights({"parameters": parameters})
    score = val and _validation_score(model, train, val, _VALIDATION_REACH * config.unroll)
    if score:
        kept.consider(score(parameters))
    with progress_bar("free runs, update", updates, progress) as report:
        for number, rate in enumerate(rates.tolist(), 1):
            # Short runs come first, since a long one of a model that blows up has no useful gradient.
            horizon = math.ceil(config.unroll * min(0.1 + 3 * number / updates, 1))
            starts = torch.stack([torch.randint(loss.rows, (_BATCH,), generator=own) for own in generators])
            gradient = loss.gradient(parameters, starts, horizon)
            optimizer(parameters, moments, gradient, rate, config.weight_decay, number)
            if score and (updates - number) % (updates // _VALIDATIONS) == 0:
                kept.consider(score(parameters))
            report(number, "")
    ensemble = replace(model.ensemble, parameters=kept.best["parameters"] if score else parameters)
    return replace(model, ensemble=ensemble.with_constant_targets(model.ensemble.held_still))


class _Loss:
    """The error of free runs along the rows and their mirror images, and the chosen loss for the variance."""

    def __init__(self, model: DynamicsModel, train: Transitions, config: Config) -> None:
        self._model, self._objective = model, objective_of(config)
        self._beta = model.ensemble.parameters.new_full((model.members, 1, 1), config.beta or 0.0)
        self._runs = FreeRuns(model.features, train, model.device, mirrored=True)
        self._examples = as_examples(model.features, train, mirrored=True, trend=model.trend)
        self._varying = ~model.ensemble.held_still.to(model.device)
        self.rows = len(self._examples)

    @torch.enable_grad()
    def gradient(self, parameters: Tensor, starts: Tensor, horizon: int) -> Tensor:
        """[E, P], clipped, for runs from the rows `starts` [E, B]."""
        model, parameters = self._model, parameters.detach().requires_grad_()
        runs = self._runs(dynamics_of(model, parameters), starts.to(model.device), horizon)
        of_runs = self._runs.score(runs)
        if not model.ensemble.has_variance:
            return _clipped_gradient(of_runs, parameters)
        # Without this, the variance would drift as the hidden layers change.
        of_variance = _VARIANCE_WEIGHT * self._variance_loss(parameters, starts)
        if not self._objective.shields_mean:
            return _clipped_gradient(of_runs + of_variance, parameters)
        shielded = _clipped_gradient(of_variance, parameters)
        for hidden_layer in model.ensemble.mlp.blocks(shielded)[:-1]:
            hidden_layer.zero_()
        return _clipped_gradient(of_runs, parameters) + shielded

    def _variance_loss(self, parameters: Tensor, starts: Tensor) -> Tensor:
        """[E], of the runs' first steps. The mean gets no gradient, since one step would bias it again."""
        ensemble = self._model.ensemble.bound(parameters)
        inputs, targets = (
            values[starts.flatten()].unflatten(0, starts.shape).to(parameters.device)
            for values in self._examples.columns
        )
        members = HEADS[ensemble.head].from_outputs(ensemble.outputs(inputs))
        members = members.moved(members.mean.detach() - members.mean)
        losses = self._objective.function(members, ensemble.targets.whiten(targets), self._beta)
        return losses.where(self._varying, 0.0).mean((1, 2))


def _clipped_gradient(losses: Tensor, parameters: Tensor) -> Tensor:
    """Of each member's loss [E]. One that is not finite is left out."""
    (gradient,) = torch.autograd.grad(losses.sum(), parameters)
    return clipped(gradient.where(gradient.norm(dim=1, keepdim=True).isfinite(), 0.0), 1.0)


def _validation_score(
    model: DynamicsModel, train: Transitions, val: Transitions, horizon: int
) -> Callable[[Tensor], Tensor]:
    """From parameters to each member's score [E]. Higher is better."""
    if len(val) < _LEAST_STRETCHES * horizon and len(val.episode_ends()) < _LEAST_STRETCHES:
        val = Transitions.join([train, val])
    runs = FreeRuns(model.features, val, model.device)
    starts = torch.arange(0, len(val), math.ceil(len(val) / _VALIDATION_RUNS), device=model.device)

    @torch.no_grad()
    def score(parameters: Tensor) -> Tensor:
        return -runs.score(runs(dynamics_of(model, parameters), starts.expand(model.members, -1), horizon))

    return score
