"""Training data, resident on the device and whitened for each member as it is read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dynuq.features import Features
from dynuq.scaling import Scaling
from dynuq.transitions import Transitions


class Table(NamedTuple):
    """A regression problem in its own units, on the CPU."""

    inputs: Tensor  # [B, in]
    targets: Tensor  # [B, D]


def as_double(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(array, dtype=np.float64, order="C"))


def as_table(features: Features, data: Transitions) -> Table:
    observations, actions, next_observations = map(
        as_double, (data.observations, data.actions, data.next_observations)
    )
    return Table(features.inputs(observations, actions), features.targets(observations, next_observations))


class Whitening(NamedTuple):
    inputs: Scaling
    targets: Scaling

    @classmethod
    def fit(cls, table: Table, rows: Sequence[Tensor | None]) -> "Whitening":
        """Each member's statistics, of its own rows."""

        def scaling(values: Tensor) -> Scaling:
            shared = Scaling.fit(values)
            return Scaling.join([shared if own is None else Scaling.fit(values[own]) for own in rows])

        return cls(scaling(table.inputs), scaling(table.targets))


class ResidentTable:
    """One float32 copy of a table, which all members share.

    It is stored whitened by `reference`, so that float32 loses nothing to an offset. One
    multiply-add takes a batch from there to each member's own whitening.
    """

    def __init__(self, table: Table, reference: Whitening, members: Whitening, device: torch.device) -> None:
        parts = [scaling.whiten(values)[0] for scaling, values in zip(reference, table, strict=True)]
        self._values = torch.cat(parts, dim=1).to(device)
        self._sizes = [part.shape[1] for part in parts]
        pairs = list(zip(reference, members, strict=True))
        self._scale = torch.cat([old.std / new.std for old, new in pairs], dim=2).to(device, torch.float32)
        self._shift = torch.cat([(old.mean - new.mean) / new.std for old, new in pairs], dim=2).to(
            self._scale
        )

    def batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Row numbers [E, B] -> whitened inputs [E, B, in] and targets [E, B, D]."""
        values = self._values.index_select(0, rows.flatten()).view(*rows.shape, -1)
        inputs, targets = torch.addcmul(self._shift, values, self._scale).split(self._sizes, dim=2)
        return inputs, targets
