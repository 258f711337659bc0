"""The network of a distilled model: one perceptron, which stands for a whole ensemble."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from dynuq.distributions import Gaussian
from dynuq.models.networks.mlp import Mlp


@dataclass(frozen=True)
class Student:
    """A `Network` for a Gaussian head, whose members lie at fixed places about one mean.

    The perceptron gives three blocks of D outputs: the mean, the noise's variance and the spread, the last
    two before `Gaussian.variance_from`. A member's mean is the mean plus its place times the spread. Each
    target's places have a mean of 0 and a variance of 1, so the epistemic variance is the squared spread. A
    target on which the members never disagree has places of 0.

    Every row of `parameters` [E, P] holds the same weights, and `buffers` [E, D] are the places. Its ensemble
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
        perceptron, places = self.mlp.bound(parameters[:1], buffers), buffers[:, None]

        def members(inputs: Tensor) -> Tensor:
            outputs = perceptron(inputs.flatten(0, 1)[None])
            mean, noise, spread = outputs.reshape(*inputs.shape[:2], outputs.shape[2]).chunk(3, dim=-1)
            means = torch.addcmul(mean, places, Gaussian.variance_from(spread))
            return torch.cat([means, noise.expand_as(means)], dim=-1)

        return members

    def initial_weights(self, generators: Sequence[torch.Generator]) -> tuple[Tensor, Tensor]:
        """The places are drawn too. A single member's are 0."""
        targets = self.mlp.sizes[-1] // 3
        draws = torch.stack([torch.randn(targets, generator=own, dtype=torch.float32) for own in generators])
        places = ((draws - draws.mean(0)) / draws.std(0, correction=0)).nan_to_num(0.0)
        return self.mlp.initial_parameters(generators[0]).expand(len(generators), -1), places

    def select(self, members: slice | list[int]) -> Self:
        return self

    def silenced(self, parameters: Tensor, outputs: Tensor) -> tuple[Self, Tensor]:
        """It holds for the members of a target only if its places are 0."""
        spreads = outputs.new_zeros(len(outputs) // 2)
        return self, self.mlp.silenced(parameters, torch.cat([outputs, spreads]))[1]

    def silent_outputs(self, parameters: Tensor) -> Tensor:
        return self.mlp.silent_outputs(parameters)[: self.sizes[-1]]
