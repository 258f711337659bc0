"""Bayesian linear regression for each target, which lets the marginal likelihood choose its prior."""

from typing import NamedTuple

import torch
from torch import Tensor

from dynuq.training.adaptation.robust import misfit, row_weights

_STEPS = 12
_BLOCKS = 5
_FASTEST = 100.0  # the factor by which a prior variance may change in a step


class Regression(NamedTuple):
    """The weights [D, P, 1] and their covariance [D, P, P].

    `shift` and `doubt` [B, D] are the mean and the variance at each row, from a fit without its block.
    """

    weights: Tensor
    covariance: Tensor
    shift: Tensor
    doubt: Tensor


def regress(terms: Tensor, groups: list[int], errors: Tensor, noise: Tensor, earlier: Tensor) -> Regression:
    """From terms [D, B, P] to errors [B, D], whose squared scale is a multiple of `noise` [B, D].

    The prior's covariance is `earlier` [D, P, P], plus one variance for each group of terms. Those are found
    by the fixed point of MacKay (1992), and most end near zero.
    """
    within = torch.block_diag(*(terms.new_ones(size, size) for size in groups))
    variances = errors.square().mean(0)[:, None] / (terms.square().mean(1) @ within + 1e-12)
    squares = errors.square() / noise
    for _ in range(_STEPS):
        precision = (row_weights(squares, misfit(squares)) / noise).T[..., None]
        gram, moment = _sums(terms, precision, errors)
        prior = earlier + variances.diag_embed()
        pull, reach = _solved(prior, gram, moment)
        squares = (errors - (terms @ (prior @ pull))[..., 0].T).square() / noise
        growth = pull[..., 0].square() @ within / (reach.diagonal(dim1=1, dim2=2) @ within).clamp(min=1e-30)
        variances = variances * growth.clamp(1 / _FASTEST, _FASTEST)

    # Neighbouring rows have much the same error, so whole blocks of them are held out.
    shifts, doubts = [], []
    for rows in torch.arange(len(errors), device=errors.device).tensor_split(_BLOCKS):
        weights, covariance = _posterior(prior, *_sums(terms, precision.index_fill(1, rows, 0), errors))
        shifts.append((terms[:, rows] @ weights)[..., 0].T)
        doubts.append((terms[:, rows] @ covariance * terms[:, rows]).sum(-1).T.clamp(min=0))
    return Regression(*_posterior(prior, gram, moment), torch.cat(shifts), torch.cat(doubts))


def _sums(terms: Tensor, precision: Tensor, errors: Tensor) -> tuple[Tensor, Tensor]:
    counted = (terms * precision).mT
    return counted @ terms, counted @ errors.T[..., None]


def _solved(prior: Tensor, gram: Tensor, moment: Tensor) -> tuple[Tensor, Tensor]:
    """(I + gram · prior)⁻¹ times `moment` and times `gram`. The prior has no inverse."""
    systems = gram @ prior + torch.eye(gram.shape[1]).to(gram)
    solved = torch.linalg.solve(systems, torch.cat([moment, gram], dim=2))
    return solved[..., :1], solved[..., 1:]


def _posterior(prior: Tensor, gram: Tensor, moment: Tensor) -> tuple[Tensor, Tensor]:
    pull, reach = _solved(prior, gram, moment)
    return prior @ pull, prior - prior @ reach @ prior
