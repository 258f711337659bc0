"""Everything that a training works on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from dynuq.models.networks.ensemble import Ensemble
from dynuq.training.data.examples import ResidentExamples
from dynuq.training.engine.members.adamw import Moments
from dynuq.training.engine.members.member import Member


@dataclass(frozen=True, eq=False)
class TrainingState:
    """Some members, their data, and the tensors that their training changes in place.

    Attributes:
        random_states: [E, bytes], where each member's generator rests between epochs.
        curvature: [E, Q], if SOAP trains them.
        is_pretrained: Whether the first weights are a model's, and so are candidates for the best.
    """

    members: Sequence[Member]
    ensemble: Ensemble
    moments: Moments
    random_states: Tensor
    train: ResidentExamples
    validation: ResidentExamples | None
    curvature: Tensor | None = None
    is_pretrained: bool = False

    @property
    def changing(self) -> dict[str, Tensor]:
        """By their names in a checkpoint."""
        return {
            **self.ensemble.weights,
            "adam.mean": self.moments.mean,
            "adam.square": self.moments.square,
            "generators": self.random_states,
        } | ({} if self.curvature is None else {"soap.curvature": self.curvature})

    @cached_property
    def train_rows(self) -> Tensor:
        """[E, rows]: the numbers of each member's training rows."""
        return _row_numbers([member.rows for member in self.members], len(self.train))

    @property
    def epoch_rows(self) -> int:
        """An epoch draws as many rows as are real, so that their mirror images cost no time."""
        return self.train_rows.shape[1] // self.train.images

    @cached_property
    def validation_rows(self) -> Tensor:
        return _row_numbers([member.validation_rows for member in self.members], len(self.validation or ()))

    def select(self, members: slice | list[int], store: Callable[[Tensor], Tensor] = lambda x: x) -> Self:
        """A slice gives views of the changing tensors, and a list copies, which `store` may put elsewhere."""
        ensemble = self.ensemble.select(members)
        return type(self)(
            self.members[members] if isinstance(members, slice) else [self.members[k] for k in members],
            replace(ensemble, parameters=store(ensemble.parameters)),
            Moments(*(store(each[members]) for each in self.moments)),
            store(self.random_states[members]),
            self.train.select(members),
            self.validation and self.validation.select(members),
            None if self.curvature is None else store(self.curvature[members]),
        )


def _row_numbers(rows: Sequence[Tensor | None], count: int) -> Tensor:
    """It takes no memory for each member if none has rows of its own."""
    everything = torch.arange(count, dtype=torch.int32)
    if all(own is None for own in rows):
        return everything.expand(len(rows), -1)
    return torch.stack([everything if own is None else own.int() for own in rows])
