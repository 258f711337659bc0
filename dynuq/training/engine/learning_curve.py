"""Every member's scores at each validation, as a table: thousands of epochs times hundreds of members."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from dynuq.training.engine.members.metrics import Scores

_SCORES = ("train_ll", "train_rmse", "val_ll", "val_rmse")


@dataclass(frozen=True, eq=False)
class LearningCurve:
    """`table` is [records, columns] in float64: the epoch, the member and its scores."""

    table: Tensor

    @classmethod
    def joined(cls, parts: list["LearningCurve"]) -> Self:
        return cls(torch.cat([torch.zeros(0, 2 + len(_SCORES)).double(), *(part.table for part in parts)]))

    @classmethod
    def of_epoch(cls, epoch: int, scored: Tensor, train: Scores, val: Scores) -> Self:
        """`scored` [E] says which members count."""
        members = torch.arange(len(scored), dtype=torch.float64)
        columns = (torch.full_like(members, epoch), members, train.ll, train.rmse, val.ll, val.rmse)
        return cls(torch.stack(columns, dim=1)[scored])

    def select(self, members: range) -> Self:
        """These members' records, with the first of them as member 0."""
        table = self.table[(self.table[:, 1] >= members.start) & (self.table[:, 1] < members.stop)]
        table[:, 1] -= members.start
        return type(self)(table)

    def records(self) -> list[dict[str, float]]:
        return [
            {"epoch": int(epoch), "member": int(member), **dict(zip(_SCORES, scores, strict=True))}
            for epoch, member, *scores in self.table.tolist()
        ]
