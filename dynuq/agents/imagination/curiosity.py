"""Help for an agent whose rewards do not show the way.

At first it is paid for what its model does not know. Once it has met rare rewards, it imagines more there.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from dynuq.models.base import Model
from dynuq.models.simulator import spread_of
from dynuq.stretches import steps_behind
from dynuq.training.reward_inputs import is_regional
from dynuq.transitions import Transitions

_ENOUGH_ROWS = 50  # with a telling reward, after which curiosity is gone
_RARE = 0.3  # share of the rows with a telling reward, from which on all starts are alike
_EARLY_ROWS, _EARLY_WEIGHT = 8000, 2.0  # under dense rewards; the weight fades in the second half of those
_FAR_ENOUGH = 0.15  # the reach from which an agent does better without that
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
    def of(
        cls, model: Model, data: Transitions, surprises: np.ndarray, strength: float, reach: float
    ) -> Self | None:
        """None once the rewards or the endings have told enough. `reach` is as for `Rollouts.run`."""
        assert data.rewards is not None
        if not strength or data.terminals.any() or (share := _need(data.rewards, surprises, reach)) <= 0:
            return None
        prediction = model.predict(model.features.past.states(data, np.arange(len(data))), data.actions)
        weight = strength * share * (float(data.rewards.std()) or 1.0)
        of_real = weight * _log(spread_of(prediction.epistemic, model.target_std)).float().cpu().numpy()
        return cls(weight, float(of_real.mean()), of_real - of_real.mean())

    def __call__(self, disagreement: Tensor) -> Tensor:
        return self.weight * _log(disagreement) - self.offset


def _need(rewards: np.ndarray, surprises: np.ndarray, reach: float) -> float:
    """The bonus's weight, in standard deviations of the rewards.

    Under dense rewards, an agent whose model sees only a step or two ahead keeps the first habit that pays.
    """
    telling = int(np.count_nonzero(surprises))
    if telling < _RARE * len(rewards) or is_regional(rewards):
        return 1 - telling / _ENOUGH_ROWS
    return _EARLY_WEIGHT * min(2 * (1 - len(rewards) / _EARLY_ROWS), 1) if reach < _FAR_ENOUGH else 0.0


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
