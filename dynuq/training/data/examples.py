"""Training data, resident on the device and whitened for each member as it is read."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from dynuq.errors import InputError
from dynuq.models.components.features import Features
from dynuq.models.components.mirrors import with_images
from dynuq.models.components.trend import Trend
from dynuq.models.networks.whitening import Scaling
from dynuq.transitions import Transitions

_CHUNK = 2**15


class Computed:
    """Columns [B, k] that are worked out from some arrays when rows are asked for, and so take no memory."""

    def __init__(self, function: Callable[..., Tensor], *arrays: np.ndarray) -> None:
        self._function, self._arrays = function, arrays
        self.shape = (len(arrays[0]), self[:1].shape[1])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | Tensor) -> Tensor:
        index = rows if isinstance(rows, slice) else rows.numpy()
        return self._function(
            *(torch.from_numpy(np.array(each[index], np.float64, order="C")) for each in self._arrays)
        )


@dataclass(frozen=True, eq=False)
class Examples:
    """A regression problem in its own units, on the CPU."""

    inputs: Tensor | Computed  # [B, in]
    targets: Tensor | Computed  # [B, D]
    weights: Tensor | None = None  # [B]
    images: int = 1  # how often each real row is among them, as itself and in mirrors
    least_std: Tensor | None = None  # [D], by which the targets are whitened even if they vary less

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def columns(self) -> tuple[Tensor | Computed, Tensor | Computed]:
        return self.inputs, self.targets

    def take(self, rows: slice | Tensor | None) -> "Examples":
        """None takes all of them."""
        if rows is None:
            return self
        return Examples(
            self.inputs[rows], self.targets[rows], None if self.weights is None else self.weights[rows]
        )


def as_examples(
    features: Features, data: Transitions, mirrored: bool = False, trend: Trend | None = None
) -> Examples:
    """Of transitions with their past. The targets are what a `trend` leaves of them.

    `mirrored` adds the rows' images in the features' mirrors.
    """
    real = (data.observations, data.actions, data.next_observations)
    obs, actions, after = with_images(features, data) if mirrored else real
    images, weights = len(obs) // max(len(data), 1), data.sample_weights
    on_cpu = trend and trend.to("cpu")

    @torch.no_grad()
    def targets(obs: Tensor, action: Tensor, after: Tensor) -> Tensor:
        whole = features.targets(obs, after)
        return on_cpu.left(features, obs, action, whole) if on_cpu else whole

    return Examples(
        Computed(features.inputs, obs, actions),
        Computed(targets, obs, actions, after),
        None if weights is None else torch.from_numpy(np.tile(weights.astype(np.float64), images)),
        images,
    )


def with_whole_scales(examples: Examples, features: Features, data: Transitions) -> Examples:
    """What the kinematics leave of a change is whitened by the size of the whole change.

    It may be mere rounding, which would else look as large as any target, and lower the variance floor.
    """
    if not (touched := features.frames.touched):
        return examples
    local = Computed(
        lambda obs, after: features.frames.local(obs, features.targets(obs, after)),
        data.observations,
        data.next_observations,
    )
    least = torch.zeros(len(features.columns), dtype=torch.float64)
    least[touched] = Scaling.fit(_chunks(local), 0.0).std[0, 0, touched]
    return replace(examples, least_std=least)


def _chunks(values: Tensor | Computed) -> Iterator[Tensor]:
    return (values[start : start + _CHUNK] for start in range(0, len(values), _CHUNK))


class Whitening(NamedTuple):
    inputs: Scaling
    targets: Scaling

    @classmethod
    def fit(cls, examples: Examples, constant: float = 1.0) -> "Whitening":
        """The statistics of all rows, as one member's."""
        inputs, targets = (Scaling.fit(_chunks(values), 0.0) for values in examples.columns)
        if examples.least_std is not None:
            targets = targets._replace(std=targets.std.maximum(examples.least_std))
        return cls(*(Scaling(mean, std.where(std > 0, constant)) for mean, std in (inputs, targets)))

    @classmethod
    def none(cls, examples: Examples) -> "Whitening":
        """Leaves every column as it is."""
        zeros = (torch.zeros(1, 1, values.shape[1], dtype=torch.float64) for values in examples.columns)
        return cls(*(Scaling(each, each + 1) for each in zeros))

    def for_members(self, examples: Examples, rows: Sequence[Tensor | None]) -> "Whitening":
        """Each member's statistics: of its own rows, or else these."""

        def scaling(shared: Scaling, values: Tensor | Computed) -> Scaling:
            return Scaling.join(
                [shared if own is None else Scaling.fit(_chunks(values[own])) for own in rows]
            )

        return Whitening(*map(scaling, self, examples.columns))


class ResidentExamples:
    """One float32 copy of the examples, which all members share.

    It is stored whitened by `reference`, so that float32 loses nothing to an offset. One
    multiply-add takes a batch from there to each member's own whitening.
    """

    def __init__(
        self, examples: Examples, reference: Whitening, members: Whitening, device: torch.device
    ) -> None:
        self._sizes, self.images = [values.shape[1] for values in examples.columns], examples.images
        whitened = torch.empty(len(examples.inputs), sum(self._sizes), dtype=torch.float32)
        for scaling, values, columns in zip(
            reference, examples.columns, whitened.split(self._sizes, dim=1), strict=True
        ):
            for part, place in zip(_chunks(values), columns.split(_CHUNK), strict=True):
                place.copy_(scaling.whiten(part)[0])
        # Whatever varies reaches ±1 somewhere.
        self.constant_targets = torch.maximum(whitened.amax(0), -whitened.amin(0))[self._sizes[0] :] < 0.5
        if examples.least_std is not None:
            self.constant_targets &= examples.least_std == 0
        self._values, self._weights = whitened.to(device), None
        if examples.weights is not None:
            if not examples.weights.any():
                raise InputError("all of a part's sample weights are zero. Give some of its rows a weight.")
            self._weights = (examples.weights / examples.weights.mean()).to(device, torch.float32)
        pairs = list(zip(reference, members, strict=True))
        self._scale = torch.cat([old.std / new.std for old, new in pairs], dim=2).to(device, torch.float32)
        shifts = [(old.mean - new.mean) / new.std for old, new in pairs]
        self._shift = torch.cat(shifts, dim=2).to(self._scale)

    def __len__(self) -> int:
        return len(self._values)

    @property
    def target_size(self) -> Tensor:
        """[E, D]: the targets' root mean square as each member sees them, and at least 1."""
        return self._scale.hypot(self._shift)[:, 0, self._sizes[0] :].clamp(min=1).cpu()

    def select(self, members: slice | list[int]) -> Self:
        """For these members alone. The values stay shared."""
        part = copy(self)
        part._scale, part._shift = self._scale[members], self._shift[members]  # noqa: SLF001
        return part

    def batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Row numbers [E, B] -> whitened inputs [E, B, in] and targets [E, B, D].

        In memory a column's values lie together, as the training step's do.
        """
        values = self._values.index_select(0, rows.flatten()).view(*rows.shape, -1).mT.contiguous().mT
        inputs, targets = values.mul_(self._scale).add_(self._shift).split(self._sizes, dim=2)
        return inputs, targets

    def weighted(self, values: Tensor, rows: Tensor) -> Tensor:
        """Values [..., E, B, k] of these `rows` [E, B], times their sample weights, whose mean is 1."""
        return values if self._weights is None else values * self._weights[rows][..., None]
