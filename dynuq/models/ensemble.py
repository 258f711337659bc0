"""A trained ensemble as a regression from inputs to a distribution of targets, in their own units."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from dynuq.distributions import HEADS, Distribution, Point
from dynuq.distributions.base import VARIANCE_FLOOR, draw
from dynuq.models.network import Layer, Mlp
from dynuq.models.recalibration import Recalibration
from dynuq.models.scaling import Scaling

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

    network: Mlp
    head: str
    parameters: Tensor
    inputs: Scaling
    targets: Scaling
    has_variance: bool = True
    recalibration: Recalibration | None = None

    @property
    def layers(self) -> list[Layer]:
        return self.network.layers(self.parameters)

    @property
    def floor(self) -> Tensor:
        """[E, 1, D]: the least squared scale, in the targets' units."""
        return VARIANCE_FLOOR * self.targets.std.square()

    @property
    def held_still(self) -> Tensor:
        """[D]: the targets that `holding_still` has fixed."""
        return (HEADS[self.head].mean_from(self.layers[-1].weight) == 0).flatten(0, 1).all(0)

    def __call__(self, inputs: Tensor) -> Distribution:
        """[B, in] -> a distribution over [E, B, D]."""
        whitened, layers = self.inputs.whiten(inputs), self.layers
        chunk = max(_CACHED_ROWS // len(whitened), 256)
        if whitened.is_cpu and not torch.compiler.is_compiling() and whitened.shape[1] > chunk:
            outputs = torch.cat([self.network(layers, part) for part in whitened.split(chunk, 1)], 1)
        else:
            outputs = self.network(layers, whitened)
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
            kept = draw(torch.rand, (*weight.shape[:2], 1), generator, weight) >= dropout
            weight.mul_(kept.to(weight) / (1 - dropout))
        return replace(self, parameters=parameters)

    def rewhitened(self, inputs: Scaling, targets: Scaling) -> Self:
        """The same predictions under other statistics: the first and last layers absorb the change."""
        (first_weight, first_bias), *middle, (last_weight, last_bias) = self.layers
        growth, weight = inputs.std / self.inputs.std, first_weight.double()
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
