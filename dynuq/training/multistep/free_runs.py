"""Free runs: a model follows recorded actions, and sees only its own predictions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dynuq.models.components.features import Features
from dynuq.models.components.mirrors import with_images
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.forward import ForwardPass
from dynuq.models.simulation.steps import roll_out
from dynuq.stretches import steps_ahead
from dynuq.transitions import Transitions

Dynamics = Callable[[Tensor, Tensor], Tensor]
"""Each member's own states [E, B, W] and actions [E, B, A] -> the targets' mean [E, B, D]."""

_WILDEST = 10  # times the largest recorded change; a run that has blown up stays finite
_LEAST_ERROR = 1e-14  # of a target's mean square, below which errors are rounding


class Runs(NamedTuple):
    """`errors` [H, E, B, D] are of each step's observation, and `counts` [H, E, B, 1] their weights."""

    errors: Tensor
    counts: Tensor

    def averaged(self) -> "Runs":
        """Of the members' mean trajectory, if all had the same starts."""
        return Runs(self.errors.mean(1, keepdim=True), self.counts[:, :1])


class FreeRuns:
    """Transitions with their past, as tensors on a device. `mirrored` is as for `as_examples`."""

    def __init__(
        self, features: Features, rows: Transitions, device: torch.device, mirrored: bool = False
    ) -> None:
        def tensor(values: np.ndarray) -> Tensor:
            return torch.tensor(values, dtype=torch.float64, device=device)

        real = (rows.observations, rows.actions, rows.next_observations)
        states, actions, after = with_images(features, rows) if mirrored else real
        images = len(states) // len(rows)
        weights = np.ones(len(rows)) if rows.sample_weights is None else rows.sample_weights
        self._features, self._states, self._actions = features, tensor(states), tensor(actions)
        self._targets = features.targets(self._states, tensor(features.past.present(after)))
        self._ahead = torch.from_numpy(np.tile(steps_ahead(rows), images)).to(device)
        self._weights = tensor(np.tile(weights, images))
        self._limit = _WILDEST * self._targets.abs().amax(0)
        self._least = _LEAST_ERROR * self._targets.square().mean(0) + torch.finfo(torch.float32).tiny

    def __call__(self, dynamics: Dynamics, starts: Tensor, horizon: int) -> Runs:
        """From the rows `starts` [E, B]. A run ends with its episode."""
        ahead = self._ahead[starts]
        steps = torch.arange(min(horizon, int(ahead.max())), device=ahead.device)[:, None, None]
        rows, limits = starts + torch.minimum(steps, ahead - 1), (-self._limit, self._limit)

        def change_of(step: int, state: Tensor, action: Tensor) -> Tensor:
            return dynamics(state, action).clamp(*limits)

        run = roll_out(self._features, change_of, self._states[starts], self._actions[rows])
        changes = [change for change, _ in run]
        errors = (torch.stack(changes) - self._targets[rows]).cumsum(0)
        return Runs(errors, (self._weights[rows] * (steps < ahead))[..., None])

    def score(self, runs: Runs) -> Tensor:
        """[E]: the log of each column's RMSE, averaged, so that no column's unit matters. Lower is better."""
        squares = (runs.errors.square() * runs.counts).sum((0, 2)) / runs.counts.sum((0, 2)).clamp(min=1e-30)
        return (squares + self._least).log().mean(-1).nan_to_num(torch.inf, torch.inf) / 2


def dynamics_of(model: DynamicsModel, parameters: Tensor) -> Dynamics:
    """Before recalibration, and differentiable in these parameters."""
    return ForwardPass(model.features, model.ensemble.bound(parameters), model.trend).means
