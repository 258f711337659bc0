"""Everything that a training works on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from dynuq.models.networks.ensemble import Ensemble
from dynuq.training.data.examples import ResidentExamples
from dynuq.training.engine.members.member import Member


class Moments(NamedTuple):
    """Adam's running averages of the gradient and of its square, [E, P]."""

    mean: Tensor
    square: Tensor

    def flush(self) -> None:
        """Zero the moments of dead units before they decay into subnormal numbers, which CPUs are slow at."""
        self.mean.masked_fill_(self.mean.abs() < 1e-20, 0.0)
        self.square.masked_fill_(self.square < 1e-32, 0.0)


@dataclass(frozen=True, eq=False)
class TrainingState:
    """Some members, their data, and the tensors that their training changes in place.

    Attributes:
        random_states: [E, bytes], where each member's generator rests between epochs.
        is_pretrained: Whether the first weights are a model's, and so are candidates for the best.
    """

    members: Sequence[Member]
    ensemble: Ensemble
    moments: Moments
    random_states: Tensor
    train: ResidentExamples
    validation: ResidentExamples | None
    is_pretrained: bool = False

    @property
    def changing(self) -> dict[str, Tensor]:
        """By their names in a checkpoint."""
        return {
            **self.ensemble.weights,
            "adam.mean": self.moments.mean,
            "adam.square": self.moments.square,
            "generators": self.random_states,
        }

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
        )


def _row_numbers(rows: Sequence[Tensor | None], count: int) -> Tensor:
    """It takes no memory for each member if none has rows of its own."""
    everything = torch.arange(count, dtype=torch.int32)
    if all(own is None for own in rows):
        return everything.expand(len(rows), -1)
    return torch.stack([everything if own is None else own.int() for own in rows])
