"""Following a reference, and staying within limits."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dynuq._support.validation import checked
from dynuq.agents.planning.objectives import Trajectories
from dynuq.errors import InputError, unknown
from dynuq.models.components.features import Features

Column = int | str
Reference = Any
"""A number, an array with a value for each step of an episode, or a function of an array of such steps."""

_FORBIDDING = 1e6  # the cost of passing a limit by a usual step


@dataclass(frozen=True)
class Tracking:
    """A planner's objective: the squared distance from a reference, of which it sees the whole horizon.

    Args:
        references: For each observation column, by name or number, what it should be after so many steps of
            the episode. It is a number, an array whose last value goes on for ever, or a function of an array
            of step numbers. Step 0 is the first observation.
        weights: Of each column's squared distance, 1 unless given.
        effort: The weight of the squared actions.
        smoothness: That of their squared changes within a plan.
    """

    references: Mapping[Column, Reference]
    weights: Mapping[Column, float] = field(default_factory=dict)
    effort: float = 0.0
    smoothness: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.references, Mapping) or not self.references:
            raise InputError('Tracking takes a reference for each column, such as {"angle": values}.')
        if strange := [column for column in self.weights if column not in self.references]:
            raise unknown("tracked column", strange[0], map(str, self.references))

    def __call__(self, trajectories: Trajectories) -> Tensor:
        features, states, actions = trajectories.model.features, trajectories.states[1:], trajectories.actions
        now, plan_of = trajectories.steps.unique(return_inverse=True)
        steps = now.cpu().numpy() + np.arange(1, len(states) + 1)[:, None]
        costs = self.effort * actions.square().sum(-1)
        costs[1:] += self.smoothness * actions.diff(dim=0).square().sum(-1)
        costs = costs[:, None]
        for column, reference in self.references.items():
            number = column_number(features, column)
            wanted = torch.from_numpy(_at(reference, steps, column)).to(states)[:, None, plan_of]
            distance = states[..., number] - wanted
            if number in features.task.circles:
                distance = features.difference(states, wanted[..., None])[..., number]
            costs = costs + self.weights.get(column, 1.0) * distance.square()
        return trajectories.total(costs).mean(0)


def _at(reference: Reference, steps: np.ndarray, column: Column) -> np.ndarray:
    values = np.array(reference(steps.ravel()) if callable(reference) else reference, np.float64, ndmin=1)
    if values.size != len(values) or not values.size or not np.isfinite(values).all():
        raise InputError(f"the reference of column {column!r} must give one finite number for each step.")
    if callable(reference):
        return np.broadcast_to(values.ravel(), steps.size).reshape(steps.shape).copy()
    return values.ravel()[np.minimum(steps, len(values) - 1)]


class Limits:
    """Bounds on observation columns, as a cost that outweighs any objective.

    Where no plan can keep them, the one that passes them least is still the cheapest.
    """

    def __init__(
        self, features: Features, limits: Mapping[Column, tuple[float | None, float | None]]
    ) -> None:
        self._columns = [column_number(features, column) for column in limits]
        given = checked("limits (low, high)", list(limits.values()), list[tuple[float | None, float | None]])
        pairs = [
            (-math.inf if low is None else low, math.inf if high is None else high) for low, high in given
        ]
        if not all(low < high for low, high in pairs):
            raise InputError('limits are (low, high), such as {"angle": (-0.5, 0.5)}. None is open.')
        self._bounds = torch.tensor(pairs, dtype=torch.float64, device="cpu").T

    def __call__(self, trajectories: Trajectories, clearance: Tensor, usual_step: Tensor) -> Tensor:
        """[B]. `clearance` [B, O] is kept from each limit, and `usual_step` [O] is the unit of passing it."""
        values, (low, high) = trajectories.states[1:, ..., self._columns], self._bounds.to(clearance)
        excess = (torch.maximum(low - values, values - high) + clearance[:, self._columns]).clamp(min=0)
        excess = (excess / usual_step[self._columns]).sum(-1).where(trajectories.weights > 0, 0.0)
        return _FORBIDDING * excess.sum(0).mean(0)


def column_number(features: Features, column: Column) -> int:
    names = features.observation_names
    if isinstance(column, str) and column in names:
        return names.index(column)
    if isinstance(column, int | np.integer) and 0 <= column < len(names):
        return int(column)
    raise unknown("observation column", column, [*names, f"0 to {len(names) - 1}"])
