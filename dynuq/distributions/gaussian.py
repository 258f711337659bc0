import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from dynuq.distributions.base import Distribution, draw
from dynuq.distributions.student_t import StudentT


@dataclass(eq=False)
class Gaussian(Distribution):
    mean: Tensor
    variance: Tensor

    outputs = 2
    mean_comes_first = True

    @property
    def squared_scale(self) -> Tensor:  # type: ignore[override]
        return self.variance

    @classmethod
    def from_outputs(cls, outputs: Tensor) -> Self:
        mean, raw = outputs.chunk(2, dim=-1)
        return cls(mean, cls.variance_from(raw))

    def affine(self, scale: Tensor, shift: Tensor) -> Self:
        return type(self)(torch.addcmul(shift, self.mean, scale), self.variance * scale.square())

    def adjusted(self, shift: Tensor, factor: Tensor, tails: Tensor, floor: Tensor) -> Distribution:
        df = StudentT.df_from(tails).expand_as(self.mean)
        return StudentT(self.mean + shift, torch.maximum(self.variance * factor, floor), df)

    def log_prob(self, value: Tensor) -> Tensor:
        squared = (value - self.mean).square() / self.variance
        return -0.5 * (squared + self.variance.log() + math.log(2 * math.pi))

    def cdf(self, value: Tensor) -> Tensor:
        return torch.special.ndtr((value - self.mean) / self.variance.sqrt())

    def distance(self, value: Tensor) -> Tensor:
        """E|X - value|."""
        error, width = value - self.mean, (2 * self.variance).sqrt()
        return error * (error / width).erf() + width / math.sqrt(math.pi) * (-((error / width) ** 2)).exp()

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        return self.sample_from(draw(torch.randn, self.mean.shape, generator, self.mean))

    def sample_from(self, normals: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return torch.addcmul(self.mean, self.variance.sqrt(), normals)
