"""One gradient step for E members: autograd on each member's loss as it is written, then the optimizer.

This step trains any network. `fast/step.py` does the same for the built-in one, and is tested against it.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from dynuq.distributions import HEADS
from dynuq.training.config.settings import Config
from dynuq.training.engine.members.adamw import clipped
from dynuq.training.engine.members.gradient_mask import GradientMask
from dynuq.training.engine.members.member import runs_of
from dynuq.training.engine.members.soap import optimizer_for
from dynuq.training.engine.members.state import TrainingState


class PlainStep:
    """Changes the state's weights and moments in place."""

    def __init__(self, state: TrainingState, config: Config) -> None:
        self._state, self._config = state, config
        as_tensor = state.ensemble.parameters.new_tensor
        self._betas = as_tensor([member.beta for member in state.members]).view(-1, 1, 1)
        self._learning_rates = as_tensor([member.learning_rate for member in state.members]).view(-1, 1)
        self._mask = GradientMask.of(state)
        self._optimizer = optimizer_for(state.ensemble.network, state.curvature)

    @torch.enable_grad()
    def __call__(
        self, rows: Tensor, rate_factor: Tensor, number: int, generators: Sequence[torch.Generator]
    ) -> None:
        """Step `number`, counted from 1, on each member's `rows` [E, B], at that share of its peak rate."""
        ensemble, data = self._state.ensemble, self._state.train
        inputs, targets = data.batch(rows)
        parameters = ensemble.parameters.detach().requires_grad_()
        outputs = ensemble.network(parameters, ensemble.buffers, inputs, generators)
        losses = data.weighted(self._losses(outputs, targets), rows)
        # A member's loss depends on its own row of parameters alone, so the sum keeps their gradients apart.
        loss = losses.mean((1, 2)).sum()
        clip = partial(clipped, norm=self._config.clip)
        if self._mask:
            gradient = torch.add(*map(clip, self._mask.gradients(loss, outputs, parameters)))
        else:
            gradient = clip(*torch.autograd.grad(loss, parameters))
        rates, decay = self._learning_rates * rate_factor, self._config.weight_decay
        self._optimizer(ensemble.parameters, self._state.moments, gradient, rates, decay, number)

    def _losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """[E, B, D]. Neighbours with the same loss share a call."""
        head, objectives = HEADS[self._config.head], [member.objective for member in self._state.members]
        return torch.cat(
            [
                objective.function(head.from_outputs(outputs[own]), targets[own], self._betas[own])
                for objective, own in runs_of(objectives)
            ]
        )
