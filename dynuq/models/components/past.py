"""An observation with its past, which is what a model with a history takes for the state.

Its W columns are the present observation, and then each earlier step's observation and action, newest first.
Without a history, it is the observation itself.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from dynuq.errors import InputError
from dynuq.models.components.rotations import Rotations
from dynuq.stretches import steps_behind
from dynuq.transitions import Transitions

Array = TypeVar("Array", np.ndarray, Tensor)

_SAMPLE_ROWS = 32


class Rows(NamedTuple):
    """What `predict` takes: observations with their past [B, W], and actions [B, A]."""

    observations: Tensor
    actions: Tensor

    @classmethod
    def sample(cls, attached: Transitions) -> Self:
        """A few from all over what `Past.attached` gave, in float64 on the CPU."""
        chosen = np.linspace(0, len(attached) - 1, _SAMPLE_ROWS).round().astype(int)
        arrays = (attached.observations, attached.actions)
        return cls(*(torch.from_numpy(each[chosen].astype(np.float64)) for each in arrays))

    def to(self, dtype: torch.dtype) -> Self:
        return type(self)(*(each.to(dtype) for each in self))


class Rest(NamedTuple):
    """The action that holds a system at an observation: `action + (obs - centre) @ slopes`, in bounds."""

    action: tuple[float, ...]
    centre: tuple[float, ...] = ()
    slopes: tuple[tuple[float, ...], ...] = ()
    bounds: tuple[tuple[float, ...], ...] = ()

    def __call__(self, observation: Tensor) -> Tensor:
        """[..., O] -> [..., A]."""
        tensor = observation.new_tensor
        if not self.slopes:
            return tensor(self.action).expand(*observation.shape[:-1], -1)
        action = tensor(self.action) + (observation - tensor(self.centre)) @ tensor(self.slopes)
        return action.clamp(*tensor(self.bounds))


@dataclass(frozen=True)
class Past:
    """Before an episode's start, the system is taken to have rested at its first observation.

    Attributes:
        steps: K, how many earlier steps there are.
        rest: The action of that rest.
        from_starts: Whether the model is trained and scored on the steps whose past is made up in that way.
    """

    steps: int
    observation_size: int
    rest: Rest
    from_starts: bool = False
    rotations: Rotations = field(default_factory=Rotations)

    @property
    def width(self) -> int:
        return self.observation_size + self.steps * self._step_width

    @property
    def _step_width(self) -> int:
        return self.observation_size + len(self.rest.action)

    def present(self, state: Array) -> Array:
        """[..., W] -> [..., O]."""
        return state[..., : self.observation_size] if self.steps else state

    def earlier(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """[..., W] -> the earlier observations [..., K, O] and actions [..., K, A]."""
        steps = state[..., self.observation_size :].unflatten(-1, (self.steps, self._step_width))
        return steps[..., : self.observation_size], steps[..., self.observation_size :]

    def shifted(self, state: Tensor, action: Tensor, next_observation: Tensor) -> Tensor:
        """The state [..., W] one step later."""
        if not self.steps:
            return next_observation
        kept = state[..., self.observation_size : self.width - self._step_width]
        return torch.cat([next_observation, self.present(state), action.to(state.dtype), kept], dim=-1)

    def at_rest(self, observation: Tensor) -> Tensor:
        """[..., O] -> [..., W], at an episode's start."""
        return torch.cat([observation, *[observation, self.rest(observation)] * self.steps], dim=-1)

    def states(self, data: Transitions, rows: np.ndarray) -> np.ndarray:
        """[rows, W]."""
        if not self.steps:
            return data.observations[rows]
        known, pieces = steps_behind(data)[rows], [data.observations[rows]]
        idle = self.rest(torch.from_numpy(data.observations[rows - known].astype(np.float64))).numpy()
        for back in range(1, self.steps + 1):
            earlier = rows - np.minimum(back, known)
            actions = np.where((back <= known)[:, None], data.actions[earlier], idle)
            pieces += [data.observations[earlier], actions]
        return np.concatenate(pieces, axis=1, dtype=np.promote_types(data.observations.dtype, np.float32))

    def usable(self, data: Transitions) -> np.ndarray:
        """The numbers of the rows whose past is known."""
        if not self.steps:
            return np.arange(len(data))
        known = steps_behind(data)
        starts = np.isin(np.arange(len(data)) - known, [0, *data.episode_ends()])
        rows = np.flatnonzero((known >= self.steps) | (starts & self.from_starts))
        if not (len(rows) and is_in_order(data)):
            raise InputError(
                f"history={self.steps} needs {self.steps + 1} transitions in a row, each starting exactly "
                f"where the last one ended, and {(known >= self.steps).mean():.0%} of these rows have that.\n"
                "Keep the rows in their order, or lower the history."
            )
        return rows

    def attached(self, data: Transitions) -> Transitions:
        """The transitions that a model is trained and scored on, with states in place of observations."""
        data = self.rotations.unflipped(data.with_known_next())
        if not self.steps:
            return data
        part, states = data[rows := self.usable(data)], torch.from_numpy(self.states(data, rows))
        after = self.shifted(
            states, torch.from_numpy(part.actions), torch.from_numpy(part.next_observations).to(states)
        )
        return part.replace(observations=states, next_observations=after, task=None)


def is_in_order(data: Transitions) -> bool:
    """Even shuffled rows continue each other now and then, where the system rests."""
    return bool(data.continues().mean() > 0.2)
