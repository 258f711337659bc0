"""A trained ensemble as a regression from inputs to a distribution of targets, in their own units."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from dynuq.distributions import HEADS, Distribution, Point
from dynuq.network import Network
from dynuq.scaling import Scaling


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A network, E members' parameters for it, and their whitening.

    Attributes:
        head: The name of the distribution that the outputs describe.
        parameters: [E, P].
        has_variance: False if only the mean was trained.
    """

    network: Network
    head: str
    parameters: Tensor
    inputs: Scaling
    targets: Scaling
    has_variance: bool = True

    def __call__(self, inputs: Tensor) -> Distribution:
        """[B, in] -> a distribution over [E, B, D], in the inputs' dtype."""
        outputs = self.network(self.parameters, self.inputs.whiten(inputs)).to(inputs.dtype)
        whitened = HEADS[self.head].from_outputs(outputs)
        if not self.has_variance:
            whitened = Point(whitened.mean)
        return whitened.affine(self.targets.std.to(inputs.dtype), self.targets.mean.to(inputs.dtype))

    def select(self, members: list[int]) -> Self:
        return replace(
            self,
            parameters=self.parameters[members],
            inputs=self.inputs.select(members),
            targets=self.targets.select(members),
        )

    def to(self, device: torch.device | str) -> Self:
        return replace(
            self,
            parameters=self.parameters.to(device),
            inputs=self.inputs.to(device),
            targets=self.targets.to(device),
        )
