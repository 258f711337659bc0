"""SAC's networks with whitened observations and layer-normalised critics.

Stored agents refer to these classes by this module's path.
"""

import math
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.sac.policies import SACPolicy
from torch import Tensor, nn

from dynuq.migrations.agents import add_turning

_WIDTHS = [128, 128]
_WITH_WIDE_CRITIC = {"pi": _WIDTHS, "qf": [256, 256]}
_AVERAGED_UPDATES = 600
_STILL = 1e-6  # a column with a smaller standard deviation is not scaled up
_FARTHEST = 10.0  # standard deviations; a column that has hardly moved so far may suddenly do so


class WhiteningExtractor(BaseFeaturesExtractor):
    """Flattens an observation or a dictionary of them, and whitens it by statistics that are given to it."""

    mean: Tensor
    std: Tensor
    turning: Tensor  # 1 for the angles that count whole turns, which are left out

    def __init__(self, observation_space: spaces.Space) -> None:
        super().__init__(observation_space, size := get_flattened_obs_dim(observation_space))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("std", torch.ones(size))
        self.register_buffer("turning", torch.zeros(size))
        self.register_load_state_dict_pre_hook(add_turning)

    def forward(self, observations: Tensor | dict[str, Tensor]) -> Tensor:
        return ((self.wrapped(observations) - self.mean) / self.std).clamp(-_FARTHEST, _FARTHEST)

    def wrapped(self, observations: Tensor | dict[str, Tensor]) -> Tensor:
        flat = _flat(observations)
        return flat - self.turning * math.tau * (flat / math.tau).round()


class NormalizedPolicy(SACPolicy):
    """Takes the keywords of SB3's `SACPolicy`, and serves flat and dictionary observations alike.

    Layer normalisation keeps a critic from growing without bound where it has no data (Ball et al., 2023).
    """

    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(
            *args, **{"net_arch": _WIDTHS, "features_extractor_class": WhiteningExtractor, **keywords}
        )

    def make_critic(self, features_extractor: BaseFeaturesExtractor | None = None) -> ContinuousCritic:
        critic = super().make_critic(features_extractor)
        for network in critic.q_networks:
            assert isinstance(network, nn.Sequential)
            for place, layer in reversed(list(enumerate(network))[:-1]):
                if isinstance(layer, nn.Linear):
                    network.insert(place + 1, nn.LayerNorm(layer.out_features, device=layer.weight.device))
        return critic


class AveragedPolicy(NormalizedPolicy):
    """Predicts with a moving average of its actor's weights, whose return swings much less than the actor's.

    It has one critic, since the lesser of two makes an agent shun what it has seldom tried.
    """

    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **{"net_arch": _WITH_WIDE_CRITIC, "n_critics": 1, **keywords})
        self.average = self.make_actor().requires_grad_(False)
        self.average.load_state_dict(self.actor.state_dict())

    @torch.no_grad()
    def follow_actor(self, updates: int, all_updates: int) -> None:
        """After so many more updates. Early on, the average reaches back over a fifth of all of them."""
        share = min(updates / min(_AVERAGED_UPDATES, all_updates / 5), 1.0)
        torch._foreach_lerp_([*self.average.parameters()], [*self.actor.parameters()], share)

    def _predict(self, observation: Any, deterministic: bool = False) -> Tensor:
        return self.average(observation, deterministic)


def whiten_by(policy: nn.Module, observations: Any, turning: Any) -> None:
    """Give each of its `WhiteningExtractor`s the statistics of this batch, and one row of `turning`."""
    for module in policy.modules():
        if isinstance(module, WhiteningExtractor):
            module.turning.copy_(_flat(turning)[0])
            std, mean = torch.std_mean(module.wrapped(observations), dim=0, correction=0)
            module.mean.copy_(mean)
            module.std.copy_(std.where(std > _STILL, 1.0))


def _flat(observations: Tensor | dict[str, Tensor]) -> Tensor:
    if isinstance(observations, Tensor):
        return observations.flatten(1)
    return torch.cat([observations[key].flatten(1) for key in sorted(observations)], dim=1)
