"""The states and actions that a teacher is asked about. A student learns its uncertainty only there."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from dynuq.models.base import Model
from dynuq.models.components.features import Features
from dynuq.models.components.past import Rows

_NEAR, _FAR, _REACHED = 0.5, 0.1, 0.1  # shares of the rows; the others are real
# The least and the most that a row is moved, in about the data's standard deviations.
_NEAR_STATE, _NEAR_ACTION, _FAR_STATE = (0.01, 0.1), (0.1, 1.0), (0.2, 10.0)
_HORIZON = 16


def draw_questions(
    teacher: Model, real: Rows, focus: Tensor, doubt: Tensor, count: int, generator: torch.Generator
) -> Rows:
    """About `count` rows, in float64 on the CPU.

    They are real ones, their neighbours, rows far from them, and rows that random actions lead to.

    Args:
        focus: [B], how much each real row counts. A student that mostly sees an object at rest takes
            its slow motion for as certain as that.
        doubt: [B], the teacher's uncertainty about each real row. Half of the real rows and their neighbours
            are drawn in proportion to it, since rare events such as contacts hold most of the error.
    """
    draw = _Draws(teacher.features, real, generator)
    weights = focus / focus.mean() + (doubt / doubt.mean()).nan_to_num(0.0)
    near, far, reached = (math.ceil(share * count) for share in (_NEAR, _FAR, _REACHED))
    parts = [
        draw.real(max(count - near - far - reached, 1), weights),
        draw.near(draw.real(near, weights)),
        draw.far(draw.real(far)),
    ]
    if teacher.features.covers_state:
        parts.append(draw.reached(teacher, reached))
    return draw.as_rows(torch.cat(parts))


class _Draws:
    """Rows are held as steps [B, 1 + history, O + A], each an observation and its action, newest first."""

    def __init__(self, features: Features, real: Rows, generator: torch.Generator) -> None:
        self._features, self._size, self._generator = features, features.observation_size, generator
        self._steps = self._as_steps(*real)
        space, endless = features.task.action_space, [math.inf] * features.action_size
        low, high = (space.low, space.high) if space else ([-each for each in endless], endless)
        self._bounds = real.actions.new_tensor([low, high])
        least, most = real.actions.aminmax(dim=0)
        beyond_data = torch.stack([least - (most - least) / 2, most + (most - least) / 2])
        self._action_range = self._bounds.where(self._bounds.isfinite(), beyond_data)

    def real(self, count: int, weights: Tensor | None = None) -> Tensor:
        edges = (torch.ones(len(self._steps)) if weights is None else weights).double().cumsum(0)
        return self._steps[torch.searchsorted(edges, self._uniform(count) * edges[-1])]

    def near(self, steps: Tensor) -> Tensor:
        """Moved along the difference of two real rows, which keeps every linear relation of the columns."""
        count = len(steps)
        sizes = self._sizes(count, *_NEAR_STATE).expand_as(steps).clone()
        sizes[:, :1, self._size :] = self._sizes(count, *_NEAR_ACTION)
        return steps + sizes * (self.real(count) - self.real(count))

    def far(self, steps: Tensor) -> Tensor:
        """With some columns moved on their own, alike at every step of the past, and with any action."""
        shape, std = (len(steps), 1, self._size), self._steps[:, 0, : self._size].std(0, correction=0)
        normals = torch.randn(shape, generator=self._generator, dtype=torch.float64)
        moved = self._uniform(*shape) < self._uniform(len(steps), 1, 1)
        shift = self._sizes(len(steps), *_FAR_STATE) * std.where(std > 0, 1.0) * normals * moved
        steps = steps + pad(shift, (0, self._features.action_size))
        steps[:, 0, self._size :] = self._any_actions(len(steps))
        return steps

    def reached(self, teacher: Model, count: int) -> Tensor:
        """The members' trajectories from real states, under random actions. A planner asks about such."""
        starts = self.as_rows(self.real(math.ceil(count / (_HORIZON * teacher.members)))).observations
        actions = self._any_actions(_HORIZON, len(starts))
        runs = teacher.stepper().rollout(starts.to(teacher.device), actions.to(teacher.device), None, True)
        states = runs[1:].flatten(0, 2).cpu()
        return self._as_steps(states, self._any_actions(len(states)))

    def as_rows(self, steps: Tensor) -> Rows:
        """With angles, rotations and actions that the system allows."""
        observations = self._features.wrapped(steps[..., : self._size])
        actions = self._allowed(steps[..., self._size :])
        earlier = torch.cat([observations, actions], dim=2)[:, 1:].flatten(1)
        return Rows(torch.cat([observations[:, 0], earlier], dim=1), actions[:, 0])

    def _as_steps(self, states: Tensor, actions: Tensor) -> Tensor:
        joined = torch.cat([states[:, : self._size], actions, states[:, self._size :]], dim=1)
        return joined.unflatten(1, (1 + self._features.history, -1))

    def _allowed(self, actions: Tensor) -> Tensor:
        return (actions.round() if self._features.discrete_actions else actions).clamp(*self._bounds)

    def _any_actions(self, *batch: int) -> Tensor:
        low, high = self._action_range
        margin = 0.5 if self._features.discrete_actions else 0.0  # so that all choices are equally likely
        return self._allowed((low - margin).lerp(high + margin, self._uniform(*batch, len(low))))

    def _sizes(self, count: int, least: float, most: float) -> Tensor:
        """[count, 1, 1], evenly spread in their logarithm."""
        return least * (most / least) ** self._uniform(count, 1, 1)

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator, dtype=torch.float64)
