"""Batched steps and rollouts through a model, with rewards and terminations."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

import torch
from torch import Tensor

from dynuq.distributions import Prediction
from dynuq.errors import InputError
from dynuq.task import Task, TransitionFunction

if TYPE_CHECKING:
    from dynuq.models.interface import Model

_BLOWN_UP = 1e3  # a change of so many standard deviations of the training data's
_CACHED_ROWS = 2000  # about as many rows of activations as a CPU's cache holds

MemberChoice = Tensor | Literal["mean"] | None


class SimulatedStep(NamedTuple):
    """What a batch of B rows did.

    Attributes:
        blown_up: Rows whose prediction was absurd. They stay where they were, and earn nothing.
        disagreement: The standard deviation of the members' means, in standard deviations of the
            training targets, as a root mean square over dimensions. None if not asked for.
        uncertainty: Likewise, of the whole predictive distribution.
    """

    next_obs: Tensor
    reward: Tensor
    terminated: Tensor
    blown_up: Tensor
    disagreement: Tensor | None = None
    uncertainty: Tensor | None = None


class Simulator:
    """A model and a Task's functions. What the Task leaves out, the model must have learned."""

    def __init__(self, model: "Model", task: Task) -> None:
        self._features, self.predictor = model.features, model.member_predictor()
        self._features.check_simulates()
        task.check_sizes(self._features.observation_size, self._features.action_size)
        self.task, self.members, self.device = task, model.members, model.device
        self.target_std = model.target_std.float()
        self._reward: TransitionFunction | None = task.reward
        self.terminated: TransitionFunction | None = task.terminated
        if not task.reward and "reward" in model.learned:
            self._reward = model.predict_reward
        if not task.terminated and "terminated" in model.learned:
            self.terminated = partial(_likely, model.predict_termination)
        space = None if "observation_space" in task.overruled else task.observation_space
        bounded = space and any(map(math.isfinite, (*space.low, *space.high)))
        self._bounds = (
            torch.tensor([space.low, space.high], dtype=torch.float32, device=self.device).unbind()
            if space and bounded
            else None
        )

    @property
    def reward(self) -> TransitionFunction:
        if self._reward is None:
            raise InputError(
                "there is no reward: no Task gives one that the data bears out, and the model has not "
                "learned one.\n"
                "Pass a Task with a reward (task=, --task), or train on data that has rewards."
            )
        return self._reward

    @torch.no_grad()
    def step(
        self,
        obs: Tensor,
        action: Tensor,
        goal: Tensor | None,
        generator: torch.Generator,
        member: MemberChoice = None,
        measure: bool = True,
    ) -> SimulatedStep:
        """Sample one step of [B, O].

        Args:
            member: Each row's member [B]; None to draw them; "mean" for the ensemble's mean, without noise.
            measure: Whether to give the uncertainty, for which every member must see every row.
        """
        change, *spreads = self._draw(obs, action, generator, member, measure)
        sound = (change / self.target_std).abs_().amax(-1) < _BLOWN_UP
        next_obs = self._advance(obs, change.nan_to_num(0.0).mul_(sound[:, None]))
        reward = self.reward(obs, action, next_obs, goal).to(next_obs.dtype) * sound
        ended = (
            self.terminated(obs, action, next_obs, goal) & sound
            if self.terminated
            else torch.zeros_like(sound)
        )
        return SimulatedStep(next_obs, reward, ended, ~sound, *spreads)

    @torch.no_grad()
    def rollout(self, obs: Tensor, actions: Tensor, generator: torch.Generator | None) -> Tensor:
        """Each member's own trajectory: [B, O] and [H, B, A] -> [H + 1, E, B, O].

        Without a generator, a member follows its mean.
        """
        states = [obs.expand(self.members, -1, -1)]
        for action in actions[:, None].expand(-1, self.members, -1, -1):
            obs = states[-1]
            change = (
                self.predictor(obs, action).sample(generator)
                if generator
                else self.predictor.means(obs, action)
            )
            states.append(self._advance(states[-1], change))
        return torch.stack(states)

    def _advance(self, obs: Tensor, change: Tensor) -> Tensor:
        after = self._features.apply(obs, change)
        return after.clamp(*self._bounds) if self._bounds else after

    def _draw(
        self, obs: Tensor, action: Tensor, generator: torch.Generator, member: MemberChoice, measure: bool
    ) -> Sequence[Tensor]:
        """The change [B, D] and, if measured, the disagreement and the uncertainty."""
        dealt = member is None and not measure
        chunk = _CACHED_ROWS // (1 if dealt else self.members) or 1
        if obs.is_cpu and len(obs) > chunk:
            parts = [*zip(obs.split(chunk), action.split(chunk), strict=True)]
            members = member.split(chunk) if isinstance(member, Tensor) else [member] * len(parts)
            drawn = [
                self._draw(*part, generator, own, measure) for part, own in zip(parts, members, strict=True)
            ]
            return [torch.cat(column) for column in zip(*drawn, strict=True)]
        if dealt:
            return [self._sample_one_member_a_row(obs, action, generator)]

        prediction = Prediction(self.predictor(obs, action))
        if member is None:
            change = prediction.sample(generator=generator)
        else:
            change = (
                prediction.mean if isinstance(member, str) else prediction.member(member).sample(generator)
            )
        if not measure:
            return [change]
        epistemic = prediction.epistemic
        variances = torch.stack([epistemic, epistemic + prediction.aleatoric]) / self.target_std.square()
        return [change, *variances.mean(-1).sqrt().nan_to_num(_BLOWN_UP, _BLOWN_UP)]

    def _sample_one_member_a_row(self, obs: Tensor, action: Tensor, generator: torch.Generator) -> Tensor:
        """Rows are dealt out at random in equal shares, which costs one network's work."""
        share = math.ceil(len(obs) / self.members)
        seats = torch.randperm(self.members * share, generator=generator, device=generator.device)
        seats = seats.to(self.device)
        rows = seats.clamp(max=len(obs) - 1)
        dealt = (each.index_select(0, rows).view(self.members, share, -1) for each in (obs, action))
        drawn = self.predictor(*dealt).sample(generator).flatten(0, 1)
        return torch.empty_like(drawn).index_copy_(0, seats, drawn)[: len(obs)]


def _likely(chance: TransitionFunction, *transition: Tensor) -> Tensor:
    return chance(*transition) > 0.5
