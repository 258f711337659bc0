"""How a network sees one observation."""

import math
from typing import NamedTuple, Self

from torch import Tensor
from torch.nn.functional import pad

from dynuq.models.components.boxes import box_input_size, box_inputs
from dynuq.models.components.columns import constant, squashed, take
from dynuq.models.components.rotations import axes, grouped
from dynuq.physics import Box, Physics
from dynuq.task import Task


class View(NamedTuple):
    """The observation columns that a network sees as they are, as a matrix, as waves and through a tanh."""

    plain: tuple[int, ...]
    quaternions: tuple[tuple[int, ...], ...]
    angles: tuple[int, ...]
    frequencies: tuple[float, ...]
    scaled: tuple[int, ...]
    origins: tuple[int, ...]  # the column that each is relative to, or O for none
    centres: tuple[float, ...]
    sizes: tuple[float, ...]
    boxes: tuple[Box, ...]

    @classmethod
    def of(cls, task: Task, physics: Physics, size: int, targets: tuple[int, ...], matrices: bool) -> Self:
        periods = {column: high - low for column, (low, high) in task.circles.items()}
        periods |= dict(sorted(physics.periods.items()))
        angles = [column for column in periods if column not in physics.ignored]
        scaled = [(column, each) for each in physics.scales for column in each.columns]
        # A part of a quaternion changes its sign with it, and so does not follow from the matrix.
        quaternions = tuple(
            own
            for own in task.quaternions
            if matrices and len({*own} & {*targets}) in (0, 4) and {*own} - {*physics.ignored}
        )
        hidden = {*angles, *physics.ignored, *sum(quaternions, ())}
        return cls(
            tuple(k for k in range(size) if k not in hidden),
            quaternions,
            tuple(angles),
            tuple(math.tau / periods[column] for column in angles),
            tuple(column for column, _ in scaled),
            tuple(size if each.relative_to is None else each.relative_to for _, each in scaled),
            tuple(each.about for _, each in scaled),
            tuple(each.size for _, each in scaled),
            tuple(physics.boxes),
        )

    @property
    def size(self) -> int:
        """How many inputs it gives."""
        boxes = sum(map(box_input_size, self.boxes))
        return len(self.plain) + 9 * len(self.quaternions) + 2 * len(self.angles) + len(self.scaled) + boxes

    def pieces(self, observation: Tensor) -> list[Tensor]:
        """[..., O] -> the inputs, to be joined along the last axis."""
        size, like = observation.shape[-1], (observation.dtype, observation.device)
        pieces = [observation if len(self.plain) == size else take(observation, self.plain)]
        if self.quaternions:
            pieces.append(axes(grouped(observation, self.quaternions)).flatten(-3))
        if self.angles:
            turned = take(observation, self.angles) * constant(self.frequencies, *like)
            pieces += [turned.sin(), turned.cos()]
        if self.scaled:
            near = take(observation, self.scaled) - constant(self.centres, *like)
            if min(self.origins) < size:
                near = near - take(pad(observation, (0, 1)), self.origins)
            pieces.append(squashed(near / constant(self.sizes, *like)))
        return pieces + [box_inputs(box, observation) for box in self.boxes]
