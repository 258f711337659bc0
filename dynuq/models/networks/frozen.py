"""Ensembles prepared for many small steps without gradients, where overhead rivals arithmetic."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from dynuq.distributions import HEADS, Distribution, Gaussian, Point
from dynuq.models.networks.ensemble import Ensemble
from dynuq.models.networks.mlp import ACTIVATIONS, Layer
from dynuq.models.networks.student import Student, place
from dynuq.models.networks.whitening import Scaling


class FrozenEnsemble(Ensemble):
    """The same predictions of the built-in network, in float32, with what is constant folded into layers."""

    def __init__(self, ensemble: Ensemble) -> None:
        super().__init__(**vars(replace(ensemble, targets=Scaling(*(x.float() for x in ensemble.targets)))))
        (mean, std), (shift, scale), head = self.inputs, self.targets, HEADS[self.head]
        layers = [Layer(weight.double(), bias.double()) for weight, bias in self.layers]
        self._weights = [(layers[0].weight / std.mT).float(), *(each.weight.float() for each in layers[1:])]
        self._is_relu = self.mlp.activation == "relu"
        # Inputs are centred in their own dtype, so that a large offset costs no digits.
        self._centres = {dtype: mean[0].to(dtype) for dtype in (torch.float32, torch.float64)}
        self._biases = {
            dtype: self._folded(layers, (centre - mean) / std) for dtype, centre in self._centres.items()
        }
        if head.mean_comes_first and self.mlp.sizes[-1] == head.outputs * scale.shape[-1]:
            self._mean_weight = head.mean_from(self._weights[-1]) * scale
            self._mean_biases = {
                dtype: head.mean_from(biases[-1]) * scale + shift for dtype, biases in self._biases.items()
            }

    def _folded(self, layers: list[Layer], missing: Tensor) -> list[Tensor]:
        """Each layer's bias makes up for what is `missing` from its inputs.

        After a ReLU that is the last bias, since relu(z + b) = max(z, -b) + b, and the maximum is one pass.
        """
        biases = []
        for weight, bias in layers:
            biases.append(bias + missing @ weight)
            missing = biases[-1] * self._is_relu
        sign = -1 if self._is_relu else 1
        return [*(sign * each.float() for each in biases[:-1]), biases[-1].float()]

    @cached_property
    def floor(self) -> Tensor:
        return super().floor

    def outputs(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self._biases[inputs.dtype][-1], self._units(inputs), self._weights[-1])

    def means(self, inputs: Tensor) -> Tensor:
        """Where the head allows it, the outputs for the variance are never computed."""
        head, (shift, scale) = HEADS[self.head], self.targets
        if not head.mean_comes_first:
            return torch.addcmul(shift, head.mean_from(self.outputs(inputs)), scale)
        return torch.baddbmm(self._mean_biases[inputs.dtype], self._units(inputs), self._mean_weight)

    def _uncalibrated(self, inputs: Tensor) -> Distribution:
        if not self.has_variance:
            return Point(self.means(inputs))
        return HEADS[self.head].from_outputs(self.outputs(inputs)).affine(self.targets.std, self.targets.mean)

    def _units(self, inputs: Tensor) -> Tensor:
        """[E, B, units], which the last layer takes."""
        x = (inputs - self._centres[inputs.dtype]).float().expand(len(self.parameters), -1, -1)
        for weight, bias in zip(self._weights[:-1], self._biases[inputs.dtype], strict=False):
            if self._is_relu:
                x = torch.bmm(x, weight).clamp_min_(bias)
            else:
                x = ACTIVATIONS[self.mlp.activation](torch.baddbmm(bias, x, weight))
        return x


class FrozenStudent(Ensemble):
    """A student, whose one pass over a row tells all that its members would."""

    def __init__(self, ensemble: Ensemble) -> None:
        super().__init__(**vars(ensemble))
        assert isinstance(self.network, Student)
        self._perceptron = FrozenEnsemble(replace(ensemble.select([0]), network=self.network.mlp))
        self._floor = self.floor[0].float()
        self._shift, self._scale = (each[0].float() for each in self.targets)

    def one_member(self, inputs: Tensor, member: Tensor) -> tuple[Distribution, Tensor]:
        """[B, in] and [B] -> that member's distribution of each row [B, D], and the epistemic variance."""
        mean, noise, spread = self._perceptron.outputs(inputs)[0].chunk(3, dim=-1)
        middle = Gaussian(mean, Gaussian.variance_from(noise)).affine(self._scale, self._shift)
        spread = Gaussian.variance_from(spread) * self._scale
        apart, epistemic = place(self.buffers.index_select(0, member), mean) * spread, spread.square()
        if not self.recalibration:
            return Gaussian(middle.mean + apart, middle.variance), epistemic
        growth, factor, tails = self.recalibration.factors(middle.variance + epistemic)
        growth = growth + 1
        return middle.adjusted(apart * growth, factor, tails, self._floor), epistemic * growth.square()
