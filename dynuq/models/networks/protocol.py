"""What an ensemble needs of its members' architecture."""

from collections.abc import Callable, Sequence
from typing import Protocol, Self

import torch
from torch import Tensor


class Network(Protocol):
    """The architecture of E members: the built-in `Mlp`, or a user's `ModuleNetwork`.

    The weights are kept apart from it, with one row for each member: `parameters` [E, P], which the optimizer
    changes, and `buffers` [E, bytes], which it does not. Whatever is a member's own, such as its learning
    rate or its best weights so far, is then an operation on a row.
    """

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of inputs first, and that of outputs last."""

    def __call__(
        self, parameters: Tensor, buffers: Tensor, inputs: Tensor, generators: Sequence[torch.Generator] = ()
    ) -> Tensor:
        """[E, B, in] -> [E, B, out].

        With each member's generator it is a training pass, which may draw dropout and update `buffers`.
        """

    def bound(self, parameters: Tensor, buffers: Tensor) -> Callable[[Tensor], Tensor]:
        """The function of the inputs alone, for many calls with the same weights."""

    def initial_weights(self, generators: Sequence[torch.Generator]) -> tuple[Tensor, Tensor]:
        """New parameters and buffers, on the CPU."""

    def select(self, members: slice | list[int]) -> Self: ...

    def silenced(self, parameters: Tensor, outputs: Tensor) -> tuple[Self, Tensor]:
        """A network and parameters for which the `outputs` in this mask [out] are always zero."""

    def silent_outputs(self, parameters: Tensor) -> Tensor:
        """[out]: the mask that `silenced` was given."""
