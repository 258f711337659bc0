"""The frames in which a network predicts changes.

A rotation's change is the same small turn wherever the rotation stands, but its columns' changes are not. So
the network predicts the turn. This also gives q and -q the same target.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from dynuq.models.components.columns import constant, put, take
from dynuq.models.components.rotations import Rotations, axes, grouped, length, multiplier, times
from dynuq.physics import Physics

Groups = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Frames:
    """For the changes [..., D] of these observation `columns`, among which all the `rotations` lie."""

    columns: tuple[int, ...]
    rotations: Rotations
    physics: Physics

    def __bool__(self) -> bool:
        return bool(self.rotations.quaternions or self.rotations.pairs)

    def local(self, observation: Tensor, change: Tensor) -> Tensor:
        """The columns' change, as the network predicts it."""
        for places, matrix in self._matrices(observation):
            change = _turned(change, places, matrix.mT)
        return change

    def of_columns(self, observation: Tensor, local: Tensor) -> Tensor:
        """The inverse of `local`."""
        for places, matrix in self._matrices(observation):
            local = _turned(local, places, matrix)
        return local

    def moments(self, observation: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """Of the columns' changes, given those of independent local ones."""
        for places, matrix in self._matrices(observation):
            mean, variance = _turned(mean, places, matrix), _turned(variance, places, matrix.square())
        return mean, variance

    @property
    def touched(self) -> list[int]:
        """The places of the changes that have a frame or a rate."""
        own = {*sum((*self.rotations.quaternions, *self.rotations.pairs), ()), *self.physics.rates}
        own |= {column for box in self.physics.boxes for column in box.spin}
        return [place for place, column in enumerate(self.columns) if column in own]

    def kinematics(self, observation: Tensor) -> Tensor:
        """The local change if all rates stayed as they are."""
        quaternions, pairs, radii = self.rotations.quaternions, self.rotations.pairs, self.rotations.radii
        (used, gains), like = self._gains, (observation.dtype, observation.device)
        change = take(observation, used) @ constant(gains, *like)
        if pairs:
            angle, radius = grouped(change, self._places(pairs))[..., 1:], constant(radii, *like)[:, None]
            turn = torch.cat([radius * (angle.cos() - 1), radius * angle.sin()], dim=-1)
            change = put(change, sum(self._places(pairs), ()), turn.flatten(-2))
        if quaternions:
            half = grouped(change, self._places(quaternions))[..., 1:] / 2
            angle, size = length(half), length(grouped(observation, quaternions))
            turn = torch.cat([angle.cos() - size, half * (angle.sin() / angle)], dim=-1)
            change = put(change, sum(self._places(quaternions), ()), turn.flatten(-2))
        return change

    @cached_property
    def _gains(self) -> tuple[tuple[int, ...], tuple[tuple[float, ...], ...]]:
        """The R columns that are rates, and their gains [R, D]."""
        rates = self.physics.rates
        used = tuple(sorted({rate for gains in rates.values() for rate in gains})) or (0,)
        return used, tuple(tuple(rates.get(k, {}).get(rate, 0.0) for k in self.columns) for rate in used)

    def _matrices(self, observation: Tensor) -> Iterator[tuple[Groups, Tensor]]:
        """n groups of k places, and the orthogonal matrices [..., n, k, k] that give their changes."""
        if pairs := self.rotations.pairs:
            radii = constant(self.rotations.radii, observation.dtype, observation.device)
            yield self._places(pairs), multiplier(grouped(observation, pairs) / radii[:, None])
        for own in self.rotations.quaternions:
            q = grouped(observation, (own,))
            yield self._places((own,)), multiplier(q / length(q), own[0] in self.physics.world_rates)
        # A floor turns a box about the world's axes, whichever of its faces is down.
        for box in self.physics.boxes:
            if box.spin and {*box.spin} <= {*self.columns}:
                yield self._places((tuple(box.spin),)), axes(grouped(observation, (box.quaternion,))).mT

    def _places(self, groups: Groups) -> Groups:
        return tuple(tuple(map(self.columns.index, own)) for own in groups)


def _turned(values: Tensor, places: Groups, matrices: Tensor) -> Tensor:
    return put(values, sum(places, ()), times(matrices, grouped(values, places)).flatten(-2))
