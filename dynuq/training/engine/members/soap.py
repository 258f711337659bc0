"""SOAP (Vyas et al., 2024): AdamW along the principal axes of each layer's gradients.

The steps of a history are nearly alike, and what matters lies in their small differences. Adam scales each
weight by itself, so it hardly moves in those directions.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from dynuq.models.networks.mlp import Mlp
from dynuq.models.networks.protocol import Network
from dynuq.training.config.settings import Config
from dynuq.training.engine.members.adamw import Moments, Optimizer, adamw

_MEMORY = 0.98  # of the running averages of squares
_SHORTEST_WAIT, _LONGEST_WAIT = 8, 64  # steps until the axes are found anew; powers of two
_LARGEST_SIDE = 1024  # of a layer; finding more axes would take longer than the training


class _Side(NamedTuple):
    """Of a layer's inputs or outputs: the gradients' covariance [E, n, n], and its eigenvectors."""

    covariance: Tensor
    axes: Tensor


def new_curvature(network: Network, parameters: Tensor, config: Config) -> Tensor | None:
    """[E, Q], what `Soap` keeps between its steps. It is None where Adam trains."""
    if config.optimizer != "soap" or not isinstance(network, Mlp):
        return None
    return parameters.new_zeros(len(parameters), sum(2 * size**2 for size in _sizes(network)))


def optimizer_for(network: Network, curvature: Tensor | None) -> Optimizer:
    return Soap(network, curvature) if curvature is not None and isinstance(network, Mlp) else adamw


class Soap:
    """Is called as `adamw` is, from step 1 on. The moments are along the axes in `curvature`."""

    def __init__(self, network: Mlp, curvature: Tensor) -> None:
        sizes = _sizes(network)
        pieces = curvature.split([2 * size**2 for size in sizes], dim=1)
        sides = [
            _Side(*piece.unflatten(1, (2, size, size)).unbind(1)) if size else None
            for piece, size in zip(pieces, sizes, strict=True)
        ]
        self._network, self._sides = network, list(zip(sides[::2], sides[1::2], strict=True))

    def __call__(
        self,
        parameters: Tensor,
        moments: Moments,
        gradient: Tensor,
        rates: Tensor | float,
        decay: float,
        number: int,
    ) -> None:
        blocks = self._network.blocks(gradient)
        for side, block in self._by_side(blocks):
            side.covariance.baddbmm_(block, block.mT, beta=_MEMORY, alpha=1 - _MEMORY)
        if number % min(max(1 << (number // 16).bit_length(), _SHORTEST_WAIT), _LONGEST_WAIT) == 1:
            self._find_axes(moments)
        for side, block in self._by_side(blocks):
            block.copy_(side.axes.mT @ block)
        step = torch.zeros_like(parameters)
        adamw(step, moments, gradient, rates, 0.0, number, _MEMORY)
        for side, block in self._by_side(self._network.blocks(step)):
            block.copy_(side.axes @ block)
        parameters.mul_(1 - rates * decay).add_(step)

    def _find_axes(self, moments: Moments) -> None:
        """The moments turn with them."""
        means, squares = (self._by_side(self._network.blocks(each)) for each in moments)
        for (side, mean), (_, square) in zip(means, squares, strict=True):
            # A member that has diverged must not stop the others.
            axes = torch.linalg.eigh(side.covariance.double().nan_to_num(0.0, 0.0, 0.0))[1].to(mean)
            turn = axes.mT @ side.axes
            mean.copy_(turn @ mean)
            square.copy_(turn.square() @ square)
            side.axes.copy_(axes)

    def _by_side(self, blocks: list[Tensor]) -> list[tuple[_Side, Tensor]]:
        """Each side that is turned, with a view of its layer that has that side first."""
        return [
            (side, view)
            for sides, block in zip(self._sides, blocks, strict=True)
            for side, view in zip(sides, (block, block.mT), strict=True)
            if side
        ]


def _sizes(network: Mlp) -> list[int]:
    """Of each layer's two sides, and 0 for one that is not turned."""
    layers = zip(network.sizes, network.sizes[1:], strict=False)
    return [size * (size <= _LARGEST_SIDE) for fan_in, fan_out in layers for size in (fan_in + 1, fan_out)]
