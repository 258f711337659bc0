"""Between an environment's observations and a network's inputs and targets."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from dynuq.errors import InputError
from dynuq.models.components.columns import constant, take
from dynuq.models.components.frames import Frames
from dynuq.models.components.past import Past, Rest
from dynuq.models.components.rotations import Rotations
from dynuq.models.components.view import View
from dynuq.physics import Physics
from dynuq.task import Space, Task
from dynuq.time_step import TimeStep
from dynuq.transitions import Transitions

NO_TASK = Task("")


@dataclass(frozen=True)
class Features:
    """What a model reads and predicts.

    Attributes:
        columns: The observation columns whose change is the target.
        source: The task name that the training data carried, which a user's own Task may replace.
        physics: What the model was trained with. A later change to its Task does not change this.
        history, from_starts: `Past.steps` and `Past.from_starts`.
        rest: `Past.rest`, if it is not the action that is nearest to zero.
        has_matrices: Whether quaternions are seen as rotation matrices. That takes a `Trend`.
    """

    task: Task
    observation_size: int
    action_size: int
    columns: tuple[int, ...]
    source: str = ""
    physics: Physics = field(default_factory=Physics)
    history: int = 0
    from_starts: bool = False
    time_step: TimeStep | None = None
    rest: Rest | None = None
    has_matrices: bool = True

    @classmethod
    def choose(cls, data: Transitions, task: Task, target: str) -> Self:
        """`target` is "state", "object", or columns by number or name with commas between."""
        size = data.observations.shape[1]
        task.check_sizes(size, data.actions.shape[1])
        columns = target_columns(task, size, target)
        return cls(
            task, size, data.actions.shape[1], columns, (data.task or NO_TASK).name, time_step=data.time_step
        )

    @property
    def observation_names(self) -> list[str]:
        return list(_names(self.task, self.observation_size))

    @property
    def target_names(self) -> list[str]:
        names = self.observation_names
        return [names[column] for column in self.columns]

    @cached_property
    def past(self) -> Past:
        space = self.task.action_space
        bounds = zip(space.low, space.high, strict=True) if space else [(0.0, 0.0)] * self.action_size
        idle = tuple(float(min(max(0.0, low), high)) for low, high in bounds)
        rest = self.rest or Rest(idle)
        return Past(self.history, self.observation_size, rest, self.from_starts, self.rotations)

    @cached_property
    def rotations(self) -> Rotations:
        return Rotations.of(self.task)

    @cached_property
    def frames(self) -> Frames:
        """Of the targets."""
        return Frames(self.columns, self.rotations.among(self.columns), self.physics)

    @property
    def plain(self) -> Self:
        """For a regression that predicts the columns' changes directly, and knows no physics."""
        return replace(self, physics=Physics(), has_matrices=False)

    @cached_property
    def without_past(self) -> Self:
        return replace(self, history=0, from_starts=False)

    @property
    def observation_inputs(self) -> int:
        """How many of the inputs are of the present observation. They come first."""
        return self._view.size

    @property
    def input_size(self) -> int:
        choices = self.discrete_actions
        actions = int(choices.high[0] - choices.low[0]) + 1 if choices else self.action_size
        return self.observation_inputs + actions + self.history * (self.observation_size + actions)

    @property
    def covers_state(self) -> bool:
        return len({*self.columns, *self.task.derived}) == self.observation_size

    def inputs(self, state: Tensor, action: Tensor) -> Tensor:
        """[..., W] and [..., A] -> [..., inputs]. Angles become sin and cos, discrete actions one-hot.

        The past is seen as its actions and each step's change, since its observations are nearly all alike.
        """
        observation = self.past.present(state)
        pieces = self._view.pieces(observation)
        pieces.append(self._encoded(action).to(observation.dtype).contiguous())
        if self.history:
            earlier, actions = self.past.earlier(state)
            later = torch.cat([observation[..., None, :], earlier[..., :-1, :]], dim=-2)
            steps = self.difference(later, earlier)
            if quaternions := self._view.quaternions:
                frames = Frames(tuple(range(self.observation_size)), Rotations(quaternions), self.physics)
                steps = frames.local(earlier, steps)
            pieces += [steps.flatten(-2), self._encoded(actions).flatten(-2).to(state)]
        return torch.cat(pieces, dim=-1)

    def _encoded(self, action: Tensor) -> Tensor:
        if not (space := self.discrete_actions):
            return action
        return action == torch.arange(int(space.low[0]), int(space.high[0]) + 1, device=action.device)

    @cached_property
    def _view(self) -> View:
        return View.of(self.task, self.physics, self.observation_size, self.columns, self.has_matrices)

    def targets(self, observation: Tensor, next_observation: Tensor) -> Tensor:
        """[..., D]: the change of each target column, an angle's or a quaternion's the short way round."""
        next_observation = self.rotations.aligned(next_observation, observation)
        change = take(next_observation, self.columns) - take(observation, self.columns)
        return _wrap(change, tuple(self._periods[column] for column in self.columns))

    def advanced(self, state: Tensor, action: Tensor, change: Tensor, bounds: Space | None = None) -> Tensor:
        """The state [..., W] after a `change` [..., D] of all the targets. It inverts `targets`."""
        observation = self.past.present(state)
        if self.columns == tuple(range(self.observation_size)) and not self.task.derived:
            result = observation + change
        else:
            # By index, since a product with a matrix of ones would be rounded on a GPU with TF32 on.
            after = pad(take(observation, self.columns) + change, (0, 1))
            added, subtracted = self._placement
            result = take(after, added) - take(after, subtracted)
        result = self.wrapped(result)
        if bounds:
            like = (result.dtype, result.device)
            result = result.clamp(constant(tuple(bounds.low), *like), constant(tuple(bounds.high), *like))
        return self.past.shifted(state, action, result)

    def by_column(self, spread: Tensor) -> Tensor:
        """Standard deviations of the targets [..., D] as those of the observation's columns [..., O]."""
        padded = pad(spread, (0, 1))
        return torch.hypot(*(take(padded, side) for side in self._placement))

    def difference(self, later: Tensor, earlier: Tensor) -> Tensor:
        """`later - earlier` for observations [..., O]. Angles and quaternions go the short way round."""
        later, earlier = torch.broadcast_tensors(later, earlier)
        return _wrap(self.rotations.aligned(later, earlier) - earlier, self._periods)

    def wrapped(self, observation: Tensor) -> Tensor:
        """[..., O] with its angles brought within their bounds, and its rotations onto their spheres."""
        return self.rotations.normalised(_wrap(observation, self._periods, self._middles))

    @cached_property
    def _periods(self) -> tuple[float, ...]:
        """Of each observation column, and 0 if it does not wrap around."""
        return tuple(high - low for low, high in self._circles)

    @cached_property
    def _middles(self) -> tuple[float, ...]:
        return tuple((low + high) / 2 for low, high in self._circles)

    @property
    def _circles(self) -> list[tuple[float, float]]:
        circles = self.task.circles
        return [circles.get(column, (0.0, 0.0)) for column in range(self.observation_size)]

    @cached_property
    def _placement(self) -> tuple[tuple[int, ...], ...]:
        """For each observation column, the target that is added and the one that is subtracted. D is none."""
        places = {column: index for index, column in enumerate(self.columns)} | {None: len(self.columns)}
        pairs = [self.task.derived.get(column, (column, None)) for column in range(self.observation_size)]
        return tuple(tuple(places[column] for column in side) for side in zip(*pairs, strict=True))

    @property
    def discrete_actions(self) -> Space | None:
        space = self.task.action_space
        return space if space and space.discrete else None

    def check_simulates(self) -> None:
        if not self.covers_state:
            raise InputError(
                f"this model predicts only {', '.join(self.target_names)}, so it cannot simulate the "
                "environment.\nTrain with --target state."
            )


