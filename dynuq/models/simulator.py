"""Batched steps through a model, with rewards and terminations."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from dynuq._support.devices import Placed
from dynuq.distributions import Prediction
from dynuq.distributions.base import draw
from dynuq.errors import InputError
from dynuq.models.base import Model
from dynuq.models.simulation.noise import Noise, sample_with
from dynuq.models.simulation.steps import drawn_change
from dynuq.task import Task, TransitionFunction

_BLOWN_UP = 1e3  # a change of so many standard deviations of the training data's
_CACHED_ROWS = 4000  # about as many rows of activations as a CPU's cache holds

MemberChoice = Tensor | Literal["mean"] | None


class SimulatedStep(NamedTuple):
    """What a batch of B rows did.

    Attributes:
        blown_up: Rows whose prediction was absurd. They stay where they were, and earn nothing.
        disagreement: The standard deviation of the members' means, in standard deviations of the
            training targets, as a root mean square over dimensions. None if not asked for.
        uncertainty: Likewise, of the whole predictive distribution.
        variance: [B, D], that distribution's, in the targets' units. None if not asked for.
    """

    next_obs: Tensor
    reward: Tensor
    terminated: Tensor
    blown_up: Tensor
    disagreement: Tensor | None = None
    uncertainty: Tensor | None = None
    variance: Tensor | None = None


class Simulator:
    """A model and a Task's functions. What the Task leaves out, the model must have learned.

    Args:
        quick: As for `Model.stepper`.

    Attributes:
        stepper: For whole rollouts. For calls to `step`, make a `Noise` of its persistence.
        terminated: Whether a transition ends its episode, or the chance of that. None if none does.
    """

    def __init__(self, model: Model, task: Task, quick: bool = False) -> None:
        self.stepper = model.stepper(task, quick)
        self.features, self.members, self.device = model.features, model.members, model.device
        self.target_std = model.target_std.float()
        self._reward: TransitionFunction | None = placed(task.reward)
        self.terminated: TransitionFunction | None = placed(task.terminated)
        if not task.reward and "reward" in model.learned:
            self._reward = model.predict_reward
        if not task.terminated and "terminated" in model.learned:
            self.terminated = model.predict_termination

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
        noise: Noise | None = None,
    ) -> SimulatedStep:
        """Sample one step of [B, O]. With a history, `obs` and the result's `next_obs` have their past.

        Args:
            member: Each row's member [B]; None to draw them; "mean" for the ensemble's mean, without noise.
            measure: Whether to give the uncertainty, for which every member must see every row.
            noise: That of the trajectories which these rows continue. Without it, each step's is new.
        """
        normals = noise.advance(len(obs)) if noise else None
        change, *spreads = self._draw(obs, action, normals, generator, member, measure)
        sound = (change / self.target_std).abs_().amax(-1) < _BLOWN_UP
        change = change.nan_to_num(0.0).mul_(sound[:, None])
        after = self.features.advanced(obs, action, change, self.stepper.bounds)
        transition = (self.features.past.present(obs), action, self.features.past.present(after), goal)
        reward = self.reward(*transition).to(after.dtype) * sound
        ended = self.terminated(*transition) if self.terminated else torch.zeros_like(sound)
        if ended.is_floating_point():
            ended = draw(torch.rand, ended.shape, generator, ended) < ended
        return SimulatedStep(after, reward, ended.bool() & sound, ~sound, *spreads)

    def _draw(
        self,
        obs: Tensor,
        action: Tensor,
        normals: Tensor | None,
        generator: torch.Generator,
        member: MemberChoice,
        measure: bool,
    ) -> Sequence[Tensor]:
        """The change [B, D] and, if measured, the disagreement, the uncertainty and the variance."""
        dealt = member is None and not measure
        chunk = _CACHED_ROWS // (1 if dealt else self.members) or 1
        if obs.is_cpu and len(obs) > chunk:
            given, drawn = (obs, action, normals, generator, member, measure), []
            for start in range(0, len(obs), chunk):
                rows = slice(start, start + chunk)
                part: list[Any] = [each[rows] if isinstance(each, Tensor) else each for each in given]
                drawn.append(self._draw(*part))
            return [torch.cat(column) for column in zip(*drawn, strict=True)]
        if dealt:
            return [self._sample_one_member_a_row(obs, action, normals, generator)]

        prediction = Prediction(self.stepper(obs, action))
        change = (
            prediction.mean
            if isinstance(member, str)
            else drawn_change(prediction, member, generator, normals)
        )
        if not measure:
            return [change]
        epistemic = prediction.epistemic
        variances = torch.stack([epistemic, epistemic + prediction.aleatoric])
        spreads = spread_of(variances, self.target_std)
        return [change, *spreads.nan_to_num(_BLOWN_UP, _BLOWN_UP), variances[1]]

    def _sample_one_member_a_row(
        self, obs: Tensor, action: Tensor, normals: Tensor | None, generator: torch.Generator
    ) -> Tensor:
        """Rows are dealt out at random in equal shares, which costs one network's work."""
        share = math.ceil(len(obs) / self.members)
        seats = torch.randperm(self.members * share, generator=generator, device=generator.device)
        seats = seats.to(self.device)
        rows = seats.clamp(max=len(obs) - 1)

        def dealt(values: Tensor) -> Tensor:
            return values.index_select(0, rows).view(self.members, share, -1)

        members = self.stepper(dealt(obs), dealt(action))
        drawn = sample_with(members, None if normals is None else dealt(normals), generator).flatten(0, 1)
        return torch.empty_like(drawn).index_copy_(0, seats, drawn)[: len(obs)]


def spread_of(variances: Tensor, target_std: Tensor) -> Tensor:
    """[..., D] -> [...]: a standard deviation in units of the targets', as a root mean square over D."""
    return (variances / target_std.square()).mean(-1).sqrt()


def placed(function: TransitionFunction | None) -> TransitionFunction | None:
    """A user's function may hold tensors of its own, on another device than the model's."""
    if function is None or getattr(function, "__module__", "").startswith("dynuq."):
        return function
    return Placed(function)
