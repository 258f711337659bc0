"""Why a fit stalls, for any model: where its features are flat, and which rows its loss attends to.

Both are from section 3 of Seitzer, Tavakoli, Antic & Martius (2022).
"""

import math
from collections.abc import Callable

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dynuq.errors import InputError
from dynuq.models.arguments import as_floats

_POINTS_AT_ONCE = 2**13


def jacobian_variance(
    features: Callable[[Tensor], Tensor],
    x: ArrayLike | Tensor,
    radius: float,
    *,
    samples: int = 64,
    seed: int = 0,
) -> Tensor:
    """How much the Jacobian of `features` varies within `radius` of each x (equation 5).

    It is zero where the features are linear. Unlike a Hessian, it also sees the kinks of ReLUs.

    Args:
        features: [B, in] -> [B, units], differentiable, each row on its own.
        x: [B, in]. A flat array is one column.
        samples: Points drawn uniformly from the ball. Every x gets the same offsets.

    Returns:
        [B]: the variances of the Jacobian's entries, summed.

    >>> jacobian_variance(torch.relu, [-2.0, 0.0, 2.0], radius=1, samples=4000).round(decimals=2).tolist()
    [0.0, 0.25, 0.0]
    """
    x = as_floats(x)
    x = x[:, None] if x.ndim == 1 else x
    if x.ndim != 2 or not 0 < radius < math.inf or samples < 2:
        raise InputError("x must be [rows, columns], the radius above 0, and samples at least 2.")
    columns, generator = x.shape[1], torch.Generator().manual_seed(seed)
    directions = torch.randn(samples, columns, generator=generator)
    lengths = radius * torch.rand(samples, 1, generator=generator) ** (1 / columns)
    offsets = (lengths * directions / directions.norm(dim=1, keepdim=True)).to(x)

    def along(points: Tensor, direction: Tensor) -> Tensor:
        values, slopes, *_ = torch.func.jvp(features, (points,), (direction.expand_as(points).clone(),))
        if len(values) != len(points):
            raise InputError("features must return one row for each row. Pick a member: model.hidden(x)[0].")
        return slopes.detach().reshape(len(points) // samples, samples, -1).var(1).sum(1)

    variances = []
    for centres in x.split(max(_POINTS_AT_ONCE // samples, 1)):
        points = (centres[:, None] + offsets).flatten(0, 1)
        variances.append(torch.stack([along(points, axis) for axis in torch.eye(columns).to(x)]).sum(0))
    return torch.cat(variances)


def sampling_probability(variance: ArrayLike | Tensor, beta: float = 0.0) -> Tensor:
    """How often MSE would have to draw each example to match β-NLL's gradient of the mean: ∝ σ^(2β - 2).

    β = 0 is the NLL (equation 6), and β = 1 is uniform. `variance` is [B] or [B, D], the prediction
    for each training row. The result has its shape, and each column sums to 1.

    >>> sampling_probability([1.0, 4.0]).round(decimals=2).tolist()
    [0.8, 0.2]
    """
    variance = as_floats(variance)
    if not 0 <= beta <= 1 or not (variance > 0).all():
        raise InputError("beta must be between 0 and 1, and every variance above 0. An MSE model has none.")
    return ((beta - 1) * variance.log()).softmax(0)
