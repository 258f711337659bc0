"""Whitening, with each member's own statistics."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor


class Scaling(NamedTuple):
    """Column means and standard deviations, [E, 1, columns] in float64."""

    mean: Tensor
    std: Tensor

    @classmethod
    def fit(cls, chunks: Iterable[Tensor], constant: float = 1.0) -> Self:
        """For one member, from rows that come as pieces [B, columns]. `constant` is such a column's std."""
        moments = [(len(part), *torch.var_mean(part.double(), dim=0, correction=0)) for part in chunks]
        counts, variances, means = zip(*moments, strict=True)
        shares = torch.tensor(counts, dtype=torch.float64) / sum(counts)
        offsets = torch.stack(means) - means[0]
        offset = shares @ offsets
        mean = means[0] + offset
        std = (shares @ (torch.stack(variances) + (offsets - offset).square())).sqrt()
        # What varies by rounding alone is constant, and is only centred.
        is_constant = std <= 4 * torch.finfo(torch.float64).eps * mean.abs()
        return cls(mean[None, None], std.masked_fill(is_constant, constant)[None, None])

    @classmethod
    def join(cls, members: Sequence["Scaling"]) -> Self:
        return cls(*(torch.cat(tensors) for tensors in zip(*members, strict=True)))

    def select(self, members: slice | list[int]) -> Self:
        return type(self)(self.mean[members], self.std[members])

    def to(self, device: torch.device | str) -> Self:
        return type(self)(self.mean.to(device), self.std.to(device))

    def whiten(self, values: Tensor) -> Tensor:
        """[B, columns] or [E, B, columns] -> [E, B, columns]. In float64, a large offset costs no digits."""
        return ((values - self.mean) / self.std).float()
