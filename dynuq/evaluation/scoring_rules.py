"""Proper scores in the target's units. Unlike the LL, no single row can drive them to infinity."""

from torch import Tensor

from dynuq.distributions import Gaussian, Prediction
from dynuq.errors import InputError


def energy_score(samples: Tensor, target: Tensor) -> Tensor:
    """Multivariate CRPS: E‖X - y‖ - ½ E‖X - X′‖ (Gneiting & Raftery, 2007), estimated without bias.

    Args:
        samples: [S, B, D] draws from the predictive distribution.
        target: [B, D].

    Returns:
        [B], lower is better.

    >>> import torch
    >>> energy_score(torch.tensor([[[0.0, 0.0]], [[6.0, 8.0]]]), torch.tensor([[-3.0, -4.0]]))
    tensor([5.])
    """
    errors = _errors(samples, target).movedim(-1, 0).contiguous()  # sums over a short last axis are slow
    count, length = len(samples), lambda x: x.square().sum(0).sqrt()
    apart = sum(length(errors[:, k:] - errors[:, :-k]).sum(0) for k in range(1, count))
    return length(errors).mean(0) - apart / (count * (count - 1))


def crps(samples: Tensor, target: Tensor) -> Tensor:
    """The continuous ranked probability score, E|X - y| - ½ E|X - X′|, estimated without bias.

    [S, B, D] draws and a target [B, D] give [B, D]. Lower is better.
    """
    errors, count = _errors(samples, target), len(samples)
    apart = sum((errors[k:] - errors[:-k]).abs().sum(0) for k in range(1, count))
    return errors.abs().mean(0) - apart / (count * (count - 1))


def predictive_crps(prediction: Prediction, samples: Tensor, target: Tensor) -> Tensor:
    """Exact for Gaussian members, and otherwise from the samples."""
    if not isinstance(members := prediction.members, Gaussian):
        return crps(samples, target)
    mean, variance = members.mean, members.variance
    apart = sum(
        Gaussian(mean, variance + own).distance(centre) for centre, own in zip(mean, variance, strict=True)
    )
    return (members.distance(target) - apart / (2 * len(mean))).mean(0)


def _errors(samples: Tensor, target: Tensor) -> Tensor:
    if len(samples) < 2 or samples.shape[1:] != target.shape:
        raise InputError(
            f"a target of shape {list(target.shape)} needs two or more samples of that shape, stacked "
            f"along the first axis; got {list(samples.shape)}."
        )
    return samples - target
