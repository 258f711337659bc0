from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from dynuq.distributions.base import Distribution
from dynuq.errors import InputError


@dataclass(eq=False)
class Point(Distribution):
    """All mass on the mean: what a network trained with MSE predicts."""

    mean: Tensor

    outputs = 1
    has_density = False

    @property
    def variance(self) -> Tensor:  # type: ignore[override]
        return torch.zeros_like(self.mean)

    @classmethod
    def from_outputs(cls, outputs: Tensor) -> Self:
        return cls(outputs)

    @classmethod
    def affine_outputs(cls, scale: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
        return scale, shift

    def affine(self, scale: Tensor, shift: Tensor) -> Self:
        return type(self)(self.mean * scale + shift)

    def adjusted(self, shift: Tensor, factor: Tensor, tails: Tensor, floor: Tensor) -> Self:
        return type(self)(self.mean + shift)

    def log_prob(self, value: Tensor) -> Tensor:
        raise InputError("a model trained with MSE has no variance, and so no likelihood. Use beta-nll.")

    def cdf(self, value: Tensor) -> Tensor:
        return (value >= self.mean).to(self.mean.dtype)

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        return self.mean
