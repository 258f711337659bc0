"""What `Model.simulate` does and returns."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dynuq._support.memory import check_fits
from dynuq._support.validation import Count, checked
from dynuq.errors import InputError
from dynuq.models.simulation.stepper import Stepper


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
        """The low and the high end [..., H, O] of the band that a further sample has this chance to be in."""
        if not 0 < level < 1:
            raise InputError(f"an interval's level is between 0 and 1, such as 0.9; got {level}.")
        shares = [(1 - level) / 2, (1 + level) / 2]
        ends = np.quantile(self.samples.numpy(force=True), shares, axis=0, method="weibull")
        low, high = torch.from_numpy(ends).to(self.samples)
        return low, high


def simulate(
    stepper: Stepper, starts: Tensor, actions: Tensor, particles: int, generator: torch.Generator
) -> Simulation:
    """From observations with their past [..., W], under actions [..., H, A]."""
    features, difference = stepper.features, stepper.features.difference
    copies = math.ceil(checked("particles", particles, Count) / stepper.members)
    shape = (*actions.shape[:-1], features.observation_size)
    size = 24 * copies * stepper.members * math.prod(shape)
    check_fits(size, "this simulation", "Lower particles, or the batch.")
    starts = starts.reshape(-1, starts.shape[-1])
    actions = actions.reshape(len(starts), *actions.shape[-2:]).transpose(0, 1)

    def by_trajectory(states: Tensor) -> Tensor:
        """[1 + H, E, copies · B, O] -> [E · copies, ..., H, O]."""
        return states[1:].movedim(0, 2).reshape(-1, *shape)

    quiet = by_trajectory(stepper.rollout(starts, actions, None))
    noisy = by_trajectory(stepper.rollout(starts.repeat(copies, 1), actions.repeat(1, copies, 1), generator))
    # As differences from one trajectory, so that angles on both sides of ±π do not average to zero.
    mean = features.wrapped(quiet[0] + difference(quiet, quiet[0]).mean(0))
    return Simulation(mean, mean + difference(noisy, mean))
