"""SAC's update with hand-written gradients. The tests hold it to SB3's, step by step.

With networks this small, autograd, the optimisers and the checks of the batch cost more than the arithmetic.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from stable_baselines3 import SAC
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN, Actor
from torch import Tensor

from dynuq.agents.sac.adam import FusedAdam
from dynuq.agents.sac.layers import Layers
from dynuq.agents.sac.policies import WhiteningExtractor

_EPSILON = 1e-6  # SB3's, in the logarithm of tanh's slope
_EXTRACTORS = (FlattenExtractor, CombinedExtractor, WhiteningExtractor)


class _Batch(NamedTuple):
    """The features before and after a step. `taken` is those before, with the action."""

    before: Tensor
    taken: Tensor
    after: Tensor
    reward: Tensor
    discount: Tensor


class _Draw(NamedTuple):
    """action = tanh(mean + offset), each [B, A], with its log-probability [B, 1] and what gradients need."""

    action: Tensor
    log_prob: Tensor
    offset: Tensor
    slope: Tensor
    unclamped: Tensor


class _Actor:
    def __init__(self, actor: Any) -> None:
        self._body = Layers(actor.latent_pi)
        self._mean, self._log_std = Layers([actor.mu]), Layers([actor.log_std])

    def draw(self, features: Tensor) -> _Draw:
        latent = self._body(features)
        log_std = (raw := self._log_std(latent)).clamp(LOG_STD_MIN, LOG_STD_MAX)
        noise = torch.randn_like(log_std)
        offset = log_std.exp().mul_(noise)
        action = self._mean(latent).add_(offset).tanh_()
        slope = 1 - action * action
        minus_log_prob = (slope + _EPSILON).log_().add_(log_std).addcmul_(noise, noise, value=0.5)
        log_prob = -action.shape[1] * math.log(math.tau) / 2 - minus_log_prob.sum(1, keepdim=True)
        return _Draw(action, log_prob, offset, slope, raw == log_std)

    def gradients(self, draw: _Draw, of_action: Tensor, of_log_prob: Tensor) -> list[Tensor]:
        """Of the parameters, from those of the latest draw."""
        of_mean = torch.addcdiv(of_action, draw.action * of_log_prob, draw.slope + _EPSILON, value=2)
        of_mean.mul_(draw.slope)
        of_log_std = (of_mean * draw.offset).sub_(of_log_prob).mul_(draw.unclamped)
        self._body.learn(self._mean.backward(of_mean).add_(self._log_std.backward(of_log_std)))
        return [*self._body.gradients, *self._mean.gradients, *self._log_std.gradients]


class TunedUpdate:
    """Changes the agent's own networks and optimisers. It holds their present tensors, so make it anew."""

    def __init__(self, agent: SAC) -> None:
        self._agent, self._actor, self._next_actor = agent, _Actor(agent.actor), _Actor(agent.actor)
        self._critics, self._targets = (
            [Layers(network.children()) for network in each.q_networks]
            for each in (agent.critic, agent.critic_target)
        )
        self._weights, self._target_weights = (
            [parameter.data for parameter in each.parameters()]
            for each in (agent.critic, agent.critic_target)
        )
        self._of_actor, self._of_critics = FusedAdam(agent.actor.optimizer), FusedAdam(agent.critic.optimizer)
        self._of_temperature = FusedAdam(agent.ent_coef_optimizer) if agent.ent_coef_optimizer else None

    @staticmethod
    def can_run(agent: SAC) -> bool:
        """It knows SB3's and dynuq's own networks, with ReLU and Adam."""
        actor, critic = agent.actor, agent.critic
        return (
            (type(actor), type(critic)) == (Actor, ContinuousCritic)
            and not agent.use_sde
            and torch.get_default_dtype() == torch.float32
            and all(type(each.features_extractor) in _EXTRACTORS for each in (actor, critic))
            and not [*actor.features_extractor.parameters()]
            and all(map(Layers.can_run, (actor.latent_pi, *critic.q_networks)))
            and all(FusedAdam.can_run(each.optimizer) for each in (actor, critic))
        )

    @torch.no_grad()
    def run(
        self, samples: Any, numbers: range, updates_actor: Callable[[int], bool]
    ) -> dict[str, list[Tensor]]:
        """An update for each number, on an equal share of SB3's samples. It returns what SB3 would log."""
        agent, log = self._agent, defaultdict(list)
        before, after = (
            agent.actor.extract_features(each, agent.actor.features_extractor)
            for each in (samples.observations, samples.next_observations)
        )
        discounts = (1 - samples.dones) * (agent.gamma if samples.discounts is None else samples.discounts)
        columns = (before, torch.cat([before, samples.actions], dim=1), after, samples.rewards, discounts)
        batches = map(_Batch, *(each.chunk(len(numbers)) for each in columns))
        for number, batch in zip(numbers, batches, strict=True):
            record = self._update(batch, updates_actor(number))
            for name, value in record.items():
                log[name].append(value)
            if number % agent.target_update_interval == 0:
                torch._foreach_lerp_(self._target_weights, self._weights, agent.tau)
        for optimizer in filter(None, (self._of_actor, self._of_critics, self._of_temperature)):
            optimizer.close()
        return log

    def _update(self, batch: _Batch, with_actor: bool) -> dict[str, Tensor]:
        agent = self._agent
        temperature = agent.ent_coef_tensor if agent.log_ent_coef is None else agent.log_ent_coef.exp()
        draw = self._actor.draw(batch.before) if with_actor else None
        following = self._next_actor.draw(batch.after)
        value = _values(self._targets, batch.after, following.action).amin(1, keepdim=True)
        value.addcmul_(following.log_prob, temperature, value=-1)
        target = batch.reward.addcmul(batch.discount, value)
        record = {"critic_loss": self._update_critics(batch.taken, target), "ent_coef": temperature}
        if draw is None:
            return record
        record["actor_loss"] = self._update_actor(batch.before, draw, temperature)
        if self._of_temperature and agent.log_ent_coef is not None:
            excess_entropy = -draw.log_prob.mean(0) - float(agent.target_entropy)
            record["ent_coef_loss"] = agent.log_ent_coef * excess_entropy
            self._of_temperature.step([excess_entropy])
        return record

    def _update_critics(self, taken: Tensor, target: Tensor) -> Tensor:
        errors = []
        for critic in self._critics:
            errors.append(critic(taken).sub_(target))
            critic.learn(errors[-1] / len(target))
        self._of_critics.step([gradient for critic in self._critics for gradient in critic.gradients])
        return torch.cat(errors).square_().sum() / (2 * len(target))

    def _update_actor(self, before: Tensor, draw: _Draw, temperature: Tensor) -> Tensor:
        rows, size = draw.action.shape
        least, which = _values(self._critics, before, draw.action).min(1, keepdim=True)
        of_action = torch.zeros_like(draw.action)
        for index, critic in enumerate(self._critics):
            of_action += critic.to_last_inputs((which == index).to(least) / -rows, size)
        self._of_actor.step(self._actor.gradients(draw, of_action, temperature / rows))
        return least.addcmul_(draw.log_prob, temperature, value=-1).mean().neg_()


def _values(critics: list[Layers], features: Tensor, action: Tensor) -> Tensor:
    """[B, critics]."""
    inputs = torch.cat([features, action], dim=1)
    return torch.cat([critic(inputs) for critic in critics], dim=1)
