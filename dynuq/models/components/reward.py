"""Reward and termination learned from data, for environments whose Task does not give them."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from dynuq.models.components.features import Features
from dynuq.models.networks.ensemble import Ensemble


@dataclass(frozen=True, eq=False)
class RewardModel:
    """A regression from a whole transition to its reward and its chance of ending the episode.

    It sees the next observation, as a Task's functions do, so it agrees with whichever one was sampled.

    Attributes:
        names: The ensemble's targets: "reward", "terminated" or both.
        chances: [2, K]. From each of K outputs on, the share of such rows that ended their episode. Without
            it, an episode ends where the output is above ½.
    """

    ensemble: Ensemble
    names: tuple[str, ...]
    uses_goal: bool
    chances: Tensor | None = None

    @staticmethod
    def inputs(
        features: Features, obs: Tensor, action: Tensor, next_obs: Tensor, goal: Tensor | None = None
    ) -> Tensor:
        pieces = [features.inputs(obs, action), features.targets(obs, next_obs), next_obs]
        return torch.cat(pieces if goal is None else [*pieces, goal], dim=-1)

    def predict(self, name: str, features: Features, *transition: Tensor) -> Tensor:
        """[...], from the observation, the action, the next observation and, if it is used, the goal."""
        output = self.ensemble.predict(self.inputs(features, *transition)).mean[..., self.names.index(name)]
        if name == "reward":
            return output
        if self.chances is None:
            return (output > 0.5).to(output.dtype)
        thresholds, shares = self.chances.to(output)
        return shares[torch.bucketize(output.contiguous(), thresholds[1:], right=True)]

    def to(self, device: torch.device | str) -> Self:
        chances = None if self.chances is None else self.chances.to(device)
        return replace(self, ensemble=self.ensemble.to(device), chances=chances)
