"""A correction of an ensemble's uncertainty that leaves its mean alone."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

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
        growth, factor, tails = self.factors(Prediction(members).variance)
        centres = members.centre
        return members.adjusted((centres - centres.mean(0)) * growth, factor, tails, floor.to(tails))

    def per_member(self, members: Distribution, floor: Tensor) -> Distribution:
        """For members that each have rows of their own. Their means stay, since the others' are unknown."""
        variance = members.variance
        curves = self._at(variance.log().flatten(0, 1), self.values[1:])
        log_factor, tails = curves.unflatten(1, variance.shape[:2])
        return members.adjusted(tails.new_zeros(1), log_factor.exp(), tails, floor.to(tails))

    def factors(self, variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[B, D] each: the share by which the spread grows, the squared scale's factor, and the tails."""
        spread, scale, tails = self._at(variance.log(), self.values)
        return spread.expm1(), scale.exp(), tails

    def position(self, log_variance: Tensor) -> Tensor:
        """[B, D], from 0 at the first knot up to the number of the last."""
        first, last = self.span.to(log_variance)
        steps = self.values.shape[1] - 1
        return ((log_variance - first) * (steps / (last - first))).clamp(0, steps)

    def _at(self, log_variance: Tensor, values: Tensor) -> Tensor:
        """[B, D] -> [curves, B, D]. As sums of max(position, knot), which is quicker than a look-up."""
        values, count = values.to(log_variance), values.shape[1]
        bends = pad(values.diff(dim=1), (0, 0, 1, 0)).diff(dim=1)
        # With the last knot the maximum is constant, and its weight sets the level.
        knots = torch.arange(count, device=values.device).to(values)[:, None]
        level = (values[:, :1] - (bends * knots[:-1]).sum(1, keepdim=True)) / (count - 1)
        weights = torch.cat([bends, level], dim=1).permute(2, 0, 1).contiguous()
        return torch.bmm(weights, self.position(log_variance).T[:, None].maximum(knots)).permute(1, 2, 0)

    def to(self, device: torch.device | str) -> Self:
        return type(self)(self.span.to(device), self.values.to(device))
