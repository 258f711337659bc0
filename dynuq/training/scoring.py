"""Each member's true LL and RMSE during training."""

import math
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from dynuq.distributions import HEADS
from dynuq.ensemble import Ensemble
from dynuq.training.backprop import Forward
from dynuq.training.data import ResidentTable


class Scores(NamedTuple):
    """[E] each, in float64 on the CPU. `ll` and `rmse` are in the data's units."""

    ll: Tensor
    rmse: Tensor
    relative_rmse: Tensor

    @classmethod
    def unknown(cls, members: int) -> "Scores":
        return cls(*torch.full((3, members), math.nan, dtype=torch.float64))


class Scorer:
    """Scores an ensemble, as its weights change, on each member's `rows` [E, B]."""

    def __init__(self, ensemble: Ensemble, data: ResidentTable, rows: Tensor) -> None:
        self._ensemble, self._data, self._rows = ensemble, data, rows.to(ensemble.parameters.device)
        # On a CPU, chunks that stay in the cache. On a GPU, few launches.
        units = len(rows) * sum(ensemble.network.sizes[1:-1])
        most = max((2**26 if self._rows.is_cuda else 2**19) // units, 128)
        self._chunk = math.ceil(rows.shape[1] / math.ceil(rows.shape[1] / most))

    @cached_property
    def _pass(self) -> Forward:
        """Made in the lane that uses it, whose threads decide how it multiplies."""
        return Forward(self._ensemble.network, self._ensemble.parameters, self._chunk, torch.float32)

    def __call__(self) -> Scores:
        count, sums = self._rows.shape[1], []
        for start in range(0, count, self._chunk):
            repeated = max(start + self._chunk - count, 0)  # the last chunk reaches back
            inputs, targets = self._data.batch(self._rows.narrow(1, start - repeated, self._chunk))
            prediction = HEADS[self._ensemble.head].from_outputs(self._pass.forward(inputs))
            terms = prediction.log_prob(targets), (targets - prediction.mean).square()
            sums.append(torch.stack([each[:, repeated:].sum(1, dtype=torch.float64) for each in terms]))
        log_prob, square = torch.stack(sums).sum(0).cpu() / count
        std = self._ensemble.targets.std[:, 0]
        rmse, relative = ((square * unit**2).mean(1).sqrt() for unit in (std, 1 / self._data.target_size))
        return Scores((log_prob - std.log()).sum(1), rmse, relative)
