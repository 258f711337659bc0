"""AdamW and gradient clipping for parameters [E, P], of which each member has a row."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8


class Moments(NamedTuple):
    """Adam's running averages of the gradient and of its square, [E, P]."""

    mean: Tensor
    square: Tensor

    def flush(self) -> None:
        """Zero the moments of dead units before they decay into subnormal numbers, which CPUs are slow at."""
        self.mean.masked_fill_(self.mean.abs() < 1e-20, 0.0)
        self.square.masked_fill_(self.square < 1e-32, 0.0)


Optimizer = Callable[[Tensor, Moments, Tensor, Tensor | float, float, int], None]
"""As `adamw` is called."""


def clipped(gradient: Tensor, norm: float) -> Tensor:
    """Each member's row, shortened to that norm if it is longer. A norm of 0 leaves them all."""
    return gradient.div_((gradient.norm(dim=1, keepdim=True) / norm).clamp(min=1)) if norm else gradient


def adamw(
    parameters: Tensor,
    moments: Moments,
    gradient: Tensor,
    rates: Tensor | float,
    decay: float,
    number: int,
    beta_2: float = BETA_2,
) -> None:
    """Loshchilov & Hutter (2019), written out because torch's takes no learning rate for each row."""
    mean, square = moments
    mean.lerp_(gradient, 1 - BETA_1)
    square.mul_(beta_2).addcmul_(gradient, gradient, value=1 - beta_2)
    spread = torch.sqrt(square, out=gradient).div_(math.sqrt(1 - beta_2**number)).add_(EPSILON)
    if decay:
        parameters.mul_(1 - rates * decay)
    parameters.addcdiv_(mean, spread.div_(rates), value=-1 / (1 - BETA_1**number))
