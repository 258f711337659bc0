"""Each member's true LL and RMSE during training."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from dynuq.distributions import HEADS
from dynuq.models.networks.ensemble import Ensemble
from dynuq.training.data.examples import ResidentExamples

_GUESSED_UNITS = 128  # hidden units of a user's network that are in use at once
_MOST_CAPPED = 8  # rows, in the squared error; and at most one in a hundred
_ROWS_A_CAPPED_NLL = 50  # a model is far too sure of rare events until it has been recalibrated
# How much worse than the worst of the other rows a capped row counts, in NLL and in squared error.
_MOST_EXTRA_NATS, _MOST_TIMES = 20.0, 10.0

Forward = Callable[[Tensor], Tensor]
MakeForward = Callable[[Ensemble, int], Forward]
"""For an ensemble and B, a function from inputs [E, B, in] to outputs, which follows the changing weights."""


def plain_forward(ensemble: Ensemble, batch: int) -> Forward:
    return partial(ensemble.network, ensemble.parameters, ensemble.buffers)


class Scores(NamedTuple):
    """[E] each, in float64 on the CPU. All but `relative_rmse` are in the data's units.

    In `capped_ll` and `capped_rmse`, the few worst rows count little more than the worst of the others.
    """

    ll: Tensor
    rmse: Tensor
    relative_rmse: Tensor
    capped_ll: Tensor
    capped_rmse: Tensor

    @classmethod
    def unknown(cls, members: int) -> "Scores":
        return cls(*torch.full((len(cls._fields), members), math.nan, dtype=torch.float64))


class Scorer:
    """Scores an ensemble as it trains, on each member's `rows` [E, B] and the `scored` targets [D]."""

    def __init__(
        self,
        ensemble: Ensemble,
        data: ResidentExamples,
        rows: Tensor,
        scored: Tensor,
        make_forward: MakeForward,
    ) -> None:
        self._make_forward = make_forward
        device = ensemble.parameters.device
        self._ensemble, self._data, self._rows = ensemble, data, rows.to(device)
        self._columns = slice(None) if scored.all() else scored.nonzero()[:, 0].to(device)
        self._std = ensemble.targets.std[..., self._columns]
        self._size = data.target_size.to(device)[:, None, self._columns]
        # On a CPU, chunks that stay in the cache. On a GPU, few launches.
        units = len(rows) * (sum(ensemble.network.sizes[1:-1]) or _GUESSED_UNITS)
        most = max((2**26 if self._rows.is_cuda else 2**19) // units, 128)
        self._chunk = math.ceil(rows.shape[1] / math.ceil(rows.shape[1] / most))

    @cached_property
    def _forward(self) -> Forward:
        """Made by the worker that uses it, whose threads decide how it multiplies."""
        return self._make_forward(self._ensemble, self._chunk)

    @torch.no_grad()
    def __call__(self) -> Scores:
        count = self._rows.shape[1]
        losses = torch.cat([self._losses(start) for start in range(0, count, self._chunk)], dim=2)
        weights = self._data.weighted(torch.ones_like(losses[0, ..., None]), self._rows)[..., 0]
        losses = (losses * (weights / weights.mean(1, keepdim=True))).where(weights > 0, 0.0)
        nll, square, relative = losses.mean(2)
        capped = (count // _ROWS_A_CAPPED_NLL, min(count // 100, _MOST_CAPPED))
        worst = [own.topk(k + 1, dim=1).values[:, -1:] for own, k in zip(losses[:2], capped, strict=True)]
        capped_nll = losses[0].fmin(worst[0] + _MOST_EXTRA_NATS).mean(1)
        capped_square = losses[1].fmin(worst[1] * _MOST_TIMES).mean(1)
        units = self._std.log().sum((1, 2))
        scores = (-nll - units, square.sqrt(), relative.sqrt(), -capped_nll - units, capped_square.sqrt())
        return Scores(*torch.stack(scores).cpu())

    def _losses(self, start: int) -> Tensor:
        """[3, E, rows] for one chunk: the whitened NLL, the squared error and the relative squared error."""
        repeated = max(start + self._chunk - self._rows.shape[1], 0)  # the last chunk reaches back
        inputs, targets = self._data.batch(self._rows.narrow(1, start - repeated, self._chunk))
        prediction = HEADS[self._ensemble.head].from_outputs(self._forward(inputs))
        log_prob, error = (
            each[:, repeated:, self._columns]
            for each in (prediction.log_prob(targets), targets - prediction.mean)
        )
        squares = [(error * unit).square().mean(2).double() for unit in (self._std, 1 / self._size)]
        return torch.stack([-log_prob.sum(2, dtype=torch.float64), *squares])