def target_columns(task: Task, observation_size: int, target: str) -> tuple[int, ...]:
    if target == "state":
        return tuple(column for column in range(observation_size) if column not in task.derived)
    if target == "object":
        if not task.object_position:
            raise InputError(
                "--target object needs a Task that names the object's columns, and this data has none.\n"
                "Pass --task, name the columns (--target 2,3), or use --target state."
            )
        return tuple(task.object_position)
    numbers = {str(column): column for column in range(observation_size)}
    known = {name: column for column, name in enumerate(_names(task, observation_size))} | numbers
    chosen = [part.strip() for part in target.split(",")]
    if strange := [part for part in chosen if part not in known]:
        raise InputError(
            f"unknown target {strange[0]!r}.\nUse state, object, or observation columns by name or "
            f"number (0 to {observation_size - 1}), such as --target 0,{observation_size - 1}."
        )
    return tuple(dict.fromkeys(known[part] for part in chosen))


def _names(task: Task, observation_size: int) -> Sequence[str]:
    return task.observation_names or [f"obs_{column}" for column in range(observation_size)]


def _wrap(values: Tensor, periods: tuple[float, ...], middles: tuple[float, ...] = ()) -> Tensor:
    """Within half a period of the middle, which is 0 unless it is given."""
    if not any(periods):
        return values
    like = (values.dtype, values.device)
    centred = values - constant(middles, *like) if any(middles) else values
    turns = (centred * constant(tuple(period and 1 / period for period in periods), *like)).round()
    # Subtracting whole turns leaves small values exact, which a remainder would not.
    return values.addcmul(turns, constant(periods, *like), value=-1)
