"""For the faithful loss: the variance's gradient reaches its own last-layer weights, and nothing else."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from dynuq.models.networks.mlp import Mlp
from dynuq.training.engine.members.state import TrainingState


class GradientMask(NamedTuple):
    """Masks over the members of one step.

    Attributes:
        passing: [E, 1, out], true for the outputs whose gradient goes on to the hidden layers.
        apart: [E, P], true for the last layer's weights of the other outputs. They are clipped by a norm of
            their own, or the variance would still slow the mean down.
    """

    passing: Tensor
    apart: Tensor

    @classmethod
    def of(cls, state: TrainingState) -> Self | None:
        """None if no member's loss asks for one."""
        shielded = [index for index, member in enumerate(state.members) if member.objective.shields_mean]
        if not shielded:
            return None
        network, parameters = state.ensemble.network, state.ensemble.parameters
        assert isinstance(network, Mlp)
        apart = torch.zeros(parameters.shape, dtype=torch.bool)
        last = network.layers(apart)[-1]
        for tensor in last:
            tensor[shielded, :, network.sizes[-1] // 2 :] = True
        return cls((~last.bias).to(parameters.device), apart.to(parameters.device))

    def gradients(self, loss: Tensor, outputs: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        """The two parts of the gradient, [E, P] each."""
        (of_outputs,) = torch.autograd.grad(loss, outputs)
        passing, stopped = (
            torch.autograd.grad(outputs, parameters, of_outputs * mask, retain_graph=True)[0]
            for mask in (self.passing, ~self.passing)
        )
        return passing, stopped * self.apart
