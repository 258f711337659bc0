"""The hand-written gradients: an MLP's backward pass, and the default loss's.

In a step this small, autograd's copies and bookkeeping cost as much as a third of the time.
Autograd remains the reference that the tests compare these with, and serves every other loss.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from dynuq.distributions import Gaussian
from dynuq.network import Layer, Network

_aten = torch.ops.aten


class _Activation(NamedTuple):
    forward: Callable[[Tensor, Tensor], object]  # (z, out)
    backward: Callable[[Tensor, Tensor], object]  # (gradient, z), in place
    in_place: bool  # whether `out` may be z, because the derivative can be read off the output


_ACTIVATIONS = {
    "relu": _Activation(
        lambda z, out: z.relu_(),
        lambda g, z: _aten.threshold_backward.grad_input(g, z, 0, grad_input=g),
        True,
    ),
    "tanh": _Activation(
        lambda z, out: z.tanh_(), lambda g, z: _aten.tanh_backward.grad_input(g, z, grad_input=g), True
    ),
    "silu": _Activation(
        lambda z, out: _aten.silu.out(z, out=out),
        lambda g, z: _aten.silu_backward.grad_input(g, z, grad_input=g),
        False,
    ),
}


class Backprop:
    """Forward and backward passes over batches of one size, which read `parameters` [E, P] as they change.

    Every product uses `dtype` but the first layer's, which must resolve small differences in the inputs.
    Large tensors are allocated once: a fresh one may lie in another core's cache, and is slow to write.
    """

    def __init__(self, network: Network, parameters: Tensor, batch: int, dtype: torch.dtype) -> None:
        def buffer(*shape: int, dtype: torch.dtype = dtype) -> Tensor:
            return parameters.new_zeros(len(parameters), *shape, dtype=dtype)

        self._activation, self._parameters = _ACTIVATIONS[network.activation], parameters
        self._layers = network.layers(parameters)
        self._rounds = dtype != parameters.dtype
        self._cast = (
            [Layer(*(buffer(*t.shape[1:]) for t in layer)) for layer in self._layers[1:]]
            if self._rounds
            else self._layers[1:]
        )
        self._z = [buffer(batch, size) for size in network.sizes[1:]]
        self._x = self._z[:-1] if self._activation.in_place else [*map(torch.zeros_like, self._z[:-1])]
        self._first = buffer(batch, network.sizes[1], dtype=parameters.dtype) if self._rounds else self._z[0]
        self._gradients = [*map(torch.zeros_like, self._z[:-1])]
        self._outer = [buffer(*layer.weight.shape[1:]) for layer in self._layers]
        self._padding = buffer(network.padding)
        self._flat = buffer(parameters.shape[1])

    def forward(self, inputs: Tensor) -> Tensor:
        """[E, B, in] -> [E, B, out], which the next call may overwrite."""
        self._inputs = inputs
        torch.bmm(inputs, self._layers[0].weight, out=self._first).add_(self._layers[0].bias)
        if self._rounds:
            self._z[0].copy_(self._first)
            for rounded, layer in zip(self._cast, self._layers[1:], strict=True):
                rounded.weight.copy_(layer.weight)
                rounded.bias.copy_(layer.bias)
        for index, (weight, bias) in enumerate(self._cast):
            self._activation.forward(self._z[index], self._x[index])
            torch.bmm(self._x[index], weight, out=self._z[index + 1]).add_(bias)
        return self._z[-1].to(inputs.dtype)

    def backward(self, gradient: Tensor, out: Tensor, passing: Tensor | None = None) -> None:
        """From the gradient of `forward`'s result, write that of the parameters to `out` [E, P].

        Args:
            passing: [E, 1, out], true for the outputs whose gradient goes on to the hidden layers.
        """
        pieces, dtype = [self._padding], self._z[0].dtype
        gradient = gradient.to(dtype)
        for index in reversed(range(len(self._layers))):
            x = self._x[index - 1] if index else self._inputs.to(dtype)
            if gradient.shape[2] < 16:  # a product with few columns is slow, and its transpose is not
                outer = torch.bmm(gradient.mT.contiguous(), x).mT
            else:
                outer = torch.bmm(x.mT, gradient, out=self._outer[index])
            pieces = [outer.flatten(1), gradient.sum(1), *pieces]
            if passing is not None and index == len(self._layers) - 1:
                gradient = gradient * passing
            if index:
                gradient = torch.bmm(
                    gradient, self._cast[index - 1].weight.mT, out=self._gradients[index - 1]
                )
                self._activation.backward(gradient, self._z[index - 1])
        if self._rounds:
            out.copy_(torch.cat(pieces, dim=1, out=self._flat))
        else:
            torch.cat(pieces, dim=1, out=out)


def beta_nll_gradient(outputs: Tensor, targets: Tensor, beta: Tensor) -> Tensor:
    """Of the summed β-NLL, with respect to a Gaussian head's `outputs` (equations 10 and 11)."""
    mean, raw = (half.contiguous() for half in outputs.chunk(2, dim=-1))
    variance = Gaussian.variance_from(raw)
    error = mean - targets
    weight = variance.log().mul_(beta - 1).exp_()  # σ^(2β - 2), faster than `pow`
    of_mean = error * weight
    of_variance = weight.addcdiv_(error.mul_(of_mean), variance, value=-1)
    slope = raw.clamp(min=Gaussian.LOWEST_RAW).sigmoid_()  # of softplus
    return torch.cat([of_mean, of_variance.mul_(slope).mul_(0.5)], dim=-1)
