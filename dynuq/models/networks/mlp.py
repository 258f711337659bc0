"""The built-in network: E multilayer perceptrons, as one batched product a layer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad, silu

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": torch.relu_, "silu": silu, "tanh": torch.tanh_}


class Layer(NamedTuple):
    weight: Tensor  # [E, in, out]
    bias: Tensor  # [E, 1, out]


@dataclass(frozen=True)
class Mlp:
    """A `Network` without buffers.

    Attributes:
        sizes: Inputs, the units of each hidden layer, outputs.
        initialization: "torch" draws as `torch.nn.Linear` does. "xavier" and "lecun" start biases at zero.
        dropout: The share of the hidden units that each row loses in a training pass.
    """

    sizes: tuple[int, ...]
    activation: str
    initialization: str = "torch"
    dropout: float = 0.0

    def __call__(
        self, parameters: Tensor, buffers: Tensor, inputs: Tensor, generators: Sequence[torch.Generator] = ()
    ) -> Tensor:
        layers = self.layers(parameters)
        units = self.hidden(layers, inputs, self.dropout_factors(generators, inputs.shape[1], inputs.device))
        return torch.baddbmm(layers[-1].bias, units, layers[-1].weight)

    def bound(self, parameters: Tensor, buffers: Tensor) -> Callable[[Tensor], Tensor]:
        layers = self.layers(parameters)
        return lambda inputs: torch.baddbmm(layers[-1].bias, self.hidden(layers, inputs), layers[-1].weight)

    def hidden(self, layers: Sequence[Layer], inputs: Tensor, keep: Sequence[Tensor] = ()) -> Tensor:
        """[E, B, in] -> the last hidden layer's [E, B, units]. `keep` are `dropout_factors`."""
        for index, (weight, bias) in enumerate(layers[:-1]):
            inputs = ACTIVATIONS[self.activation](torch.baddbmm(bias, inputs, weight))
            inputs = inputs * keep[index].mT if keep else inputs
        return inputs

    def dropout_factors(
        self, generators: Sequence[torch.Generator], batch: int, device: torch.device
    ) -> Sequence[Tensor]:
        """For each hidden layer, [E, units, B]: zero, or what keeps a unit's mean as it is."""
        if not (self.dropout and generators):
            return ()
        shape = (len(self.sizes) - 2, self.sizes[1], batch)
        draws = torch.stack(
            [torch.rand(shape, generator=own, dtype=torch.float32) for own in generators], dim=1
        )
        return draws.ge_(self.dropout).div_(1 - self.dropout).to(device).unbind()

    def initial_weights(self, generators: Sequence[torch.Generator]) -> tuple[Tensor, Tensor]:
        return torch.stack([*map(self.initial_parameters, generators)]), no_buffers(len(generators))

    def select(self, members: slice | list[int]) -> Self:
        return self

    def silenced(self, parameters: Tensor, outputs: Tensor) -> tuple[Self, Tensor]:
        *hidden, last = self.layers(parameters)
        gain = (~outputs).to(parameters)
        return self, self.pack([*hidden, Layer(last.weight * gain, last.bias * gain)])

    def silent_outputs(self, parameters: Tensor) -> Tensor:
        return (self.layers(parameters)[-1].weight == 0).flatten(0, 1).all(0)

    @property
    def parameter_count(self) -> int:
        return sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(self.sizes))

    @property
    def padding(self) -> int:
        """The zeros that fill a row up to a multiple of 64.

        Vectorised kernels round the last few elements of a tensor differently. With padded rows no member has
        such elements, so its result is the same however the members are grouped.
        """
        return -self.parameter_count % 64

    def initial_parameters(self, generator: torch.Generator) -> Tensor:
        """One member's [P]."""
        parameters = torch.zeros(1, self.parameter_count + self.padding, dtype=torch.float32)
        for (block,), (fan_in, fan_out) in zip(self.blocks(parameters), pairwise(self.sizes), strict=True):
            if self.initialization == "lecun":
                block[:-1].normal_(0, 1 / math.sqrt(fan_in), generator=generator)
            elif self.initialization == "xavier":
                block[:-1].uniform_(-1, 1, generator=generator).mul_(math.sqrt(6 / (fan_in + fan_out)))
            else:
                block.uniform_(-1, 1, generator=generator).div_(math.sqrt(fan_in))
        return parameters[0]

    def blocks(self, parameters: Tensor) -> list[Tensor]:
        """Views [E, in + 1, out] of `parameters` [E, P]: each layer's weights, and below them its bias."""
        shapes = [(fan_in + 1, fan_out) for fan_in, fan_out in pairwise(self.sizes)]
        *pieces, _ = parameters.split([*map(math.prod, shapes), self.padding], dim=1)
        return [piece.unflatten(1, shape) for piece, shape in zip(pieces, shapes, strict=True)]

    def layers(self, parameters: Tensor) -> list[Layer]:
        """Views of `parameters` [E, P]."""
        return [Layer(*block.split([block.shape[1] - 1, 1], dim=1)) for block in self.blocks(parameters)]

    def pack(self, layers: Sequence[Layer]) -> Tensor:
        """The inverse of `layers`."""
        return pad(
            torch.cat([tensor.flatten(1) for layer in layers for tensor in layer], dim=1), (0, self.padding)
        )


def no_buffers(members: int) -> Tensor:
    return torch.zeros(members, 0, dtype=torch.uint8, device="cpu")
