"""What a controller remembers of its episodes, for a model with a history."""

import numpy as np
import torch
from torch import Tensor

from dynuq.models.components.past import Past


class Memory:
    """For V episodes side by side. Call `observe` and `acted` in turns."""

    def __init__(self) -> None:
        self._state = self._action = torch.empty(0)

    def observe(self, past: Past, obs: Tensor, starting: np.ndarray) -> Tensor:
        """[V, O] -> [V, W], with the past. `starting` [V] says where an episode begins."""
        state = past.at_rest(obs)
        if past.steps and len(self._action) == len(self._state) == len(obs):
            going_on = past.shifted(self._state, self._action.to(obs), obs)
            state = state.where(torch.tensor(starting, device=obs.device)[:, None], going_on)
        self._state = state
        return state

    def acted(self, action: Tensor) -> None:
        """[V, A], as it was carried out."""
        self._action = action
