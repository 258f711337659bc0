"""Whether an observation and an action lie where a dataset has rows. It needs no model."""

import numpy as np
import torch

from dynuq.evaluation.bootstrap import episode_numbers
from dynuq.models.networks.whitening import Scaling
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
        rows = torch.from_numpy(
            np.hstack([data.observations[chosen], data.actions[chosen]], dtype=np.float64)
        )
        self._scaling = Scaling.fit([rows])
        self._rows = self._scaling.whiten(rows)[0]
        episodes = torch.from_numpy(episode_numbers(data)[chosen])
        probes = zip(self._rows[:_PROBES].split(_CHUNK), episodes[:_PROBES].split(_CHUNK), strict=True)
        nearest = [
            torch.cdist(some, self._rows).masked_fill_(own[:, None] == episodes, torch.inf).amin(1)
            for some, own in probes
        ]
        self._far = torch.cat(nearest).quantile(_USUAL).nan_to_num(0.0, 0.0)

    def is_outside(self, steps: np.ndarray) -> np.ndarray:
        """Observations with their actions [B, O + A] -> a mask [B]."""
        whitened = self._scaling.whiten(torch.from_numpy(steps.astype(np.float64)))[0]
        nearest = [torch.cdist(each, self._rows).amin(1) for each in whitened.split(_CHUNK)]
        return ~(torch.cat(nearest) <= self._far).numpy()
