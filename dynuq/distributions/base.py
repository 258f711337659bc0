from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.nn.functional import softplus

VARIANCE_FLOOR = 1e-8
"""The least variance, in whitened units (the β-NLL paper's). It caps the LL, so it is part of the score."""

VARIANCE_CEILING = 1e3

NEUTRAL_TAILS = -2.0  # nearly Gaussian, yet free to move


class Distribution(ABC):
    """Independent scalar distributions, one for each element of `mean`.

    A subclass is a dataclass of tensors whose leading dimensions are those of `mean`.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    outputs: ClassVar[int]
    """Network outputs for each target."""

    mean_comes_first: ClassVar[bool] = False
    """Whether a network's first D outputs are the mean."""

    has_density: ClassVar[bool] = True

    LOWEST_RAW: ClassVar[float] = -40.0
    """Below this an output makes no difference beside the floor, only subnormal numbers, which are slow."""

    mean: Tensor
    variance: Tensor
    squared_scale: Tensor
    """What the variance floor bounds. With heavy tails it is less than the variance."""

    @property
    def centre(self) -> Tensor:
        """Where most of the mass lies. Only a skewed distribution's differs from its mean."""
        return self.mean

    @classmethod
    @abstractmethod
    def from_outputs(cls, outputs: Tensor) -> Self:
        """Read a network's last layer, [..., cls.outputs · D], in whitened units."""

    @classmethod
    def mean_from(cls, outputs: Tensor) -> Tensor:
        if cls.mean_comes_first:
            return outputs[..., : outputs.shape[-1] // cls.outputs]
        return cls.from_outputs(outputs).mean

    @classmethod
    def variance_from(cls, raw: Tensor) -> Tensor:
        return softplus(raw.clamp(cls.LOWEST_RAW, VARIANCE_CEILING)) + VARIANCE_FLOOR

    @classmethod
    def affine_outputs(cls, scale: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
        """The gain and offset of each network output that come nearest to `affine`.

        These are for a mean and a variance: exact for the mean, and for variances well below 1.
        """
        return torch.cat([scale, torch.ones_like(scale)], -1), torch.cat([shift, 2 * scale.log()], -1)

    @abstractmethod
    def affine(self, scale: Tensor, shift: Tensor) -> Self:
        """The distribution of `scale` · X + `shift`, for a positive scale."""

    def moved(self, shift: Tensor) -> Self:
        """The distribution of X + `shift`."""
        return self.affine(self.mean.new_ones(1), shift.to(self.mean.dtype))

    @abstractmethod
    def adjusted(self, shift: Tensor, factor: Tensor, tails: Tensor, floor: Tensor) -> "Distribution":
        """Moved by `shift`, with squared scales times `factor` but at least `floor`, and Student-t tails.

        `tails` is as `StudentT.df_from` takes it: at `NEUTRAL_TAILS` the tails stay much as they are.
        """

    @abstractmethod
    def log_prob(self, value: Tensor) -> Tensor: ...

    def weighted_nll(self, value: Tensor, beta: float | Tensor) -> Tensor:
        """β-NLL: the NLL times variance^β, a weight that passes no gradient."""
        return -self.log_prob(value) * self.variance.detach() ** beta

    @abstractmethod
    def cdf(self, value: Tensor) -> Tensor: ...

    @abstractmethod
    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        """One draw of each element, differentiable in the parameters."""

    def sample_from(self, normals: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """As `sample`, but each draw rises with its standard normal number, and shares its correlations."""
        raise NotImplementedError(f"{type(self).__name__} cannot draw noise that persists from step to step.")

    @classmethod
    def join(cls, parts: Sequence[Self], dim: int) -> Self:
        return cls(*(torch.cat([getattr(part, each.name) for part in parts], dim) for each in fields(cls)))

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        """Index, reshape or move every parameter alike."""
        return replace(self, **{each.name: function(getattr(self, each.name)) for each in fields(self)})


def draw(
    sampler: Callable[..., Tensor], shape: Sequence[int], generator: torch.Generator | None, like: Tensor
) -> Tensor:
    """`torch.rand` or `torch.randn`, the same whatever torch's defaults. The generator may be anywhere."""
    device = generator.device if generator else like.device
    return sampler(tuple(shape), generator=generator, device=device, dtype=torch.float32).to(like)
