"""Help for an agent whose rewards are too rare to show the way.

At first it is paid for what its model does not know. Once it has met rewards, it imagines more near them.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from dynuq.models.base import Model
from dynuq.models.simulator import spread_of
from dynuq.stretches import steps_behind
from dynuq.transitions import Transitions

_ENOUGH_ROWS = 50  # with a telling reward, after which curiosity is gone
_RARE = 0.3  # share of the rows with a telling reward, from which on all starts are alike
_LEAD = 10  # steps before a reward that count as near it


class Curiosity(NamedTuple):
    """A step earns `weight` × log(the members' disagreement) − `offset`.

    Attributes:
        of_real: [B], the bonus of each real transition. Its mean is zero.
    """

    weight: float
    offset: float
    of_real: np.ndarray

    @classmethod
    @torch.no_grad()
    def of(cls, model: Model, data: Transitions, surprises: np.ndarray, strength: float) -> Self | None:
        """None once the rewards or the endings have told enough."""
        if not strength or data.terminals.any():
            return None
        assert data.rewards is not None
        if (share := 1 - np.count_nonzero(surprises) / _ENOUGH_ROWS) <= 0:
            return None
        prediction = model.predict(model.features.past.states(data, np.arange(len(data))), data.actions)
        weight = strength * share * (float(data.rewards.std()) or 1.0)
        of_real = weight * _log(spread_of(prediction.epistemic, model.target_std)).float().cpu().numpy()
        return cls(weight, float(of_real.mean()), of_real - of_real.mean())

    def __call__(self, disagreement: Tensor) -> Tensor:
        return self.weight * _log(disagreement) - self.offset


def near_rare_rewards(data: Transitions, surprises: np.ndarray) -> np.ndarray:
    """A mask [B] of the rows that earn a rare reward, or lead to one within a few steps."""
    near = np.zeros(len(data), bool)
    if np.count_nonzero(surprises) < _RARE * len(data):
        rewarded, behind = np.flatnonzero(surprises > 0), steps_behind(data)
        for lead in range(_LEAD + 1):
            near[rewarded[behind[rewarded] >= lead] - lead] = True
    return near


def surprises_of(data: Transitions) -> np.ndarray:
    """[B]: what each reward tells of the state, beside a constant and a price on the actions."""
    assert data.rewards is not None
    rewards, actions = data.rewards.astype(np.float64), data.actions.astype(np.float64)
    prices = np.hstack([np.ones((len(data), 1)), actions**2, np.abs(actions)])
    usual = np.ones(len(data), bool)
    for _ in range(5):  # least squares of the better half, which the rare rewards leave
        left = rewards - prices @ np.linalg.lstsq(prices[usual], rewards[usual], rcond=None)[0]
        usual = np.abs(left) <= np.median(np.abs(left))
    return np.where(np.abs(left) > 1e-4 * np.abs(rewards).max(), left, 0.0)


def _log(disagreement: Tensor) -> Tensor:
    return disagreement.clamp(1e-6, 1.0).log()
