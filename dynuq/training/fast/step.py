"""One update of a team's members. Nothing here reads a value back from the device."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from dynuq.distributions import HEADS, Distribution, Gaussian
from dynuq.losses import OBJECTIVES, Objective
from dynuq.models.network import Mlp
from dynuq.training.data import ResidentExamples
from dynuq.training.fast.adam import Adam, Moments
from dynuq.training.fast.backprop import Backprop, beta_nll_gradient
from dynuq.training.fast.graph import Replay
from dynuq.training.member import Member, runs_of
from dynuq.training.settings import Config

Step = Callable[..., None]
"""Takes row numbers [E, B], the share of the peak learning rate and, for dropout, `Backprop`'s factors."""


class Stepper:
    """Trains `parameters` [E, P] in place."""

    def __init__(
        self,
        network: Mlp,
        parameters: Tensor,
        moments: Moments,
        data: ResidentExamples,
        members: Sequence[Member],
        config: Config,
    ) -> None:
        self._network, self._parameters, self._data = network, parameters, data
        self._graphed = config.cuda_graph and parameters.is_cuda
        self._passing, apart = _shields(network, parameters, members)
        rates = [each.learning_rate for each in members]
        self.adam = Adam(parameters, moments, rates, config.clip, config.weight_decay, apart)
        betas = parameters.new_tensor([each.beta for each in members]).view(-1, 1, 1)
        self._losses = [
            (_gradient_of(objective, HEADS[config.head]), stretch, betas[stretch])
            for objective, stretch in runs_of([each.objective for each in members])
        ]

    def build(self, batch: int, dtype: torch.dtype) -> Step:
        backprop = Backprop(self._network, self._parameters, self.adam.gradient, batch, dtype)

        def step(rows: Tensor, rate_factor: Tensor, *keep: Tensor) -> None:
            inputs, targets = self._data.batch(rows)
            backprop.backward(self._loss_gradient(backprop.forward(inputs, keep), targets), self._passing)
            self.adam.step(rate_factor)

        return Replay(step) if self._graphed else step

    def _loss_gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Of each member's mean loss, with respect to its outputs [E, B, out]."""
        parts = [
            gradient(outputs[members], targets[members], beta) for gradient, members, beta in self._losses
        ]
        joined = parts[0] if len(parts) == 1 else torch.cat([part.mT for part in parts]).mT
        return joined / (targets.shape[1] * targets.shape[2])


def _shields(
    network: Mlp, parameters: Tensor, members: Sequence[Member]
) -> tuple[Tensor | None, Tensor | None]:
    """The outputs that train the hidden layers, and shielded variances' weights. None if no member asks."""
    shielded = [index for index, member in enumerate(members) if member.objective.shields_mean]
    if not shielded:
        return None, None
    apart = torch.zeros(parameters.shape, dtype=torch.bool)
    last = network.layers(apart)[-1]
    for tensor in last:
        tensor[shielded, :, network.sizes[-1] // 2 :] = True
    return (~last.bias).to(parameters.device), apart.to(parameters.device)


def _gradient_of(
    objective: Objective, head: type[Distribution]
) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    """(outputs, targets, β) -> the gradient of the summed loss."""
    if head is Gaussian and objective == OBJECTIVES["beta-nll"]:
        return beta_nll_gradient

    @torch.enable_grad()
    def by_autograd(outputs: Tensor, targets: Tensor, beta: Tensor) -> Tensor:
        outputs = outputs.detach().requires_grad_()
        loss = objective.function(head.from_outputs(outputs), targets, beta)
        return torch.autograd.grad(loss.sum(), outputs)[0]

    return by_autograd
