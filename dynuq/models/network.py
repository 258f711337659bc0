"""E networks as one batched MLP."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, silu

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": torch.relu_, "silu": silu, "tanh": torch.tanh_}


class Layer(NamedTuple):
    weight: Tensor  # [E, in, out]
    bias: Tensor  # [E, 1, out]


@dataclass(frozen=True)
class Mlp:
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

    def initial_parameters(self, generator: torch.Generator, scheme: str = "torch") -> Tensor:
        """One member's [P]: as `torch.nn.Linear` draws them, or by "xavier" or "lecun" with zero biases."""
        parameters = torch.zeros(1, self.parameter_count + self.padding, dtype=torch.float32)
        for (block,), (fan_in, fan_out) in zip(self.blocks(parameters), pairwise(self.sizes), strict=True):
            if scheme == "lecun":
                block[:-1].normal_(0, 1 / math.sqrt(fan_in), generator=generator)
            elif scheme == "xavier":
                block[:-1].uniform_(-1, 1, generator=generator).mul_(math.sqrt(6 / (fan_in + fan_out)))
            else:
                block.uniform_(-1, 1, generator=generator).div_(math.sqrt(fan_in))
        return parameters[0]

    def blocks(self, parameters: Tensor) -> list[Tensor]:
        """Views [E, in + 1, out] of `parameters` [E, P]: each layer's weights, and below them its bias."""
        shapes = [(fan_in + 1, fan_out) for fan_in, fan_out in pairwise(self.sizes)]
        starts = accumulate(map(math.prod, shapes), initial=0)
        return [
            parameters[:, start:stop].unflatten(1, shape)
            for shape, (start, stop) in zip(shapes, pairwise(starts), strict=True)
        ]

    def layers(self, parameters: Tensor) -> list[Layer]:
        """Views of `parameters` [E, P]."""
        return [Layer(block[:, :-1], block[:, -1:]) for block in self.blocks(parameters)]

    def pack(self, layers: Sequence[Layer]) -> Tensor:
        """The inverse of `layers`."""
        return pad(
            torch.cat([tensor.flatten(1) for layer in layers for tensor in layer], dim=1), (0, self.padding)
        )

    def __call__(self, layers: Sequence[Layer], inputs: Tensor) -> Tensor:
        """[E, B, in] -> [E, B, out]."""
        return torch.baddbmm(layers[-1].bias, self.hidden(layers, inputs), layers[-1].weight)

    def hidden(self, layers: Sequence[Layer], inputs: Tensor) -> Tensor:
        """[E, B, in] -> the last hidden layer's [E, B, units]."""
        for weight, bias in layers[:-1]:
            inputs = ACTIVATIONS[self.activation](torch.baddbmm(bias, inputs, weight))
        return inputs
