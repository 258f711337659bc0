"""An ensemble prepared for many small steps without gradients, where overhead rivals arithmetic."""

from functools import cached_property

import torch
from torch import Tensor

from dynuq.distributions import HEADS, Distribution, Point
from dynuq.models.networks.ensemble import Ensemble
from dynuq.models.networks.mlp import ACTIVATIONS, Layer

_ROWS_FOR_ONEDNN = 100  # of each member; with fewer, starting its kernels costs more than they save


class FrozenEnsemble(Ensemble):
    """The same predictions of the built-in network, in float32. The whitening is folded into a layer."""

    def __init__(self, ensemble: Ensemble) -> None:
        super().__init__(**vars(ensemble))
        (weight, bias), *rest = ensemble.layers
        mean, std = ensemble.inputs
        self._centre = mean[0]
        first = Layer(weight / std.mT, bias + (self._centre - mean) / std @ weight.double())
        self._layers = [Layer(*(part.float().contiguous() for part in layer)) for layer in (first, *rest)]
        self._kernels = [
            (weight.mT.flatten(0, 1)[..., None, None].contiguous(), bias.flatten())
            for weight, bias in self._layers
        ]
        self._activation = ACTIVATIONS[ensemble.mlp.activation]
        self._head = HEADS[ensemble.head]
        self._shift, self._scale = (statistic.float() for statistic in ensemble.targets)
        self._mean_layer = self._last_layer_for_means() if self._head.mean_comes_first else None

    @cached_property
    def floor(self) -> Tensor:
        return super().floor.float()

    def outputs(self, inputs: Tensor) -> Tensor:
        return self._through(inputs, len(self._layers)).contiguous()

    def _uncalibrated(self, inputs: Tensor) -> Distribution:
        if not self.has_variance:
            return Point(self.means(inputs))
        return self._head.from_outputs(self.outputs(inputs)).affine(self._scale, self._shift)

    def means(self, inputs: Tensor) -> Tensor:
        """Where the head allows it, the outputs for the variance are never computed."""
        if self._mean_layer is None:
            return torch.addcmul(self._shift, self._head.mean_from(self.outputs(inputs)), self._scale)
        weight, bias = self._mean_layer
        return torch.baddbmm(bias, self._activation(self._through(inputs, len(self._layers) - 1)), weight)

    def _last_layer_for_means(self) -> Layer:
        weight, bias = map(self._head.mean_from, self._layers[-1])
        return Layer(weight * self._scale, bias * self._scale + self._shift)

    def _through(self, inputs: Tensor, layers: int) -> Tensor:
        """[E, B, units] after so many layers, of which the last has had no activation."""
        x = (inputs - self._centre).float().expand(len(self._scale), -1, -1)
        if x.is_cpu and x.shape[1] >= _ROWS_FOR_ONEDNN and torch.backends.mkldnn.is_available():
            return self._by_convolutions(x, layers)
        for index, (weight, bias) in enumerate(self._layers[:layers]):
            x = torch.baddbmm(bias, self._activation(x) if index else x, weight)
        return x

    def _by_convolutions(self, x: Tensor, layers: int) -> Tensor:
        """A layer is a 1 × 1 convolution with a group for each member, over an image of B × 1 pixels.

        Torch leaves convolutions to oneDNN, which on AMD's cores is twice as fast as MKL's batched product.
        """
        members, rows, _ = x.shape
        image = x.transpose(0, 1).reshape(1, rows, 1, -1).permute(0, 3, 1, 2)
        for index, (weight, bias) in enumerate(self._kernels[:layers]):
            image = self._activation(image) if index else image
            image = torch.mkldnn_convolution(image, weight, bias, (0, 0), (1, 1), (1, 1), members)
        return image.permute(0, 2, 3, 1).reshape(rows, members, -1).transpose(0, 1)
