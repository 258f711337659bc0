"""A member is a column of the batch: all that may differ between networks trained side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from dynuq.losses import OBJECTIVES, Objective

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Member:
    """One network's own settings.

    Attributes:
        seed: Decides its initial weights, its resample and its order of rows.
        rows: Its rows of the training table, by default all. Every member needs equally many.
        validation_rows: Likewise, of the validation table.
        epochs: Stops it before the others.
    """

    seed: int
    objective: Objective
    beta: float
    learning_rate: float
    rows: Tensor | None = None
    validation_rows: Tensor | None = None
    epochs: int | None = None

    @property
    def has_users_loss(self) -> bool:
        return self.objective not in OBJECTIVES.values()

    def resampled(self, table_rows: int, generator: torch.Generator) -> Self:
        """With as many rows, drawn from its own with replacement."""
        rows = torch.arange(table_rows, dtype=torch.int32) if self.rows is None else self.rows
        return replace(self, rows=rows[torch.randint(len(rows), (len(rows),), generator=generator)])


def member_seed(seed: int, index: int) -> int:
    """Of the member at `index` in the ensemble with that seed."""
    return int(np.random.SeedSequence([seed, index]).generate_state(1)[0])


def runs_of(values: Sequence[T]) -> Iterator[tuple[T, slice]]:
    """Each stretch of neighbouring members that share a value, which one operation can then serve."""
    start = 0
    for value, group in groupby(values):
        stop = start + len(list(group))
        yield value, slice(start, stop)
        start = stop
