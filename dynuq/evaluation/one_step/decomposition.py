"""Splits the log-likelihood (LL) into the gain from smaller errors and the gain from knowing their size."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dynuq._support.arrays import as_array
from dynuq.errors import InputError

_LAST_SURE_Z = 7.0


@dataclass(frozen=True)
class Decomposition:
    """LL = baseline + reduction + resolution - miscalibration + shape, in nats per example.

    G(w) is the mean Gaussian log-density of the residuals r under variances w, and v* is the isotonic
    regression of r² on the predicted variances v. A term that is undefined is NaN.

    Unless a model's members are Gaussian, its miscalibration is that of its `normal_residuals`, so that an
    error counts only as far as its own tails make it surprising. Its shape is what remains of the LL.

    Attributes:
        baseline: -½ log(2πe Var y), the LL of a model that ignores its inputs.
        reduction: log(std y / RMSE), the gain from an accurate mean.
        resolution: G(v*) - G(mean r²), the gain from knowing which errors are large. Never negative.
        miscalibration: G(v*) - G(v), the loss that replacing v by v* would win back. Never negative.
        shape: LL - G(v), the gain from a distribution other than one Gaussian.
    """

    baseline: float
    reduction: float
    resolution: float
    miscalibration: float
    shape: float

    @property
    def quantification(self) -> float:
        """The LL that the predicted uncertainty gains over a constant variance."""
        return self.resolution - self.miscalibration + self.shape

    @property
    def ll(self) -> float:
        return self.baseline + self.reduction + self.quantification

    def to_json(self) -> dict[str, float]:
        return asdict(self)


def decompose(
    mean: ArrayLike,
    variance: ArrayLike,
    target: ArrayLike,
    *,
    log_prob: ArrayLike | None = None,
    floor: ArrayLike = 0,
) -> Decomposition:
    """Split the LL of anyone's predictions. The terms are summed over dimensions.

    v* is fitted to the same rows, which inflates resolution and miscalibration alike: by about 0.03
    a dimension at 200 rows, 0.01 at 1,000 and 0.002 at 10,000.

    Args:
        mean, variance, target: [B] or [B, D], arrays or tensors. A variance may also be one number, or [D].
        log_prob: [B], each row's joint log-density. By default the predictions are Gaussian.
        floor: The least variance, one or [D]. It bounds v, v*, mean r² and Var y alike.

    >>> terms = decompose([0, 0, 0, 0], [1, 1, 9, 9], [-1, 1, -3, 3])
    >>> round(terms.reduction, 3), round(terms.resolution, 3), round(terms.miscalibration, 3)
    (0.0, 0.255, 0.0)
    """
    y, mu, v, least = map(_finite, ("target", "mean", "variance", "floor"), (target, mean, variance, floor))
    if y.ndim not in (1, 2) or not y.size or mu.shape != y.shape or v.shape not in (y.shape, y.shape[1:], ()):
        raise InputError(
            f"mean, variance and target must all be [rows] or [rows, dimensions]; got {mu.shape}, "
            f"{v.shape} and {y.shape}."
        )
    y, mu, v = (np.broadcast_to(values, y.shape).reshape(len(y), -1) for values in (y, mu, v))
    if least.shape not in ((), y.shape[1:]) or (least < 0).any() or (v < 0).any():
        raise InputError("variances cannot be negative, and floor is one of them, or one for each dimension.")
    ll = None
    if log_prob is not None:
        if (each := as_array(log_prob)).shape != y.shape[:1]:
            raise InputError(
                f"log_prob must be joint, one value for each of {len(y)} rows; got {each.shape}."
            )
        ll = float(each.mean(dtype=np.float64))
    return decompose_residuals(y - mu, v, y, ll, np.broadcast_to(least, y.shape[1]))


def decompose_residuals(
    residuals: np.ndarray,
    variances: np.ndarray | None,
    targets: np.ndarray,
    ll: float | None,
    floors: np.ndarray,
    normal: np.ndarray | None = None,
) -> Decomposition:
    """[B, D] each, and floors [D]. Without variances, only the first two terms are defined.

    Args:
        normal: The `normal_residuals`, if they are to decide the miscalibration.
    """
    blind = overall = best = missed = 0.0
    for d, floor in enumerate(floors):
        # Subtracting the first target makes the variance of a constant column exactly zero.
        squares, spread = residuals[:, d] ** 2, np.var(targets[:, d] - targets[0, d])
        blind += _gaussian_ll(spread, max(spread, floor))
        overall += _gaussian_ll(squares.mean(), max(squares.mean(), floor))
        if variances is None:
            best = missed = math.nan
            continue
        variance = np.maximum(variances[:, d], floor)
        best += (own := _best_ll(squares, variance, floor))
        if normal is not None:
            own = _best_ll(squares := normal[:, d] ** 2, variance, floor)
        missed += own - _gaussian_ll(squares, variance)
    shape = 0 * missed if ll is None else ll - (best - missed)
    # Rounding alone could take the middle terms below zero. `max` keeps a NaN that comes first.
    return Decomposition(blind, overall - blind, max(best - overall, 0.0), max(missed, 0.0), shape)


def normal_residuals(pit: Tensor, log_densities: Tensor, variances: Tensor) -> Tensor:
    """The residuals that would be as rare under Gaussians of these variances: √v · Φ⁻¹(pit).

    Where the pit has run out of digits, they are those that would have the same density.
    """
    by_density = (-2 * log_densities - (math.tau * variances).log()).clamp(min=_LAST_SURE_Z**2).sqrt()
    by_rank = torch.special.ndtri(pit)
    return variances.sqrt() * by_rank.where(by_rank.abs() < _LAST_SURE_Z, by_density.copysign(by_rank))


def _best_ll(squares: np.ndarray, variances: np.ndarray, floor: float) -> float:
    """G(v*)."""
    return _gaussian_ll(squares, np.maximum(_isotonic(variances, squares), floor))


def _gaussian_ll(squares: Any, variances: Any) -> float:
    if not np.all(variances > 0):
        return math.nan
    return -0.5 * float(np.mean(np.log(math.tau * variances) + squares / variances))


def _isotonic(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The rising function of x that is nearest to y. Equal x share a value."""
    from scipy.optimize import isotonic_regression

    _, group, counts = np.unique(x, return_inverse=True, return_counts=True)
    return isotonic_regression(np.bincount(group, y) / counts, weights=counts).x[group]


def _finite(name: str, values: ArrayLike) -> np.ndarray:
    array = as_array(values.double() if isinstance(values, Tensor) else values).astype(np.float64)
    if not np.isfinite(array).all():
        row = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0, 0]
        raise InputError(f"{name} is not finite in row {row} (counting from 0). Remove or repair such rows.")
    return array
