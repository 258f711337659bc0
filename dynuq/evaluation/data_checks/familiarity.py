"""Whether an observation and an action lie where a dataset has rows. It needs no model."""

import numpy as np
import torch

from dynuq.evaluation.bootstrap import episode_numbers
from dynuq.transitions import Transitions

_MOST_ROWS, _PROBES, _CHUNK = 100_000, 2000, 200
_USUAL = 0.99


class Familiarity:
    """By the distance to the nearest row, with each column in units of its standard deviation.

    What is far follows from the data itself: from how far its rows are from those of its other episodes.
    Rows of the same episode are left out, since their neighbours in time are always near.
    """

    def __init__(self, data: Transitions) -> None:
        data = data.sound()
        chosen = np.random.default_rng(0).permutation(len(data))[:_MOST_ROWS]
        rows = np.hstack([data.observations[chosen], data.actions[chosen]]).astype(np.float64)
        self._mean, self._std = rows.mean(0), np.where(rows.std(0) > 0, rows.std(0), 1.0)
        self._rows = self._whitened(rows)
        episodes = torch.from_numpy(episode_numbers(data)[chosen])
        nearest = [
            torch.cdist(probes, self._rows).masked_fill_(own[:, None] == episodes, torch.inf).amin(1)
            for probes, own in zip(
                *(each[:_PROBES].split(_CHUNK) for each in (self._rows, episodes)), strict=True
            )
        ]
        self._far = torch.cat(nearest).quantile(_USUAL).nan_to_num(0.0, 0.0)

    def is_outside(self, steps: np.ndarray) -> np.ndarray:
        """Observations with their actions [B, O + A] -> a mask [B]."""
        nearest = [torch.cdist(each, self._rows).amin(1) for each in self._whitened(steps).split(_CHUNK)]
        return ~(torch.cat(nearest) <= self._far).numpy()

    def _whitened(self, rows: np.ndarray) -> torch.Tensor:
        return torch.from_numpy((rows - self._mean) / self._std).float()
