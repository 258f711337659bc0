"""What a model predicts before its network does: kinematics, known physics, and a linear path."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from dynuq._support.devices import Placed
from dynuq.distributions import Distribution
from dynuq.distributions.base import VARIANCE_FLOOR
from dynuq.errors import InputError, noted
from dynuq.models.components.columns import constant, take
from dynuq.models.components.features import Features

PriorFunction = Callable[[Tensor, Tensor], Any]
"""(obs [B, O], action [B, A]) -> the observation's change [B, O]."""

_RIDGE = 1e-8


class Prior:
    """A user's function.

    Attributes:
        probe: Some real observations, their actions, and what it gives for them, in float64. A model's file
            keeps them, to tell whether the function that is passed again is the same.
    """

    def __init__(self, function: PriorFunction, obs: Tensor, action: Tensor) -> None:
        self._function = Placed(function)
        with torch.no_grad():
            self.probe = (obs, action, change := self(obs, action))
        self._varies = bool((change != change[0]).any())

    def __call__(self, obs: Tensor, action: Tensor) -> Tensor:
        """[..., O] and [..., A] -> [..., O]."""
        rows = [each.reshape(math.prod(obs.shape[:-1]), each.shape[-1]) for each in (obs, action)]
        with noted(
            "The prior gets torch tensors, obs [B, O] and action [B, A]. Write it with torch's functions."
        ):
            change = self._function(*rows)
        if change.shape != rows[0].shape:
            raise InputError(
                f"the prior gave shape {list(change.shape)} for observations {list(rows[0].shape)}.\n"
                "It must return the change of every observation column, with zeros where nothing is known."
            )
        if rows[0].requires_grad and not change.requires_grad and self._varies:
            raise InputError(
                "this needs the prior's gradient, and it has none.\n"
                "Write it with torch's functions, without NumPy or detach."
            )
        return change.to(obs).reshape(obs.shape)


class LinearPath(NamedTuple):
    """Least squares from a network's inputs to the targets, in float64.

    Attributes:
        centre: [in], which is taken off the inputs first.
        reach: [2, n]. The first n inputs also enter squared and cubed, as far as these bounds.
        weights: [in + 2n, D].
        bias: [D].
    """

    centre: Tensor
    reach: Tensor
    weights: Tensor
    bias: Tensor

    @classmethod
    def fit(cls, inputs: Tensor, targets: Tensor, cubic: int = 0, shares: Tensor | None = None) -> Self:
        """`cubic` is n, and `shares` [B] are sample weights.

        The powers stop growing at twice the data's range, or a run that strays could never come back.
        """
        shares = torch.ones_like(inputs[:, 0]) if shares is None else shares
        shares = shares / shares.sum()
        centre = inputs[0] + (inputs - inputs[0]).mean(0)  # exact for a constant column
        reach = (
            2 * torch.stack((inputs - centre)[:, :cubic].aminmax(dim=0)) if cubic else centre.new_zeros(2, 0)
        )
        terms = _terms(inputs - centre, reach)
        std, mean, usual = terms.std(0, correction=0), shares @ terms, shares @ targets
        std = std.where(std > 0, 1.0)
        terms = (terms - mean) / std
        counted = terms.T * shares
        gram = counted @ terms + _RIDGE * torch.eye(len(std)).to(terms)
        weights = torch.linalg.solve(gram, counted @ (targets - usual)) / std[:, None]
        return cls(centre, reach, weights, usual - mean @ weights)

    def __call__(self, inputs: Tensor) -> Tensor:
        return (_terms(inputs - self.centre, self.reach) @ self.weights + self.bias).to(inputs.dtype)

    def to(self, device: torch.device | str) -> Self:
        return type(self)(*(each.to(device) for each in self))


def _terms(centred: Tensor, reach: Tensor) -> Tensor:
    if not (count := reach.shape[1]):
        return centred
    bounded = centred[..., :count].clamp(reach[0], reach[1])
    return torch.cat([centred, squared := bounded * bounded, squared * bounded], dim=-1)


@dataclass(frozen=True, eq=False)
class Trend:
    """The network learns what this leaves of the targets. The features give its kinematics and frames.

    Attributes:
        target_std: [D], of the whole targets.
    """

    prior: Prior | None
    linear: LinearPath | None
    target_std: Tensor

    def __call__(self, features: Features, state: Tensor, action: Tensor, inputs: Tensor) -> Tensor:
        """[..., D], in the frames. `inputs` are the features' of this state and action."""
        observation, frames = features.past.present(state), features.frames
        parts: list[Tensor] = [self.linear(inputs)] if self.linear else []
        if self.prior:
            change = self.prior(observation, action)[..., list(features.columns)]
            parts.append(frames.local(observation, change))
        elif features.physics.rates or frames.rotations.quaternions:  # a prior has its own kinematics
            parts.append(frames.kinematics(observation))
        return sum(parts[1:], parts[0]) if parts else observation.new_zeros(len(features.columns))

    def only_shifts(self, features: Features) -> bool:
        """Whether `applied` does no more than add the trend."""
        return not (features.frames or features.physics.covered)

    def applied(
        self, features: Features, state: Tensor, action: Tensor, inputs: Tensor, members: Distribution
    ) -> Distribution:
        """What the members predict [E, B, D], as a distribution of the columns' changes."""
        observation, shift = features.past.present(state), self(features, state, action, inputs)
        if features.physics.covered:
            shift = shift + self._doubt(features, observation, len(members.mean))
        if not features.frames:
            return members.moved(shift)
        own = members.mean
        if not members.has_density:
            return members.moved(features.frames.of_columns(observation, own + shift) - own)
        before, floor = members.variance, VARIANCE_FLOOR * self.target_std.to(own.dtype).square()
        mean, variance = features.frames.moments(observation, own + shift, before)
        # Turning mixes the variances, which must not take a column below its floor.
        stretch = (variance / before).maximum(floor / members.squared_scale).sqrt()
        return members.moved(-own).affine(stretch, mean)

    def left(self, features: Features, state: Tensor, action: Tensor, change: Tensor) -> Tensor:
        """What the network must predict for the columns to make this change."""
        local = features.frames.local(features.past.present(state), change)
        return local - self(features, state, action, features.inputs(state, action))

    def _doubt(self, features: Features, observation: Tensor, members: int) -> Tensor:
        """[E, B, D]. A wall may stand where no row has been, so there the members part about their mean.

        It grows with the cube of the distance. One range away, they differ as much as the targets do.
        """
        covered, like = features.physics.covered, (observation.dtype, observation.device)
        low, high = constant(tuple(zip(*covered.values(), strict=True)), *like)
        values = take(observation, tuple(covered))
        beyond = ((values - high).maximum(low - values) / (high - low)).amax(-1, keepdim=True).clamp(0, 1)
        sides = tuple((2 * k + 1 - members) / math.sqrt(max(members**2 - 1, 1) / 3) for k in range(members))
        size = self.target_std.where(self.target_std != 1, 0).to(like[0])  # 1 stands for a constant target
        return constant(sides, *like)[:, None, None] * beyond**3 * size

    def to(self, device: torch.device | str) -> Self:
        return replace(
            self, linear=self.linear and self.linear.to(device), target_std=self.target_std.to(device)
        )
