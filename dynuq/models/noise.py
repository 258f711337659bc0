"""The noise of simulated trajectories, in which a model's error at one step tells of the next one's."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from dynuq.distributions import Distribution
from dynuq.distributions.base import draw


class Persistence(NamedTuple):
    """For each target, the correlation between the noise of one step and that of the next.

    Attributes:
        exact: [D], where all members compute each step.
        quick: [D], where one does. Its own error is then in the trajectory too, so less has to persist.
    """

    exact: Tensor
    quick: Tensor

    def to(self, device: torch.device | str) -> Self:
        return type(self)(self.exact.to(device), self.quick.to(device))


class Noise:
    """Standard normal numbers for many trajectories: zₜ = ρ zₜ₋₁ + √(1 - ρ²) εₜ, for each target's ρ."""

    def __init__(self, correlation: Tensor | None, generator: torch.Generator) -> None:
        self._correlation, self._generator = correlation, generator
        self._last: Tensor | None = None

    def advance(self, *batch: int) -> Tensor | None:
        """The next step's [*batch, D], or None if steps are independent."""
        if (rho := self._correlation) is None:
            return None
        fresh = draw(torch.randn, (*batch, len(rho)), self._generator, rho)
        self._last = fresh if self._last is None else (rho * self._last).addcmul((1 - rho**2).sqrt(), fresh)
        return self._last

    def restart(self, rows: Tensor) -> None:
        """These trajectories begin anew."""
        if self._last is None or len(rows) == len(self._last):
            self._last = None
        else:
            fresh = draw(torch.randn, (len(rows), self._last.shape[-1]), self._generator, self._last)
            self._last = self._last.index_copy(0, rows.to(fresh.device), fresh)


def sample_with(distribution: Distribution, normals: Tensor | None, generator: torch.Generator) -> Tensor:
    """A draw that follows `Noise.advance`'s numbers."""
    return distribution.sample(generator) if normals is None else distribution.sample_from(normals, generator)
