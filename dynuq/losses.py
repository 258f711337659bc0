"""Losses for a network that predicts a mean and a variance. Each returns one value an element.

Equation numbers are those of "On the Pitfalls of Heteroscedastic Uncertainty Estimation with
Probabilistic Neural Networks" (Seitzer, Tavakoli, Antic & Martius, 2022). Below, r = target - mean.
"""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from dynuq.distributions import Distribution, Gaussian
from dynuq.errors import InputError

__all__ = ["beta_nll", "gaussian_nll", "moment_matching", "mse"]


def gaussian_nll(mean: Tensor, variance: Tensor, target: Tensor) -> Tensor:
    """½ log 2πσ² + r² / 2σ² (equation 1)."""
    return -Gaussian(mean, variance).log_prob(target)


def beta_nll(mean: Tensor, variance: Tensor, target: Tensor, beta: float | Tensor) -> Tensor:
    """The NLL times (σ²)^β, a weight that passes no gradient (equation 9).

    β = 0 is the NLL, and β = 1 gives the mean the gradient of MSE. The value is no likelihood.

    >>> import torch
    >>> beta_nll(torch.zeros(1), torch.tensor([4.0]), torch.ones(1), beta=0.5)
    tensor([3.4742])
    """
    if not isinstance(beta, Tensor) and not 0 <= beta <= 1:
        raise InputError(f"beta (β) must be between 0 and 1; got {beta}.")
    return _weighted_nll(Gaussian(mean, variance), target, beta)


def moment_matching(mean: Tensor, variance: Tensor, target: Tensor) -> Tensor:
    """r² + (|r| - σ)², with r a constant in the second term (equations 7 and 8).

    σ then estimates E|r|, which for Gaussian noise is 0.8 of the standard deviation.
    """
    residual = target - mean
    return residual.square() + (residual.detach().abs() - variance.sqrt()).square()


def mse(mean: Tensor, target: Tensor) -> Tensor:
    """½ r² (equation 2)."""
    return 0.5 * (target - mean).square()


def _weighted_nll(prediction: Distribution, target: Tensor, beta: float | Tensor) -> Tensor:
    return -prediction.log_prob(target) * prediction.variance.detach() ** beta


LossFunction = Callable[[Tensor, Tensor, Tensor], Tensor]
"""(mean, variance, target) -> one value an element."""


class Objective(NamedTuple):
    """A loss as training calls it.

    Attributes:
        function: (prediction, target, β) -> one value an element.
        fits_variance: Without it a model has no likelihood, and is selected by its RMSE.
    """

    function: Callable[[Distribution, Tensor, Tensor], Tensor]
    fits_variance: bool = True


def objective_from(loss: LossFunction) -> Objective:
    def function(prediction: Distribution, target: Tensor, beta: Tensor) -> Tensor:
        values = loss(prediction.mean, prediction.variance, target)
        # A mean over the whole batch would tie the members together.
        if not isinstance(values, Tensor) or values.shape != target.shape:
            raise InputError("a loss function must return one value an element. Leave out its sum or mean.")
        return values

    return Objective(function)


OBJECTIVES = {
    "nll": Objective(_weighted_nll),
    "beta-nll": Objective(_weighted_nll),
    "mm": objective_from(moment_matching),
    "mse": Objective(lambda prediction, target, beta: mse(prediction.mean, target), fits_variance=False),
}
