"""A correction of an ensemble's uncertainty that leaves its mean alone."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from dynuq.distributions import Distribution, Prediction

KNOTS = 12


class Recalibration(NamedTuple):
    """For each target, three piecewise-linear functions of the log of the predicted variance.

    The first is the log of a factor on the members' spread about their mean, the second that of a
    factor on each member's squared scale, and the third sets the weight of each member's Student-t tails.
    Beyond the knots they are constant.

    Attributes:
        span: [2, D], the first and the last of the evenly spaced knots.
        values: [3, knots, D].
    """

    span: Tensor
    values: Tensor

    def __call__(self, members: Distribution, floor: Tensor) -> Distribution:
        """[E, B, D] -> [E, B, D], whose squared scales are at least `floor` [E, 1, D]."""
        spread, variance, tails = self._at(Prediction(members).variance.log())
        centres = members.centre
        return members.adjusted(
            (centres - centres.mean(0)) * spread.expm1(), variance.exp(), tails, floor.to(tails)
        )

    def per_member(self, members: Distribution, floor: Tensor) -> Distribution:
        """For members that each have rows of their own. Their means stay, since the others' are unknown."""
        log_variance = members.variance.log()
        _, variance, tails = self._at(log_variance.flatten(0, 1)).unflatten(1, log_variance.shape[:2])
        return members.adjusted(tails.new_zeros(1), variance.exp(), tails, floor.to(tails))

    def position(self, log_variance: Tensor) -> Tensor:
        """[B, D], from 0 at the first knot up to the number of the last."""
        first, last = self.span.to(log_variance)
        return ((log_variance - first) / (last - first)).nan_to_num().clamp(0, 1) * (self.values.shape[1] - 1)

    def _at(self, log_variance: Tensor) -> Tensor:
        """[B, D] -> [3, B, D]."""
        position, values = self.position(log_variance), self.values.to(log_variance)
        if values.requires_grad and not values.is_cpu:  # a GPU adds up gather's gradient in any order
            knots = torch.arange(values.shape[1], device=values.device)[:, None]
            return ((1 - (position[:, None] - knots).abs()).clamp(min=0) * values[:, None]).sum(2)
        below = position.long().clamp(max=values.shape[1] - 2).expand(3, -1, -1)
        return values.gather(1, below).lerp(values.gather(1, below + 1), position - below)

    def to(self, device: torch.device | str) -> Self:
        return type(self)(self.span.to(device), self.values.to(device))
