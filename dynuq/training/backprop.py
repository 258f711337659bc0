"""The hand-written gradients: an MLP's backward pass, and the default loss's.

In a step this small, autograd's copies and bookkeeping cost as much as a third of the time.
Autograd remains the reference that the tests compare these with, and serves every other loss.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import silu

from dynuq.distributions import Gaussian
from dynuq.network import Network

_aten = torch.ops.aten


class _Activation(NamedTuple):
    forward: Callable[[Tensor], Tensor]  # may overwrite z, if the derivative can be read off the output
    backward: Callable[[Tensor, Tensor], Tensor]  # (gradient, what is left in z), in place


_ACTIVATIONS = {
    "relu": _Activation(torch.relu_, lambda g, z: _aten.threshold_backward.grad_input(g, z, 0, grad_input=g)),
    "tanh": _Activation(torch.tanh_, lambda g, z: _aten.tanh_backward.grad_input(g, z, grad_input=g)),
    "silu": _Activation(silu, lambda g, z: _aten.silu_backward.grad_input(g, z, grad_input=g)),
}


class Backprop:
    """Forward and backward passes that read `parameters` [E, P] as they change.

    Only the products between hidden layers use `dtype`. The first layer must resolve small
    differences in the inputs, and the last small differences in the targets.
    """

    def __init__(self, network: Network, parameters: Tensor, dtype: torch.dtype) -> None:
        self._activation = _ACTIVATIONS[network.activation]
        self._layers = network.layers(parameters)
        self._dtypes = [parameters.dtype, *[dtype] * (len(self._layers) - 2), parameters.dtype]
        self._padding = parameters.new_zeros(len(parameters), network.padding)
        self._tape: list[tuple[Tensor, Tensor, Tensor]] = []

    def forward(self, inputs: Tensor) -> Tensor:
        """[E, B, in] -> [E, B, out]."""
        self._tape, z = [], inputs
        for index, ((weight, bias), dtype) in enumerate(zip(self._layers, self._dtypes, strict=True)):
            before = z.to(dtype)
            x = self._activation.forward(before) if index else before
            weight = weight.to(dtype)
            self._tape.append((before, x, weight))
            z = torch.bmm(x, weight).add_(bias.to(dtype))
        return z

    def backward(self, gradient: Tensor, out: Tensor) -> None:
        """From the gradient of `forward`'s result, write that of the parameters to `out` [E, P]."""
        pieces = [self._padding]
        while self._tape:
            before, x, weight = self._tape.pop()
            gradient = gradient.to(x.dtype)
            # A product with few columns is slow, and its transpose is not.
            narrow = weight.shape[2] < 16
            outer = torch.bmm(gradient.mT.contiguous(), x).mT if narrow else torch.bmm(x.mT, gradient)
            pieces = [outer.flatten(1), gradient.sum(1), *pieces]
            if self._tape:
                gradient = self._activation.backward(torch.bmm(gradient, weight.mT), before)
        torch.cat([piece.to(out.dtype) for piece in pieces], dim=1, out=out)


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
