import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dynuq.distributions.base import Distribution
from dynuq.errors import InputError


@dataclass(frozen=True, eq=False)
class Prediction:
    """An ensemble's predictive distribution over [..., D]: the equal mixture of its members.

    Attributes:
        members: Each member's own distribution. Its `mean` and `variance` are [E, ..., D].
    """

    members: Distribution

    @property
    def mean(self) -> Tensor:
        return self.members.mean.mean(0)

    @property
    def aleatoric(self) -> Tensor:
        """The variance that the members put down to noise: the mean of their variances."""
        return self.members.variance.mean(0)

    @property
    def epistemic(self) -> Tensor:
        """The variance that comes from the members' disagreement: the variance of their means."""
        return (self.members.mean - self.mean).square().mean(0)

    @property
    def variance(self) -> Tensor:
        return self.aleatoric + self.epistemic

    def log_prob(self, value: ArrayLike | Tensor) -> Tensor:
        """The joint log-density of [..., D], as [...]."""
        members, value = self._against(value)
        each = members.log_prob(value).sum(-1)
        return each.logsumexp(0) - math.log(len(each))

    def cdf(self, value: ArrayLike | Tensor) -> Tensor:
        """Each dimension's own distribution function, [..., D]."""
        members, value = self._against(value)
        return members.cdf(value).mean(0)

    def sample(self, shape: int | Sequence[int] = (), generator: torch.Generator | None = None) -> Tensor:
        """[*shape, ..., D]. Each draw picks one member for all its dimensions."""
        return self.any_member((shape,) if isinstance(shape, int) else shape, generator).sample(generator)

    def any_member(self, shape: Sequence[int] = (), generator: torch.Generator | None = None) -> Distribution:
        """Over [*shape, ..., D]: the distribution of a member that is drawn for each row."""
        count, *batch, _ = self.members.mean.shape
        device = generator.device if generator else self.members.mean.device
        return self.member(torch.randint(count, (*shape, *batch), generator=generator, device=device))

    def member(self, index: int | ArrayLike | Tensor) -> Distribution:
        """One member's distribution, or for indices [...] that of a member for each row."""
        count, *batch, _ = self.members.mean.shape
        device = self.members.mean.device
        rows = torch.arange(math.prod(batch), device=device).view(batch)
        index = torch.as_tensor(index, device=device)
        return self.members.map(
            lambda x: x.reshape(count, rows.numel(), *x.shape[len(batch) + 1 :])[index, rows]
        )

    def marginal(self, dimensions: Sequence[int]) -> Self:
        """The prediction of these target dimensions alone."""
        index = (slice(None),) * (self.members.mean.ndim - 1) + (list(dimensions),)
        return type(self)(self.members.map(lambda x: x[index]))

    def _against(self, value: ArrayLike | Tensor) -> tuple[Distribution, Tensor]:
        """Members and value, shaped so that the value's leading dimensions never meet E."""
        mean = self.members.mean
        value = torch.as_tensor(value, device=mean.device)
        if value.shape[-1:] != mean.shape[-1:]:
            raise InputError(
                f"the prediction has {mean.shape[-1]} dimensions, and the value has shape "
                f"{tuple(value.shape)}. model.targets(data) gives what it is about."
            )
        index = (slice(None),) + (None,) * max(value.ndim + 1 - mean.ndim, 0)
        return self.members.map(lambda x: x[index]), value


def predict_by_rows(members_of: Callable[..., Distribution], *given: Tensor) -> Prediction:
    """For arguments [..., k], by a function from rows [B, k] to a distribution over [E, B, D]."""
    members = members_of(*(each[None].flatten(0, -2) for each in given))
    return Prediction(members.map(lambda x: x.reshape(len(x), *given[0].shape[:-1], *x.shape[2:])))
