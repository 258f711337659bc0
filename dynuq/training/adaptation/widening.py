"""Widen a corrected model until its 90% intervals hold that share of the errors on held-out rows."""

import torch
from torch import Tensor

from dynuq.distributions import Prediction

_LEVEL = 0.9
_BISECTIONS, _SWEEPS = 7, 3
_POWERS = ((0, 8), (0, 3), (-8, 1))  # of ten, between which each factor lies; none narrows the model
_TRIED = 80
_FEW_ROWS = 400
_MOST_CORRELATION = 0.99


def half_widths(prediction: Prediction) -> Tensor:
    """[B, D]: of its 90% intervals, in its standard deviations."""
    mean, std = prediction.mean, prediction.variance.sqrt()
    widths = torch.ones_like(mean)
    for step in range(_BISECTIONS):
        short = prediction.cdf(mean + widths * std) < (1 + _LEVEL) / 2
        widths = widths * 2 ** ((2.0 * short - 1) / 2**step)
    return widths


def surplus(misses: Tensor, expected: float = 1 - _LEVEL) -> Tensor:
    """[B, D] -> [D]: by how many standard errors their share lies above the expected one, and a bit."""
    return (misses.double().mean(0) - expected - 0.01) / (expected * (1 - expected) / len(misses)) ** 0.5


def correlation(errors: Tensor, shift: Tensor) -> Tensor:
    """Of consecutive errors, from standardised ones [B] and the offset [B] at the same rows.

    Few rows leave the offset wrong in other states, and that error will be as smooth as the offset is.
    """

    def between_steps(values: Tensor) -> Tensor:
        return values[1:] @ values[:-1] / (values @ values).clamp(min=1e-300)

    unseen = _FEW_ROWS / (_FEW_ROWS + len(errors))
    return (
        between_steps(errors.clamp(-3, 3)).maximum(unseen * between_steps(shift)).clamp(0, _MOST_CORRELATION)
    )


def fit_widening(needed: Tensor, parts: Tensor) -> Tensor:
    """The factors [3] on parts [3, B] whose sum is a 90% quantile of the variance that each row `needed`.

    The pinball loss is on logarithms, so that rows with small errors count as much as those with large ones.
    """
    needed = needed.clamp(min=1e-300).log()
    grids = [torch.logspace(low, high, _TRIED).to(parts) for low, high in _POWERS]
    factors = torch.stack([grid[0] for grid in grids])
    for index in [2, 1, 0] * _SWEEPS:
        tried = factors.repeat(_TRIED, 1)
        tried[:, index] = grids[index]
        excess = needed - (tried @ parts).log()
        factors = tried[torch.maximum(_LEVEL * excess, (_LEVEL - 1) * excess).sum(1).argmin()]
    return factors
