"""A bonus for what the model does not know, for as long as the rewards say nothing of where to go."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dynuq.models.base import Model
from dynuq.models.simulator import spread_of
from dynuq.transitions import Transitions

_ENOUGH_ROWS = 200  # with a telling reward, after which the bonus is gone
_ROWS_AN_ENDING = 50  # an episode has one ending at most, so it counts for so many


@dataclass(frozen=True)
class Curiosity:
    """A step earns `weight` × log(disagreement / `usual`), where the disagreement is the members'.

    Attributes:
        of_real: [B], the bonus of each real transition. Its mean is zero, so it favours no ending.
    """

    weight: float
    usual: float
    of_real: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, model: Model, data: Transitions, strength: float) -> Self | None:
        """None if the rewards need no help."""
        share = strength and model.members > 1 and sparseness(data)
        if not share:
            return None
        assert data.rewards is not None
        prediction = model.predict(model.features.past.states(data, np.arange(len(data))), data.actions)
        logs = _log(spread_of(prediction.epistemic, model.target_std))
        weight = strength * share * (float(data.rewards.std()) or 1.0)
        return cls(weight, float(logs.mean().exp()), weight * (logs - logs.mean()).float())

    def __call__(self, disagreement: Tensor) -> Tensor:
        return self.weight * (_log(disagreement) - np.log(self.usual))


def sparseness(data: Transitions) -> float:
    """From 1, if no reward has told of the state so far, down to 0.

    A reward tells nothing if a constant and a price on the actions explain it.
    """
    assert data.rewards is not None
    rewards, actions = data.rewards.astype(np.float64), data.actions.astype(np.float64)
    prices, usual = np.hstack([np.ones((len(data), 1)), actions**2, np.abs(actions)]), slice(None)
    for _ in range(5):  # least squares of the better half, which the rare rewards leave
        left = np.abs(rewards - prices @ np.linalg.lstsq(prices[usual], rewards[usual], rcond=None)[0])
        usual = left <= np.median(left)
    telling = (left > 1e-4 * np.abs(rewards).max()).sum() + _ROWS_AN_ENDING * data.terminals.sum()
    return max(1 - float(telling) / _ENOUGH_ROWS, 0.0)


def _log(disagreement: Tensor) -> Tensor:
    return disagreement.clamp(1e-6, 1.0).log()
