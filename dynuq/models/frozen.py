"""An ensemble prepared for many small steps without gradients, where overhead rivals arithmetic."""

import torch
from torch import Tensor

from dynuq.distributions import HEADS, Distribution, Point
from dynuq.models.ensemble import Ensemble
from dynuq.models.member_predictor import own_rows
from dynuq.models.mlp import ACTIVATIONS, Layer


class FrozenEnsemble:
    """`Ensemble`'s predictions in float32, with the whitening folded into the first layer.

    Activations reuse one block of memory, so one object serves one thread.
    """

    def __init__(self, ensemble: Ensemble) -> None:
        (weight, bias), *rest = ensemble.layers
        mean, std = ensemble.inputs
        self._centre = mean[0]
        first = Layer(weight / std.mT, bias + (self._centre - mean) / std @ weight.double())
        self._layers = [Layer(*(part.float().contiguous() for part in layer)) for layer in (first, *rest)]
        self._activation = ACTIVATIONS[ensemble.mlp.activation]
        self._head, self._has_variance = HEADS[ensemble.head], ensemble.has_variance
        self._shift, self._scale = (statistic.float() for statistic in ensemble.targets)
        self._recalibration, self._floor = ensemble.recalibration, ensemble.floor.float()
        self._memory = self._shift.new_empty(0)
        self._buffers: dict[int, list[Tensor]] = {}

    def __call__(self, inputs: Tensor) -> Distribution:
        """[B, in], or [E, B, in] with each member's own rows -> a distribution over [E, B, D]."""
        if not self._has_variance:
            return Point(self.means(inputs))
        if self._recalibration and inputs.ndim == 3:
            # Recalibrating one member's prediction takes all the others' for the same row.
            return own_rows(self(inputs.flatten(0, 1)))
        members = self._head.from_outputs(self._outputs(inputs)).affine(self._scale, self._shift)
        return self._recalibration(members, self._floor) if self._recalibration else members

    def means(self, inputs: Tensor) -> Tensor:
        if self._recalibration:
            return self(inputs).mean
        return torch.addcmul(self._shift, self._head.mean_from(self._outputs(inputs)), self._scale)

    def _outputs(self, inputs: Tensor) -> Tensor:
        x = (inputs - self._centre).float().expand(len(self._scale), -1, -1)
        *hidden, last = self._layers
        for (weight, bias), out in zip(hidden, self._buffers_for(x.shape[1]), strict=True):
            x = self._activation(torch.bmm(x, weight, out=out).add_(bias))
        return torch.baddbmm(last.bias, x, last.weight)

    @torch.inference_mode(False)
    def _buffers_for(self, rows: int) -> list[Tensor]:
        """Layers take turns at two buffers."""
        if rows not in self._buffers:
            widths = [layer.bias.shape[2] for layer in self._layers[:-1]]
            cells = len(self._scale) * rows
            if self._memory.numel() < 2 * cells * max(widths):
                self._memory, self._buffers = self._shift.new_empty(2, cells * max(widths)), {}
            self._buffers[rows] = [
                self._memory[index % 2, : cells * width].view(-1, rows, width)
                for index, width in enumerate(widths)
            ]
        return self._buffers[rows]
