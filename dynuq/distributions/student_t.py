import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from dynuq.distributions.base import NEUTRAL_TAILS, Distribution, draw

LEAST_DF, MOST_DF = 2.1, 200.0
"""Above 2 the variance is finite. At 200 the distribution is as good as Gaussian."""

_SPAN = 1 / LEAST_DF - 1 / MOST_DF


@dataclass(eq=False)
class StudentT(Distribution):
    """Student's t, with `df` degrees of freedom. The variance floor bounds its squared scale."""

    mean: Tensor
    squared_scale: Tensor
    df: Tensor

    outputs = 3
    mean_comes_first = True

    @property
    def variance(self) -> Tensor:  # type: ignore[override]
        return self.squared_scale * self.df / (self.df - 2)

    @staticmethod
    def df_from(raw: Tensor) -> Tensor:
        """1/ν, on which the shape depends evenly, runs between its bounds as a sigmoid."""
        return 1 / (1 / MOST_DF + _SPAN * raw.sigmoid())

    @classmethod
    def from_outputs(cls, outputs: Tensor) -> Self:
        mean, raw_scale, raw_df = outputs.chunk(3, dim=-1)
        return cls(mean, cls.variance_from(raw_scale), cls.df_from(raw_df))

    @classmethod
    def affine_outputs(cls, scale: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
        gain, offset = super().affine_outputs(scale, shift)
        return pad(gain, (0, scale.shape[-1]), value=1.0), pad(offset, (0, scale.shape[-1]))

    def affine(self, scale: Tensor, shift: Tensor) -> Self:
        return type(self)(
            torch.addcmul(shift, self.mean, scale), self.squared_scale * scale.square(), self.df
        )

    def adjusted(self, shift: Tensor, factor: Tensor, tails: Tensor, floor: Tensor) -> Self:
        raw = ((1 / self.df - 1 / MOST_DF) / _SPAN).logit(eps=1e-2)
        df = self.df_from(raw + tails - NEUTRAL_TAILS)
        return type(self)(self.mean + shift, torch.maximum(self.squared_scale * factor, floor), df)

    def log_prob(self, value: Tensor) -> Tensor:
        half, width = self.df / 2, self.df * self.squared_scale
        peak = (half + 0.5).lgamma() - half.lgamma() - 0.5 * (math.pi * width).log()
        return peak - (half + 0.5) * ((value - self.mean).square() / width).log1p()

    def weighted_nll(self, value: Tensor, beta: float | Tensor) -> Tensor:
        """The mean's gradient is β-NLL's under the variance that the row itself suggests.

        Under one weight for all, the tails would take the hard rows, and the mean would never learn them.
        """
        squared = (value - self.mean).square()
        suggested = ((self.df * self.squared_scale + squared) / (self.df + 1)).detach()
        shape = replace(self, mean=self.mean.detach()).log_prob(value)
        return 0.5 * squared * _power(suggested, beta - 1) - shape * _power(self.squared_scale.detach(), beta)

    def cdf(self, value: Tensor) -> Tensor:
        """By scipy, since torch has no incomplete beta function. It passes no gradient."""
        from scipy.special import stdtr

        t = (value - self.mean) / self.squared_scale.sqrt()
        return torch.from_numpy(stdtr(self.df.numpy(force=True), t.numpy(force=True))).to(t)

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        """By Bailey's polar method, which needs no rejection."""
        turn, tail = draw(torch.rand, (2, *self.mean.shape), generator, self.mean)
        radius = self.df * (-2 / self.df * (-tail).log1p()).expm1()
        return (
            self.mean + self.squared_scale.sqrt() * radius.clamp(min=1e-20).sqrt() * (math.tau * turn).cos()
        )

    def sample_from(self, normals: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """The same method, from the point in the plane that `normals` make with a second, fresh number."""
        squared = (normals.square() + draw(torch.randn, normals.shape, generator, normals).square()).clamp(
            min=1e-20
        )
        stretch = self.df * (squared / self.df).expm1() / squared
        return torch.addcmul(self.mean, (self.squared_scale * stretch).sqrt(), normals)


def _power(base: Tensor, exponent: float | Tensor) -> Tensor:
    return (base.log() * exponent).exp()  # faster than `pow`
