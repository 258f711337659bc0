"""A simulated step, and the loop over it.

A step has two halves. A change of the targets is chosen, as by `drawn_change`, and `Features.advanced` gives
the state that follows.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from dynuq.distributions import Prediction
from dynuq.models.components.features import Features
from dynuq.models.simulation.noise import sample_with
from dynuq.task import Space

ChangeFunction = Callable[[int, Tensor, Tensor], Tensor]
"""(the step's number, states [..., W], actions [..., A]) -> the targets' change [..., D]."""


def drawn_change(
    prediction: Prediction,
    member: Tensor | None,
    generator: torch.Generator | None,
    normals: Tensor | None = None,
) -> Tensor:
    """[..., D], by each row's `member`, which is drawn if it is None. `normals` are from `Noise.advance`."""
    chosen = prediction.any_member((), generator) if member is None else prediction.member(member)
    return sample_with(chosen, normals, generator)


def roll_out(
    features: Features, change_of: ChangeFunction, state: Tensor, actions: Tensor, bounds: Space | None = None
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each of the actions [H, ..., A], the change that it makes and the state after it."""
    for step, action in enumerate(actions):
        change = change_of(step, state, action)
        state = features.advanced(state, action, change, bounds)
        yield change, state
