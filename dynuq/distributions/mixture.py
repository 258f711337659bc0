from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from dynuq.distributions.base import Distribution, draw
from dynuq.distributions.gaussian import Gaussian

COMPONENTS = 3


@dataclass(eq=False)
class Mixture(Distribution):
    """A mixture for each element, which can say that a contact either happens or does not.

    Both attributes are [..., D, K]. As a head it has three Gaussian components.
    """

    log_weights: Tensor
    components: Distribution

    outputs = 3 * COMPONENTS

    @property
    def mean(self) -> Tensor:  # type: ignore[override]
        return self._average(self.components.mean)

    @property
    def variance(self) -> Tensor:  # type: ignore[override]
        return self._average(
            self.components.variance + (self.components.mean - self.mean[..., None]).square()
        )

    @property
    def squared_scale(self) -> Tensor:  # type: ignore[override]
        return self._likeliest(self.components.squared_scale)

    @property
    def centre(self) -> Tensor:
        return self._likeliest(self.components.mean)

    @classmethod
    def from_outputs(cls, outputs: Tensor) -> Self:
        # The components lie first in memory, because sums over a short last axis are slow.
        blocks = outputs.unflatten(-1, (3, COMPONENTS, -1)).movedim((-3, -2), (0, 1)).contiguous()
        logits, means, raw = blocks.unbind()
        log_weights = logits.log_softmax(0).clamp(min=Gaussian.LOWEST_RAW)
        log_weights, means, variances = (
            x.movedim(0, -1) for x in (log_weights, means, Gaussian.variance_from(raw))
        )
        return cls(log_weights, Gaussian(means, variances))

    @classmethod
    def affine_outputs(cls, scale: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
        scale, shift = scale.tile(COMPONENTS), shift.tile(COMPONENTS)
        gain, offset = super().affine_outputs(scale, shift)
        return torch.cat([torch.ones_like(scale), gain], -1), torch.cat([torch.zeros_like(shift), offset], -1)

    def affine(self, scale: Tensor, shift: Tensor) -> Self:
        return type(self)(self.log_weights, self.components.affine(scale[..., None], shift[..., None]))

    def adjusted(self, shift: Tensor, factor: Tensor, tails: Tensor, floor: Tensor) -> Self:
        each = (x[..., None] for x in (shift, factor, tails, floor))
        return type(self)(self.log_weights, self.components.adjusted(*each))

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.log_weights + self.components.log_prob(value[..., None])).logsumexp(-1)

    def weighted_nll(self, value: Tensor, beta: float | Tensor) -> Tensor:
        """Each component gets β-NLL by its own variance, on its share of the row.

        At β = 0 the gradient is the NLL's. Under one weight for all, a wide component would take the
        hard rows and learn nothing from them.
        """
        own, beta = self.components.log_prob(value[..., None]), torch.as_tensor(beta).to(value)
        with torch.no_grad():
            joint = self.log_weights + own
            shares = (joint - joint.logsumexp(-1, keepdim=True)).clamp(min=Gaussian.LOWEST_RAW).exp()
            weights = (self.components.variance.log() * beta[..., None]).exp()
            overall = self._average(weights)[..., None]
        return -(shares * (weights * own + overall * self.log_weights)).sum(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._average(self.components.cdf(value[..., None]))

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        return self._drawn_component(generator).sample(generator)

    def sample_from(self, normals: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return self._drawn_component(generator).sample_from(normals, generator)

    def _drawn_component(self, generator: torch.Generator | None) -> Distribution:
        """No gradient passes through the choice."""
        below = self.log_weights[..., :-1].exp().cumsum(-1)
        uniform = draw(torch.rand, (*below.shape[:-1], 1), generator, below)
        chosen = (uniform >= below).sum(-1, keepdim=True)
        return self.components.map(lambda x: x.gather(-1, chosen)[..., 0])

    @classmethod
    def join(cls, parts: Sequence[Self], dim: int) -> Self:
        components = [part.components for part in parts]
        return cls(torch.cat([part.log_weights for part in parts], dim), components[0].join(components, dim))

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(function(self.log_weights), self.components.map(function))

    def _likeliest(self, values: Tensor) -> Tensor:
        return values.gather(-1, self.log_weights.argmax(-1, keepdim=True))[..., 0]

    def _average(self, values: Tensor) -> Tensor:
        return (self.log_weights.exp() * values).sum(-1)
