"""What a step earns besides its reward, while rewards are too rare to show the way.

At first the agent seeks what its model does not know. Once it has met rewards, it seeks states like theirs.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dynuq.models.base import Model
from dynuq.models.simulator import spread_of
from dynuq.transitions import Transitions

_RARE = 0.3  # share of the rows with a telling reward, at which the pull toward them is gone
_PULL = 0.25  # its standard deviation, as a share of such a reward


@dataclass(frozen=True)
class Bonus:
    """`curiosity` × log(the members' disagreement) − `pull` × log(1 + d²) − `offset`.

    Here d = ‖(next observation − `centre`) `axes`‖ is the distance from the states that were rewarded.

    Attributes:
        of_real: [B], the bonus of each real transition.
    """

    curiosity: float
    pull: float
    centre: Tensor
    axes: Tensor
    offset: float = 0.0
    of_real: Tensor | None = None

    @classmethod
    @torch.no_grad()
    def of(cls, model: Model, data: Transitions, weight: float) -> Self | None:
        """None if the rewards need no help."""
        if not weight:
            return None
        assert data.rewards is not None
        surprises = _surprises(data)
        telling, rewarded = np.count_nonzero(surprises), surprises > 0
        unknown = not (telling or data.terminals.any())
        rare = max(1 - telling / len(data) / _RARE, 0) if rewarded.any() else 0
        if not (unknown or rare):
            return None
        after = torch.as_tensor(data.next_observations, device=model.device)
        centre, axes = (torch.as_tensor(each).to(after) for each in _rewarded_region(data, rewarded))
        size = float(np.median(surprises[rewarded])) if rare else 0.0
        pull = weight * rare * _PULL * size / (float(_log_distance(after, centre, axes).std()) or 1.0)
        bonus = cls(weight * unknown * (float(data.rewards.std()) or 1.0), pull, centre, axes)
        prediction = model.predict(model.features.past.states(data, np.arange(len(data))), data.actions)
        of_real = bonus(after, spread_of(prediction.epistemic, model.target_std))
        # An ending must gain nothing by the bonus, unless endings are what is rewarded.
        offset = float(of_real.max() if (rewarded & data.terminals).any() else of_real.mean())
        return cls(bonus.curiosity, pull, centre, axes, offset, of_real - offset)

    def __call__(self, next_obs: Tensor, disagreement: Tensor) -> Tensor:
        curious = self.curiosity * disagreement.clamp(1e-6, 1.0).log()
        return (curious - self.pull * _log_distance(next_obs, self.centre, self.axes) - self.offset).float()


def _log_distance(states: Tensor, centre: Tensor, axes: Tensor) -> Tensor:
    return ((states - centre) @ axes).square().sum(-1).log1p()


def _surprises(data: Transitions) -> np.ndarray:
    """[B]: what each reward tells of the state, beside a constant and a price on the actions."""
    assert data.rewards is not None
    rewards, actions = data.rewards.astype(np.float64), data.actions.astype(np.float64)
    prices, usual = (
        np.hstack([np.ones((len(data), 1)), actions**2, np.abs(actions)]),
        np.ones(len(data), bool),
    )
    for _ in range(5):  # least squares of the better half, which the rare rewards leave
        left = rewards - prices @ np.linalg.lstsq(prices[usual], rewards[usual], rcond=None)[0]
        usual = np.abs(left) <= np.median(np.abs(left))
    return np.where(np.abs(left) > 1e-4 * np.abs(rewards).max(), left, 0.0)


def _rewarded_region(data: Transitions, rewarded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rewarded states' mean [O], and the directions [O, K] in which they vary less than all states do."""
    states = data.next_observations.astype(np.float64)
    if not rewarded.any():
        return states[0], np.zeros((states.shape[1], 0))
    scales = np.where(states.std(0) > 0, states.std(0), np.inf)
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(states / scales, rowvar=False)))
    whitening = directions / np.sqrt(variances + 1e-3) / scales[:, None]
    # Each episode counts alike, since a long stay at one goal says little of the others.
    episodes = np.searchsorted(data.episode_ends(), np.flatnonzero(rewarded), side="right")
    shares = 1 / np.bincount(episodes)[episodes] / len({*episodes})
    centre = shares @ states[rewarded]
    offsets = (states[rewarded] - centre) @ whitening
    variances, directions = np.linalg.eigh(offsets.T @ (shares[:, None] * offsets))
    visits = (rewarded & ~np.append(False, rewarded[:-1])).sum()
    precisions = (visits + 1) / (visits * variances + 1)  # as if one more visit were anywhere
    return centre, whitening @ directions * np.sqrt(np.maximum(precisions - 1, 0))
