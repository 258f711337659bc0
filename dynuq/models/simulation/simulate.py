"""What `Model.simulate` does and returns."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from dynuq._support.memory import check_fits
from dynuq.errors import InputError
from dynuq.models.simulation.simulator import Simulator

if TYPE_CHECKING:
    from dynuq.models.base import Model


@dataclass(frozen=True, eq=False)
class Simulation:
    """The H observations that a model expects after some actions.

    Attributes:
        mean: [..., H, O], the average of the members' trajectories without noise.
        samples: [S, ..., H, O], noisy trajectories. An angle is given within half a turn of the mean, so it
            may pass ±π.
    """

    mean: Tensor
    samples: Tensor

    def interval(self, level: float = 0.9) -> tuple[Tensor, Tensor]:
        """The low and the high end [..., H, O] of the band that holds this share of the samples."""
        if not 0 < level < 1:
            raise InputError(f"an interval's level is between 0 and 1, such as 0.9; got {level}.")
        ordered, last = self.samples.sort(0).values, len(self.samples) - 1
        share, below = math.modf(last * (1 - level) / 2)
        low, high = (
            side[int(below)].lerp(side[min(int(below) + 1, last)], share)
            for side in (ordered, ordered.flip(0))
        )
        return low, high


def simulate(
    model: "Model", starts: Tensor, actions: Tensor, particles: int, generator: torch.Generator
) -> Simulation:
    """From observations with their past [..., W], under actions [..., H, A]."""
    if particles < 1:
        raise InputError(f"particles must be at least 1; got {particles}.")
    copies, shape = (
        math.ceil(particles / model.members),
        (*actions.shape[:-1], model.features.observation_size),
    )
    check_fits(
        24 * copies * model.members * math.prod(shape), "this simulation", "Lower particles, or the batch."
    )
    simulator, difference = Simulator(model, model.features.task), model.features.difference
    starts = starts.reshape(-1, starts.shape[-1])
    actions = actions.reshape(len(starts), *actions.shape[-2:]).transpose(0, 1)

    def by_trajectory(states: Tensor) -> Tensor:
        """[1 + H, E, copies · B, O] -> [E · copies, ..., H, O]."""
        return states[1:].movedim(0, 2).reshape(-1, *shape)

    quiet = by_trajectory(simulator.rollout(starts, actions, None))
    noisy = by_trajectory(
        simulator.rollout(starts.repeat(copies, 1), actions.repeat(1, copies, 1), generator)
    )
    # As differences from one trajectory, so that angles on both sides of ±π do not average to zero.
    mean = model.features.wrapped(quiet[0] + difference(quiet, quiet[0]).mean(0))
    return Simulation(mean, mean + difference(noisy, mean))
