"""Searches for the cheapest sequence of actions, with each action scaled to [-1, 1].

Shapes: V problems solved at once, N candidates, H horizon, A action.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from dynuq._support.validation import (
    Count,
    Finite,
    NonNegative,
    Positive,
    Share,
    check_fields,
    checked_keywords,
)
from dynuq.agents.planning.coloured_noise import colouring
from dynuq.distributions.base import draw
from dynuq.errors import InputError, unknown

Cost = Callable[[Tensor], Tensor]
"""[V, N, H, A] -> [V, N]."""


class Optimizer(Protocol):
    def __call__(self, cost: Cost, guesses: Tensor, generator: torch.Generator) -> Tensor:
        """From earlier plans [V, K, H, A] to new ones [V, K', H, A], the one to carry out first."""


@dataclass(frozen=True)
class ICEM:
    """The improved cross-entropy method (Pinneri et al., 2020). It returns the best plan that it saw.

    Attributes:
        elites: The best candidates, to which the next distribution is fitted.
        colour: The noise's power falls as 1/f^colour. 0 is white; higher is smoother in time.
        keep: The share of the elites that compete again, in the next iteration and the next step.
        shrink: Each iteration has this many times fewer candidates than the last.
        momentum: The old distribution's weight in the new.
        return_mean: Return the elites' mean in place of the best plan.
    """

    candidates: Count = 96
    iterations: Count = 3
    elites: Count = 10
    std: NonNegative = 0.5
    colour: Finite = 2.0
    keep: Share = 0.3
    shrink: Positive = 1.25
    momentum: Share = 0.1
    return_mean: bool = False

    def __post_init__(self) -> None:
        check_fields(self)
        if self.candidates < self.elites:
            raise InputError(f"planning needs at least as many candidates as elites ({self.elites}).")

    def __call__(self, cost: Cost, guesses: Tensor, generator: torch.Generator) -> Tensor:
        kept_count = math.ceil(self.keep * self.elites)
        mean, kept = guesses[:, :1], guesses[:, :kept_count]
        std = torch.full_like(mean, self.std)
        for iteration in range(self.iterations):
            count = max(round(self.candidates / self.shrink**iteration), self.elites)
            plans = (mean + std * _noise(mean, count, self.colour, generator)).clamp(-1, 1)
            plans = torch.cat([mean, kept, plans], dim=1)
            best = cost(plans).topk(self.elites, dim=1, largest=False).indices
            elites = plans.take_along_dim(best[..., None, None], dim=1)
            elite_std, elite_mean = torch.std_mean(elites, dim=1, correction=0, keepdim=True)
            mean, std = elite_mean.lerp(mean, self.momentum), elite_std.lerp(std, self.momentum)
            kept = elites[:, :kept_count]
        return torch.cat([mean, kept], dim=1) if self.return_mean else elites[:, : max(kept_count, 1)]


@dataclass(frozen=True)
class CEM(ICEM):
    """The plain cross-entropy method, as in PETS. It returns the mean of its last distribution."""

    iterations: Count = 5
    colour: Finite = 0.0
    keep: Share = 0.0
    shrink: Positive = 1.0
    return_mean: bool = True


@dataclass(frozen=True)
class MPPI:
    """Model predictive path integral control. It returns the candidates' mean, weighted by exp(-cost / λ).

    Attributes:
        temperature: λ as a share of the gap between the median and the least cost, so that it has no unit.
    """

    candidates: Count = 96
    iterations: Count = 3
    std: NonNegative = 0.5
    colour: Finite = 2.0
    temperature: Positive = 0.1

    def __post_init__(self) -> None:
        check_fields(self)

    def __call__(self, cost: Cost, guesses: Tensor, generator: torch.Generator) -> Tensor:
        mean = guesses[:, :1]
        for iteration in range(self.iterations):
            noise = self.std / (1 + iteration) * _noise(mean, self.candidates, self.colour, generator)
            plans = torch.cat([mean, (mean + noise).clamp(-1, 1)], dim=1)
            costs = cost(plans)
            excess = costs - costs.amin(1, keepdim=True)
            scale = self.temperature * excess.median(1, keepdim=True).values
            weights = torch.softmax(-excess / scale.clamp(min=1e-12), dim=1).to(plans)
            mean = (weights[..., None, None] * plans).sum(1, keepdim=True)
        return mean


OPTIMIZERS: dict[str, Callable[..., Optimizer]] = {"icem": ICEM, "cem": CEM, "mppi": MPPI}


def optimizer_from(choice: Mapping[str, Any] | Optimizer) -> Optimizer:
    """An optimizer, or its keywords with the `name` among them."""
    if not isinstance(choice, Mapping):
        return choice
    keywords = dict(choice)
    name = str(keywords.pop("name", "icem"))
    if name not in OPTIMIZERS:
        raise unknown("planner", name, OPTIMIZERS)
    kind = OPTIMIZERS[name]
    return kind(**checked_keywords(keywords, f"setting of {name}", kind))


def _noise(mean: Tensor, count: int, colour: float, generator: torch.Generator) -> Tensor:
    """[V, count, H, A] of unit variance, correlated along H."""
    problems, _, horizon, size = mean.shape
    white = draw(torch.randn, (horizon, problems * count * size), generator, mean)
    coloured = colouring(horizon, colour, mean.device).to(mean) @ white
    return coloured.view(horizon, problems, count, size).permute(1, 2, 0, 3)
