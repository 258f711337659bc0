"""An MLP's backward pass, written by hand.

In a step this small, autograd's copies and bookkeeping cost as much as a third of the time.
Autograd remains the reference that the tests compare it with.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dynuq.models.networks.ensemble import Ensemble
from dynuq.models.networks.mlp import Mlp
from dynuq.training.engine.fast.products import product

_aten = torch.ops.aten


class _Activation(NamedTuple):
    forward: Callable[[Tensor, Tensor], object]  # (z, out)
    backward: Callable[[Tensor, Tensor], object]  # (gradient, what `reads_output` says), in place
    reads_output: bool  # whether the derivative is read off the output, so that z need not be kept


def _bits(values: Tensor) -> Tensor:
    """View bf16 as integers. ReLU needs only the sign, and a CPU would convert bf16 before comparing."""
    return values.view(torch.int16) if values.dtype == torch.bfloat16 else values


_ACTIVATIONS = {
    "relu": _Activation(
        lambda z, out: torch.clamp_min(_bits(z), 0, out=_bits(out)),
        lambda g, x: _aten.threshold_backward.grad_input(_bits(g), _bits(x), 0, grad_input=_bits(g)),
        True,
    ),
    "tanh": _Activation(
        lambda z, out: torch.tanh(z, out=out),
        lambda g, x: _aten.tanh_backward.grad_input(g, x, grad_input=g),
        True,
    ),
    "silu": _Activation(
        lambda z, out: _aten.silu.out(z, out=out),
        lambda g, z: _aten.silu_backward.grad_input(g, z, grad_input=g),
        False,
    ),
}


class TunedForward:
    """A forward pass over batches of one size, which reads `parameters` [E, P] as they change.

    Activations are held as [E, units + 1, B], and the extra unit is always 1, so that one product applies a
    layer's weights and its bias. Buffers and their views are made once, since both are slow to make.

    Every product uses `dtype` but the first layer's, which must resolve small differences in the inputs.
    """

    def __init__(self, network: Mlp, parameters: Tensor, batch: int, dtype: torch.dtype) -> None:
        def buffer(units: int, dtype: torch.dtype = dtype) -> Tensor:
            return parameters.new_ones(len(parameters), units, batch, dtype=dtype)

        self._activation, rounds = _ACTIVATIONS[network.activation], dtype != parameters.dtype
        blocks = network.blocks(parameters)
        self._cast = [blocks[0], *(block.to(dtype) for block in blocks[1:])]
        self._to_round = list(zip(self._cast[1:], blocks[1:], strict=True)) if rounds else []
        inputs, *hidden, outputs = network.sizes
        self._x = [buffer(inputs + 1, parameters.dtype), *(buffer(size + 1) for size in hidden)]
        self._units = [x[:, :-1] for x in self._x]
        # bf16 kernels are quick only if their result is contiguous.
        in_place = self._activation.reads_output and not rounds
        self._z = [*(self._units[1:] if in_place else map(buffer, hidden)), buffer(outputs)]
        self._layers = [*map(product, (block.mT for block in self._cast), self._x, self._z)]
        self._inputs, self._outputs = self._units[0].mT, self._z[-1].mT
        self._keep: Sequence[Tensor] = ()

    def forward(self, inputs: Tensor, keep: Sequence[Tensor] = ()) -> Tensor:
        """[E, B, in] -> [E, B, out], which the next call may overwrite.

        Args:
            keep: For dropout, each hidden layer's factors [E, units, B].
        """
        self._inputs.copy_(inputs)
        self._keep = keep
        for rounded, block in self._to_round:
            rounded.copy_(block)
        for index, units in enumerate(self._units[1:]):
            self._layers[index]()
            self._activation.forward(self._z[index], units)
            if keep:
                units.mul_(keep[index])
        self._layers[-1]()
        return self._outputs.to(inputs.dtype)


def tuned_forward(ensemble: Ensemble, batch: int) -> Callable[[Tensor], Tensor]:
    return TunedForward(ensemble.mlp, ensemble.parameters, batch, torch.float32).forward


class Backprop(TunedForward):
    """With a backward pass, which writes the gradient of the parameters straight into `gradient` [E, P]."""

    def __init__(
        self, network: Mlp, parameters: Tensor, gradient: Tensor, batch: int, dtype: torch.dtype
    ) -> None:
        super().__init__(network, parameters, batch, dtype)
        self._read = self._units[1:] if self._activation.reads_output else self._z
        # Layers take turns with two buffers for the gradient of z, which keeps both in the cache.
        shapes = [(index % 2, z.shape) for index, z in enumerate(self._z)]
        buffers = {key: parameters.new_zeros(key[1], dtype=dtype) for key in set(shapes)}
        self._dz = [buffers[key] for key in shapes]
        self._d_outputs = self._dz[-1].mT
        self._to_weights = [*map(product, self._x, (dz.mT for dz in self._dz), network.blocks(gradient))]
        self._to_units = [*map(product, (block[:, :-1] for block in self._cast[1:]), self._dz[1:], self._dz)]

    def backward(self, gradient: Tensor, passing: Tensor | None = None) -> None:
        """From the gradient of `forward`'s result, write that of the parameters.

        Args:
            passing: [E, 1, out], true for the outputs whose gradient goes on to the hidden layers.
        """
        self._d_outputs.copy_(gradient)
        self._to_weights[-1]()
        if passing is not None:
            self._d_outputs.mul_(passing)
        for index in reversed(range(len(self._to_units))):
            self._to_units[index]()
            if self._keep:
                self._units[index + 1].div_(self._keep[index].clamp(min=1))  # undo dropout's scaling
                self._dz[index].mul_(self._keep[index])
            self._activation.backward(self._dz[index], self._read[index])
            self._to_weights[index]()
