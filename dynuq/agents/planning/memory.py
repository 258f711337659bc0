"""What a planner keeps from one call to the next, for V episodes that run side by side."""

import numpy as np
import torch
from torch import Tensor

from dynuq.models.components.past import Past


class Memory:
    """It begins with no episodes.

    Attributes:
        plans: [V, K, H, A], as the last search left them.
        steps: [V], how many each episode has taken.
        state: The last one with its past, in the shape that it was given.
        action: [V, A], the last ones.
    """

    def __init__(self) -> None:
        self.plans = self.state = self.action = torch.empty(0)
        self.steps = np.empty(0, dtype=np.int64)

    def move_on(self, starting: np.ndarray, no_plans: Tensor) -> None:
        """Shift the plans by a step. Where an episode is `starting` [V], they become `no_plans`."""
        if starting.all() or len(self.plans) != len(starting):
            self.plans, self.steps = no_plans, np.zeros(len(starting), dtype=np.int64)
            return
        self.plans = torch.cat([self.plans[:, :, 1:], self.plans[:, :, -1:]], dim=2)
        if starting.any():
            self.plans[torch.tensor(starting, device="cpu")] = 0
            self.steps[starting] = 0

    def with_past(self, past: Past, obs: Tensor, starting: np.ndarray) -> Tensor:
        """[V, O] -> [V, W]."""
        if len(self.action) != len(obs):
            return past.at_rest(obs)
        shifted = past.shifted(torch.atleast_2d(self.state), self.action.to(obs), obs)
        return past.at_rest(obs).where(torch.tensor(starting, device=obs.device)[:, None], shifted)
