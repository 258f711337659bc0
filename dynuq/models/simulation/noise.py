"""The noise of simulated trajectories, in which a model's error at one step tells of the next one's."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from dynuq.distributions import Distribution
from dynuq.distributions.base import draw

_LINGERING = 0.9  # how much of its distance from the gain the factor keeps at each step


class Persistence(NamedTuple):
    """How the noise of a trajectory differs from independent draws.

    Attributes:
        correlation: [D], between the noise of one step and that of the next.
        gain: The factor on the noise, which starts at 1, tends to this. The members' trajectories come to
            differ, and so hold a part of the error that each step's prediction counts again.
        drift: The size of an offset that each trajectory keeps, in standard deviations of the noise. A system
            that integrates turns even a slight bias into the largest error of a long run.
    """

    correlation: Tensor
    gain: float = 1.0
    drift: float = 0.0

    def at_least(self, correlation: Tensor) -> Self:
        """A target for which that is 0 keeps its own."""
        raised = self.correlation.maximum(correlation)
        return self._replace(correlation=raised.where(correlation > 0, self.correlation))

    def to(self, device: torch.device | str) -> Self:
        return self._replace(correlation=self.correlation.to(device))


class Persistences(NamedTuple):
    """`exact` holds where all members compute each step, and `quick` where one does."""

    exact: Persistence
    quick: Persistence

    def to(self, device: torch.device | str) -> Self:
        return type(self)(self.exact.to(device), self.quick.to(device))


class Noise:
    """Standard normal numbers for many trajectories: zₜ = ρ zₜ₋₁ + √(1 - ρ²) εₜ, for each target's ρ."""

    def __init__(self, persistence: Persistence | None, generator: torch.Generator) -> None:
        self._persistence, self.generator = persistence, generator
        self._last: Tensor | None = None
        self._beginning: list[Tensor] = []
        self._offsets = torch.zeros(0)

    def advance(self, *batch: int) -> Tensor | None:
        """The next step's [*batch, D + 1]: those numbers, then a factor. None if steps are independent."""
        if self._persistence is None:
            return None
        rho, gain, drift = self._persistence
        fresh = draw(torch.randn, (*batch, len(rho)), self.generator, rho)
        if self._last is None:
            result = pad(fresh, (0, 1), value=1.0)
        else:
            normals = (rho * self._last[..., :-1]).addcmul((1 - rho**2).sqrt(), fresh)
            result = torch.cat([normals, gain + _LINGERING * (self._last[..., -1:] - gain)], dim=-1)
            for rows in self._beginning:
                result[rows] = pad(fresh[rows], (0, 1), value=1.0)
        drifted = result + pad(drift * self._kept_offsets(fresh), (0, 1)) if drift else result
        self._last, self._beginning = result, []
        return drifted

    def _kept_offsets(self, like: Tensor) -> Tensor:
        drawn = draw(torch.randn, like.shape, self.generator, like)
        if self._last is None:
            self._offsets = drawn
        for rows in self._beginning:
            self._offsets[rows] = drawn[rows]
        return self._offsets

    def restart(self, rows: Tensor) -> None:
        """These trajectories begin anew."""
        if self._last is None or len(rows) == len(self._last):
            self._last, self._beginning = None, []
        else:
            self._beginning.append(rows)


def sample_with(
    distribution: Distribution, noise: Tensor | None, generator: torch.Generator | None
) -> Tensor:
    """A draw that follows what `Noise.advance` gave."""
    if noise is None:
        return distribution.sample(generator)
    drawn = distribution.sample_from(noise[..., :-1], generator)
    return distribution.mean.lerp(drawn, noise[..., -1:].to(drawn))
