"""Quaternions (w, x, y, z), and pairs of a cosine and a sine, which multiply as complex numbers do."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from dynuq.models.components.columns import constant, put, take_apart
from dynuq.stretches import steps_behind
from dynuq.task import Task
from dynuq.transitions import Transitions

TINY = 1e-30  # under a root, which has no derivative at 0

_LEFT = ((1, -1, -1, -1), (1, 1, -1, 1), (1, 1, 1, -1), (1, -1, 1, 1))
_RIGHT = ((1, -1, -1, -1), (1, 1, 1, -1), (1, -1, 1, 1), (1, 1, -1, 1))


def multiplier(z: Tensor, from_right: bool = False) -> Tensor:
    """[..., k] -> [..., k, k], for k = 2 or 4. Times y, it gives the product z y or, `from_right`, y z."""
    size = z.shape[-1]
    signs = tuple(row[:size] for row in (_RIGHT if from_right else _LEFT)[:size])
    parts = take_apart(z, tuple(i ^ j for i in range(size) for j in range(size)))
    return parts.unflatten(-1, (size, size)) * constant(signs, z.dtype, z.device)


def times(matrix: Tensor, vector: Tensor) -> Tensor:
    """[..., i, j] and [..., j] -> [..., i]. For such small matrices, `matmul` is far slower."""
    return (matrix * vector[..., None, :]).sum(-1)


def length(z: Tensor) -> Tensor:
    """[..., k] -> [..., 1]."""
    return ((z * z).sum(-1, keepdim=True) + TINY).sqrt()


def axes(quaternion: Tensor) -> Tensor:
    """[..., 4] -> the rotation matrix [..., 3, 3], from the body's frame to the world's."""
    unit = quaternion / length(quaternion)
    left, right = (multiplier(unit, from_right)[..., 1:, :] for from_right in (False, True))
    return times(right[..., None, :, :], left)


def grouped(observation: Tensor, groups: tuple[tuple[int, ...], ...]) -> Tensor:
    """[..., O] -> [..., n, k], for n groups of k columns."""
    return take_apart(observation, sum(groups, ())).unflatten(-1, (len(groups), -1))


def degrees_apart(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[..., k] -> [...]: the angle of the rotation from one to the other. Lengths do not matter."""
    first, second = (own / np.linalg.norm(own, axis=-1, keepdims=True).clip(TINY) for own in (first, second))
    angle = 2 * np.arctan2(*(np.linalg.norm(first + sign * second, axis=-1) for sign in (-1, 1)))
    return np.degrees(angle if first.shape[-1] == 2 else 2 * np.minimum(angle, np.pi - angle))


@dataclass(frozen=True)
class Rotations:
    """Those of a Task, as observation columns. A pair has its cosine first, and one of the `radii`."""

    quaternions: tuple[tuple[int, ...], ...] = ()
    pairs: tuple[tuple[int, ...], ...] = ()
    radii: tuple[float, ...] = ()

    @classmethod
    def of(cls, task: Task) -> Self:
        radii = tuple(task.radii.get(sine, 1.0) for sine, _ in task.sine_pairs)
        return cls(tuple(task.quaternions), tuple(pair[::-1] for pair in task.sine_pairs), radii)

    def among(self, columns: tuple[int, ...]) -> Self:
        """Those that lie wholly within these columns."""
        pairs = {
            own: radius for own, radius in zip(self.pairs, self.radii, strict=True) if {*own} <= {*columns}
        }
        quaternions = tuple(own for own in self.quaternions if {*own} <= {*columns})
        return type(self)(quaternions, tuple(pairs), tuple(pairs.values()))

    def aligned(self, later: Tensor, earlier: Tensor) -> Tensor:
        """`later` [..., O], with the one of q and -q that is nearer to `earlier`."""
        if not self.quaternions:
            return later
        own, other = (grouped(each, self.quaternions) for each in (later, earlier))
        own = own.where((own * other).sum(-1, keepdim=True) >= 0, -own).flatten(-2)
        return put(later.expand(*own.shape[:-1], -1), sum(self.quaternions, ()), own)

    def normalised(self, observation: Tensor) -> Tensor:
        """[..., O], with each rotation on its sphere."""
        for groups, radii in ((self.quaternions, (1.0,)), (self.pairs, self.radii)):
            if groups:
                z = grouped(observation, groups)
                z = z * (constant(radii, z.dtype, z.device)[:, None] / length(z))
                observation = put(observation, sum(groups, ()), z.flatten(-2))
        return observation

    def unflipped(self, data: Transitions) -> Transitions:
        """The same rotations, where no quaternion jumps to its negative within a stretch of rows."""
        for columns in map(list, self.quaternions):
            flips = (data.observations[:, columns] * data.next_observations[:, columns]).sum(1) < 0
            if flips.any():
                earlier = flips.cumsum() - flips
                odd = (earlier - earlier[np.arange(len(data)) - steps_behind(data)]) % 2 == 1
                before, after = data.observations.copy(), data.next_observations.copy()
                before[np.ix_(odd, columns)] *= -1
                after[np.ix_(odd ^ flips, columns)] *= -1
                data = data.replace(observations=before, next_observations=after)
        return data
