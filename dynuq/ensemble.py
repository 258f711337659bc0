"""A trained ensemble as a regression from inputs to a distribution of targets, in their own units."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from dynuq.distributions import HEADS, Distribution, Point
from dynuq.distributions.base import VARIANCE_FLOOR
from dynuq.network import Layer, Network
from dynuq.recalibration import Recalibration
from dynuq.scaling import Scaling

_CACHED_ROWS = 2048  # about as many rows of activations as a CPU's cache holds


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A network, E members' parameters for it, and their whitening.

    Attributes:
        head: The name of the distribution that the outputs describe.
        parameters: [E, P].
        has_variance: False if only the mean was trained.
        recalibration: Applied to every prediction. It holds for these members and this whitening only.
    """

    network: Network
    head: str
    parameters: Tensor
    inputs: Scaling
    targets: Scaling
    has_variance: bool = True
    recalibration: Recalibration | None = None

    @cached_property
    def layers(self) -> list[Layer]:
        return self.network.layers(self.parameters)

    @cached_property
    def floor(self) -> Tensor:
        """[E, 1, D]: the least squared scale, in the targets' units."""
        return VARIANCE_FLOOR * self.targets.std.square()

    def __call__(self, inputs: Tensor) -> Distribution:
        """[B, in] -> a distribution over [E, B, D]."""
        whitened = self.inputs.whiten(inputs)
        chunk = max(_CACHED_ROWS // len(whitened), 256)
        if whitened.is_cpu and whitened.shape[1] > chunk:
            outputs = torch.cat([self.network(self.layers, part) for part in whitened.split(chunk, 1)], 1)
        else:
            outputs = self.network(self.layers, whitened)
        prediction = HEADS[self.head].from_outputs(outputs.to(inputs.dtype))
        if not self.has_variance:
            prediction = Point(prediction.mean)
        prediction = prediction.affine(self.targets.std.to(inputs.dtype), self.targets.mean.to(inputs.dtype))
        return (
            self.recalibration(prediction, self.floor.to(inputs.dtype)) if self.recalibration else prediction
        )

    def hidden(self, inputs: Tensor) -> Tensor:
        """[..., in] -> the last hidden layer's [E, ..., units]."""
        whitened = self.inputs.whiten(inputs.reshape(-1, inputs.shape[-1]))
        units = self.network.hidden(self.layers, whitened)
        return units.reshape(len(units), *inputs.shape[:-1], units.shape[-1]).to(inputs.dtype)

    def thinned(self, dropout: float, generator: torch.Generator | None) -> Self:
        """Each member without a random share of its hidden units, and the others' weights scaled up."""
        parameters = self.parameters.clone()
        for weight, _ in self.network.layers(parameters)[1:]:
            kept = torch.rand(*weight.shape[:2], 1, generator=generator) >= dropout
            weight.mul_(kept.to(weight) / (1 - dropout))
        return replace(self, parameters=parameters)

    def rewhitened(self, inputs: Scaling, targets: Scaling) -> Self:
        """The same predictions under other statistics: the first and last layers absorb the change.

        An input whose spread grew a thousandfold was as good as constant. Whatever was learned from
        it would explode on the new data, so it is forgotten.
        """
        (first_weight, first_bias), *middle, (last_weight, last_bias) = self.layers
        growth = inputs.std / self.inputs.std
        weight = first_weight.double() * (growth < 1e3).mT
        first = Layer(
            weight * growth.mT, first_bias + (inputs.mean - self.inputs.mean) / self.inputs.std @ weight
        )
        gain, offset = HEADS[self.head].affine_outputs(
            self.targets.std / targets.std, (self.targets.mean - targets.mean) / targets.std
        )
        parameters = self.network.pack([first, *middle, Layer(last_weight * gain, last_bias * gain + offset)])
        return replace(
            self, parameters=parameters.float(), inputs=inputs, targets=targets, recalibration=None
        )

    def holding_still(self, constant: Tensor) -> Self:
        """With the `constant` targets [D] predicted exactly. No error is small on their scale."""
        if not constant.any():
            return self
        *hidden, last = self.layers
        varies = (~constant).to(self.parameters)
        gain, _ = HEADS[self.head].affine_outputs(varies, 0 * varies)
        return replace(
            self, parameters=self.network.pack([*hidden, Layer(last.weight * gain, last.bias * gain)])
        )

    def select(self, members: slice | list[int]) -> Self:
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
            recalibration=self.recalibration and self.recalibration.to(device),
        )
