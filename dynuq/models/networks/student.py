"""The network of a distilled model: one perceptron, which stands for a whole ensemble."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from dynuq.distributions import Gaussian
from dynuq.models.networks.mlp import Layer, Mlp

LEAST_MEMBERS = 3
_TURNING = 3.0  # radians for each standard deviation of the mean


def place(phases: Tensor, mean: Tensor) -> Tensor:
    """Where members lie, in spreads. Over evenly spaced phases this has a mean of 0 and a variance of 1.

    It turns with the whitened mean, as a real member errs now to one side and now to the other. A member that
    kept to one side would leave the data, where the spread grows and drives it further.
    """
    return math.sqrt(2) * (phases + _TURNING * mean).cos()


@dataclass(frozen=True)
class Student:
    """A `Network` for a Gaussian head, whose members lie about one mean.

    The perceptron gives three blocks of D outputs: the mean, the noise's variance and the spread, the last
    two before `Gaussian.variance_from`. A member's mean is the mean plus its `place` times the spread, so the
    epistemic variance is the squared spread. That takes at least three members, or a spread of 0.

    Every row of `parameters` [E, P] holds the same weights, and `buffers` [E, D] are the phases. Its ensemble
    has one whitening of the inputs, [1, 1, in], so that rows which all members share are computed once.
    """

    mlp: Mlp

    @property
    def sizes(self) -> tuple[int, ...]:
        return (*self.mlp.sizes[:-1], self.mlp.sizes[-1] // 3 * 2)

    def __call__(
        self, parameters: Tensor, buffers: Tensor, inputs: Tensor, generators: Sequence[torch.Generator] = ()
    ) -> Tensor:
        """[1, B, in], or each member's own rows [E, B, in] -> [E, B, 2D]."""
        return self.bound(parameters, buffers)(inputs)

    def bound(self, parameters: Tensor, buffers: Tensor) -> Callable[[Tensor], Tensor]:
        perceptron, phases = self.mlp.bound(parameters[:1], buffers), buffers[:, None]

        def members(inputs: Tensor) -> Tensor:
            outputs = perceptron(inputs.flatten(0, 1)[None])
            mean, noise, spread = outputs.reshape(*inputs.shape[:2], outputs.shape[2]).chunk(3, dim=-1)
            means = torch.addcmul(mean, place(phases, mean), Gaussian.variance_from(spread))
            return torch.cat([means, noise.expand_as(means)], dim=-1)

        return members

    def layers(self, parameters: Tensor) -> list[Layer]:
        """The one perceptron's, each of one member."""
        return self.mlp.layers(parameters[:1])

    def initial_weights(self, generators: Sequence[torch.Generator]) -> tuple[Tensor, Tensor]:
        """Each target's phases are evenly spaced around the circle, in an order of their own."""
        members, targets, generator = len(generators), self.mlp.sizes[-1] // 3, generators[0]
        draws = torch.rand(members + 1, targets, generator=generator, dtype=torch.float32)
        phases = math.tau * (draws[1:].argsort(0) + draws[0]) / members
        return self.mlp.initial_parameters(generator).expand(members, -1), phases

    def select(self, members: slice | list[int]) -> Self:
        return self

    def silenced(self, parameters: Tensor, outputs: Tensor) -> tuple[Self, Tensor]:
        spreads = outputs.new_zeros(len(outputs) // 2)
        return self, self.mlp.silenced(parameters, torch.cat([outputs, spreads]))[1]

    def silent_outputs(self, parameters: Tensor) -> Tensor:
        return self.mlp.silent_outputs(parameters)[: self.sizes[-1]]
