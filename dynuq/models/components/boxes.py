"""What a network sees of a box on a floor."""

import torch
from torch import Tensor

from dynuq.models.components.columns import constant, squashed, take_apart
from dynuq.models.components.rotations import axes, times
from dynuq.physics import Box

_GAPS = (0.05, 0.25)  # shares of the box's mean half size
_LEVEL = 0.05  # radians; at a smaller tilt, an edge or a face touches the floor, and no single corner


def box_input_size(box: Box) -> int:
    return len(_GAPS) + 3 + len(box.spin)


def box_inputs(box: Box, observation: Tensor) -> Tensor:
    """The gap under its lowest corner, and where that corner is and how it spins in the world's frame."""
    like, size = (observation.dtype, observation.device), sum(box.half_sizes) / 3
    matrix, shape = axes(take_apart(observation, box.quaternion)), constant(box.half_sizes, *like) / size
    up = matrix[..., box.up, :]
    gap = (take_apart(observation, (box.height,)) - box.floor) / size - (up.abs() * shape).sum(
        -1, keepdim=True
    )
    pieces = [squashed(gap / constant(_GAPS, *like)), times(matrix, shape * squashed(up / _LEVEL))]
    if box.spin:
        pieces.append(times(matrix, take_apart(observation, tuple(box.spin))))
    return torch.cat(pieces, dim=-1)
