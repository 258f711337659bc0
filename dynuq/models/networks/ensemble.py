"""A trained ensemble as a regression from inputs to a distribution of targets, in their own units."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from dynuq._support.devices import checked_device
from dynuq.distributions import HEADS, Distribution, Point, Prediction
from dynuq.distributions.base import VARIANCE_FLOOR, draw
from dynuq.distributions.prediction import predict_by_rows
from dynuq.errors import InputError
from dynuq.models.networks.mlp import Layer, Mlp
from dynuq.models.networks.protocol import Network
from dynuq.models.networks.recalibration import Recalibration
from dynuq.models.networks.whitening import Scaling

_CACHED_ROWS = 2048  # about as many rows of activations as a CPU's cache holds


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A network, E members' parameters for it, and their whitening.

    Attributes:
        head: The name of the distribution that the outputs describe.
        parameters, buffers: As `Network` describes them.
        has_variance: False if only the mean was trained.
        recalibration: Applied to every prediction. It holds for these members and this whitening only.
    """

    network: Network
    head: str
    parameters: Tensor
    buffers: Tensor
    inputs: Scaling
    targets: Scaling
    has_variance: bool = True
    recalibration: Recalibration | None = None

    @property
    def weights(self) -> dict[str, Tensor]:
        """The parameters, and the buffers if there are any."""
        return {"parameters": self.parameters} | ({"buffers": self.buffers} if self.buffers.numel() else {})

    def with_weights(self, weights: dict[str, Tensor]) -> Self:
        return replace(self, parameters=weights["parameters"], buffers=weights.get("buffers", self.buffers))

    @property
    def mlp(self) -> Mlp:
        """The network, for what only the built-in one can do."""
        if not isinstance(self.network, Mlp):
            raise InputError(
                "this needs the built-in network's layers, and the model has a network of yours, "
                "or is a distilled one."
            )
        return self.network

    @property
    def layers(self) -> list[Layer]:
        return self.mlp.layers(self.parameters)

    @property
    def floor(self) -> Tensor:
        """[E, 1, D]: the least squared scale, in the targets' units."""
        return VARIANCE_FLOOR * self.targets.std.square()

    @property
    def held_still(self) -> Tensor:
        """[D]: the targets that `with_constant_targets` has fixed."""
        live = ~self.network.silent_outputs(self.parameters)
        return HEADS[self.head].mean_from(live.float()) == 0

    def predict(self, inputs: Tensor) -> Prediction:
        """[..., in] -> a prediction over [..., D]."""
        return predict_by_rows(self, inputs)

    def __call__(self, inputs: Tensor, per_member: bool = False) -> Distribution:
        """[B, in], or each member's own rows [E, B, in] -> a distribution over [E, B, D].

        Recalibration draws the members' means together, so they must all have the same rows. `per_member`
        recalibrates only each one's noise, and is nearly the same.
        """
        members = self._uncalibrated(inputs)
        if not self.recalibration:
            return members
        recalibrate = self.recalibration.per_member if per_member else self.recalibration
        return recalibrate(members, self.floor)

    def means(self, inputs: Tensor) -> Tensor:
        """[E, B, D], before recalibration."""
        shift, scale = (statistic.to(inputs.dtype) for statistic in self.targets)
        return torch.addcmul(shift, HEADS[self.head].mean_from(self.outputs(inputs).to(inputs.dtype)), scale)

    def outputs(self, inputs: Tensor) -> Tensor:
        """[E, B, out]: the network's last layer, in whitened units."""
        whitened = self.inputs.whiten(inputs)
        chunk = max(_CACHED_ROWS // len(whitened), 256)
        if whitened.is_cpu and not torch.compiler.is_compiling() and whitened.shape[1] > chunk:
            parts = whitened.split(chunk, 1)
            return torch.cat([self.network(self.parameters, self.buffers, part) for part in parts], 1)
        return self.network(self.parameters, self.buffers, whitened)

    def _uncalibrated(self, inputs: Tensor) -> Distribution:
        members = HEADS[self.head].from_outputs(self.outputs(inputs).to(inputs.dtype))
        if not self.has_variance:
            members = Point(members.mean)
        return members.affine(self.targets.std.to(inputs.dtype), self.targets.mean.to(inputs.dtype))

    def bound(self, parameters: Tensor) -> Self:
        """For many predictions with these parameters, and nothing else. They are taken apart only once."""
        function = self.network.bound(parameters, self.buffers)
        network: Any = lambda parameters, buffers, inputs: function(inputs)  # noqa: E731
        return replace(self, network=network, parameters=parameters)

    def hidden(self, inputs: Tensor) -> Tensor:
        """[..., in] -> the last hidden layer's [E, ..., units]."""
        whitened = self.inputs.whiten(inputs.reshape(-1, inputs.shape[-1]))
        units = self.mlp.hidden(self.layers, whitened)
        return units.reshape(len(units), *inputs.shape[:-1], units.shape[-1]).to(inputs.dtype)

    def with_dropout_mask(self, dropout: float, generator: torch.Generator | None) -> Self:
        """Each member without a random share of its hidden units, and the others' weights scaled up."""
        parameters = self.parameters.clone()
        for weight, _ in self.mlp.layers(parameters)[1:]:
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
        parameters = self.mlp.pack([first, *middle, Layer(last_weight * gain, last_bias * gain + offset)])
        return replace(
            self, parameters=parameters.float(), inputs=inputs, targets=targets, recalibration=None
        )

    def with_constant_targets(self, constant: Tensor) -> Self:
        """With the `constant` targets [D] predicted exactly. No error is small on their scale."""
        if not constant.any():
            return self
        varies = (~constant).float()
        gain, _ = HEADS[self.head].affine_outputs(varies, 0 * varies)
        network, parameters = self.network.silenced(self.parameters, gain == 0)
        return replace(self, network=network, parameters=parameters)

    def select(self, members: slice | list[int]) -> Self:
        return replace(
            self,
            network=self.network.select(members),
            parameters=self.parameters[members],
            buffers=self.buffers[members],
            inputs=self.inputs.select(members),
            targets=self.targets.select(members),
        )

    def to(self, device: torch.device | str) -> Self:
        device = checked_device(device)
        return replace(
            self,
            parameters=self.parameters.to(device),
            buffers=self.buffers.to(device),
            inputs=self.inputs.to(device),
            targets=self.targets.to(device),
            recalibration=self.recalibration and self.recalibration.to(device),
        )
