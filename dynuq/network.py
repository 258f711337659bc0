"""E networks as one batched MLP."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, silu

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": torch.relu_, "silu": silu, "tanh": torch.tanh_}


class Layer(NamedTuple):
    weight: Tensor  # [E, in, out]
    bias: Tensor  # [E, 1, out]


@dataclass(frozen=True)
class Network:
    """An MLP's shape. The parameters are kept apart from it, as [E, P] with one row a member.

    Whatever is a member's own (clipping, a learning rate, its best weights) is then an operation on a row.

    Attributes:
        sizes: Inputs, the units of each hidden layer, outputs.
    """

    sizes: tuple[int, ...]
    activation: str

    @property
    def parameter_count(self) -> int:
        return sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(self.sizes))

    @property
    def padding(self) -> int:
        """Zeros that end a row. Vectorised kernels round a ragged end differently, and rows of whole
        vectors have none, so a member's result is the same however its neighbours are grouped."""
        return -self.parameter_count % 64

    def initial_parameters(self, generator: torch.Generator) -> Tensor:
        """One member's [P], uniform within ±1/√fan-in like `torch.nn.Linear`."""
        layers = [
            (2 * torch.rand((fan_in + 1) * fan_out, generator=generator) - 1) / math.sqrt(fan_in)
            for fan_in, fan_out in pairwise(self.sizes)
        ]
        return torch.cat([*layers, torch.zeros(self.padding)])

    def layers(self, parameters: Tensor) -> list[Layer]:
        """Views of `parameters` [E, P]."""
        layers, start = [], 0
        for fan_in, fan_out in pairwise(self.sizes):
            block = parameters[:, start : start + (fan_in + 1) * fan_out].unflatten(1, (fan_in + 1, fan_out))
            layers.append(Layer(block[:, :-1], block[:, -1:]))
            start += (fan_in + 1) * fan_out
        return layers

    def pack(self, layers: Sequence[Layer]) -> Tensor:
        """The inverse of `layers`."""
        return pad(
            torch.cat([tensor.flatten(1) for layer in layers for tensor in layer], dim=1), (0, self.padding)
        )

    def __call__(self, layers: Sequence[Layer], inputs: Tensor) -> Tensor:
        """[E, B, in] -> [E, B, out]."""
        *hidden, last = layers
        for weight, bias in hidden:
            inputs = ACTIVATIONS[self.activation](torch.baddbmm(bias, inputs, weight))
        return torch.baddbmm(last.bias, inputs, last.weight)
