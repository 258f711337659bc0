"""An ensemble prepared for many small steps without gradients, where overhead rivals arithmetic."""

import torch
from torch import Tensor

from dynuq.distributions import HEADS, Distribution, Point
from dynuq.models.ensemble import Ensemble
from dynuq.models.mlp import ACTIVATIONS, Layer

_ROWS_FOR_ONEDNN = 100  # of each member; with fewer, starting its kernels costs more than they save


class FrozenEnsemble:
    """`Ensemble`'s predictions before recalibration, in float32. The whitening is folded into a layer."""

    def __init__(self, ensemble: Ensemble) -> None:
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
        self._head, self._has_variance = HEADS[ensemble.head], ensemble.has_variance
        self._shift, self._scale = (statistic.float() for statistic in ensemble.targets)

    def __call__(self, inputs: Tensor) -> Distribution:
        """[B, in], or [E, B, in] with each member's own rows -> a distribution over [E, B, D]."""
        if not self._has_variance:
            return Point(self.means(inputs))
        return self._head.from_outputs(self._outputs(inputs)).affine(self._scale, self._shift)

    def means(self, inputs: Tensor) -> Tensor:
        return torch.addcmul(self._shift, self._head.mean_from(self._outputs(inputs)), self._scale)

    def _outputs(self, inputs: Tensor) -> Tensor:
        x = (inputs - self._centre).float().expand(len(self._scale), -1, -1)
        if x.is_cpu and x.shape[1] >= _ROWS_FOR_ONEDNN and torch.backends.mkldnn.is_available():
            return self._by_convolutions(x)
        *hidden, last = self._layers
        for weight, bias in hidden:
            x = self._activation(torch.baddbmm(bias, x, weight))
        return torch.baddbmm(last.bias, x, last.weight)

    def _by_convolutions(self, x: Tensor) -> Tensor:
        """A layer is a 1 × 1 convolution with a group for each member, over an image of B × 1 pixels.

        Torch leaves convolutions to oneDNN, which on AMD's cores is twice as fast as MKL's batched product.
        """
        members, rows, _ = x.shape
        image = x.transpose(0, 1).reshape(1, rows, 1, -1).permute(0, 3, 1, 2)
        for index, (weight, bias) in enumerate(self._kernels):
            image = self._activation(image) if index else image
            image = torch.mkldnn_convolution(image, weight, bias, (0, 0), (1, 1), (1, 1), members)
        return image.permute(0, 2, 3, 1).reshape(rows, members, -1).transpose(0, 1).contiguous()
