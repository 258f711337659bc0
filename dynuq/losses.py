"""Losses for a network that predicts a mean and a variance. Each returns one value an element.

Equation numbers are those of "On the Pitfalls of Heteroscedastic Uncertainty Estimation with
Probabilistic Neural Networks" (Seitzer, Tavakoli, Antic & Martius, 2022). Below, r = target - mean.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from dynuq.distributions import Distribution, Gaussian
from dynuq.errors import InputError, noted

__all__ = [
    "beta_nll",
    "faithful",
    "gaussian_crps",
    "gaussian_nll",
    "moment_matching",
    "mse",
    "unbiased_moment_matching",
]


def gaussian_nll(mean: Tensor, variance: Tensor, target: Tensor) -> Tensor:
    """½ log 2πσ² + r² / 2σ² (equation 1)."""
    return 0.5 * ((target - mean).square() / variance + variance.log() + math.log(2 * math.pi))


def beta_nll(mean: Tensor, variance: Tensor, target: Tensor, beta: float | Tensor) -> Tensor:
    """The NLL times (σ²)^β, a weight that passes no gradient (equation 9).

    β = 0 is the NLL, and β = 1 gives the mean the gradient of MSE. The value is no likelihood.

    >>> import torch
    >>> beta_nll(torch.zeros(1), torch.tensor([4.0]), torch.ones(1), beta=0.5)
    tensor([3.4742])
    """
    if not isinstance(beta, Tensor) and not 0 <= beta <= 1:
        raise InputError(f"beta (β) must be between 0 and 1; got {beta}.")
    return variance.detach() ** beta * gaussian_nll(mean, variance, target)


def moment_matching(mean: Tensor, variance: Tensor, target: Tensor) -> Tensor:
    """r² + (|r| - σ)², with r a constant in the second term (equations 7 and 8).

    σ then estimates E|r|, which for Gaussian noise is 0.8 of the standard deviation.
    """
    residual = target - mean
    return residual.square() + (residual.detach().abs() - variance.sqrt()).square()


def mse(mean: Tensor, target: Tensor) -> Tensor:
    """½ r² (equation 2)."""
    return 0.5 * (target - mean).square()


def unbiased_moment_matching(mean: Tensor, variance: Tensor, target: Tensor) -> Tensor:
    """`moment_matching` with σ fitted to √(π/2) |r|, whose mean is a Gaussian's standard deviation."""
    residual = target - mean
    return residual.square() + (math.sqrt(math.pi / 2) * residual.detach().abs() - variance.sqrt()).square()


def faithful(mean: Tensor, variance: Tensor, target: Tensor) -> Tensor:
    """MSE for the mean, plus the NLL with the mean held constant (Stirn et al., 2023).

    The variance cannot disturb the mean if, besides, its gradient stays out of all layers that the
    two share. `dynuq.fit` sees to that. In a network of your own, detach the variance head's input.
    """
    return mse(mean, target) + gaussian_nll(mean.detach(), variance, target)


def gaussian_crps(mean: Tensor, variance: Tensor, target: Tensor) -> Tensor:
    """The continuous ranked probability score, E|X - target| - σ/√π. It grows as |r|, not as r²."""
    return Gaussian(mean, variance).distance(target) - (variance / math.pi).sqrt()


def _nll_of(prediction: Distribution, target: Tensor, beta: Tensor) -> Tensor:
    if isinstance(prediction, Gaussian):
        return gaussian_nll(prediction.mean, prediction.variance, target)
    return prediction.weighted_nll(target, beta)  # β is 0


def _beta_nll_of(prediction: Distribution, target: Tensor, beta: Tensor) -> Tensor:
    """The other heads each have a weighting of their own."""
    if isinstance(prediction, Gaussian):
        return beta_nll(prediction.mean, prediction.variance, target, beta)
    return prediction.weighted_nll(target, beta)


LossFunction = Callable[[Tensor, Tensor, Tensor], Tensor]
"""(mean, variance, target) -> one value an element."""


class Objective(NamedTuple):
    """A loss as training calls it.

    Attributes:
        function: (prediction, target, β) -> one value an element.
        fits_variance: Without it a model has no likelihood, and is selected by its RMSE.
        any_head: False if it sees only a mean and a variance, which determine no more than a Gaussian.
        shields_mean: Only the mean's gradient reaches the hidden layers.
    """

    function: Callable[[Distribution, Tensor, Tensor], Tensor]
    fits_variance: bool = True
    any_head: bool = True
    shields_mean: bool = False


def objective_from(loss: LossFunction) -> Objective:
    def function(prediction: Distribution, target: Tensor, beta: Tensor) -> Tensor:
        with noted("dynuq calls a loss as loss(mean, variance, target), each [E, B, D]."):
            values = loss(prediction.mean, prediction.variance, target)
        if not isinstance(values, Tensor):
            raise InputError(f"a loss function must return a tensor, and this one returned {values!r:.40}.")
        # A mean over the whole batch would tie the members together.
        if values.shape != target.shape:
            raise InputError(
                f"a loss function must return one value an element, {[*target.shape]}, "
                f"and this one returned {[*values.shape]}. Leave out its sum or mean."
            )
        return values

    return Objective(function, any_head=False)


OBJECTIVES = {
    "nll": Objective(_nll_of),
    "beta-nll": Objective(_beta_nll_of),
    "mm": objective_from(moment_matching),
    "mse": Objective(lambda prediction, target, beta: mse(prediction.mean, target), fits_variance=False),
    "mm-unbiased": objective_from(unbiased_moment_matching),
    "faithful": objective_from(faithful)._replace(shields_mean=True),
    "crps": objective_from(gaussian_crps),
}

NAMES: dict[object, str] = {
    gaussian_nll: "nll",
    beta_nll: "beta-nll",
    moment_matching: "mm",
    mse: "mse",
    unbiased_moment_matching: "mm-unbiased",
    faithful: "faithful",
    gaussian_crps: "crps",
}
"""One of these functions, given to `fit`, stands for its entry in `OBJECTIVES`."""
