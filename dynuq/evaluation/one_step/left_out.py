"""Which rows of a dataset count nowhere."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from dynuq.transitions import Transitions


class LeftOut(NamedTuple):
    """Rows are numbered from 0, as in the data that was given.

    Attributes:
        rows: How many rows were left out. A row stays if a neighbour records its bad reading's true value.
        bad_readings: The rows that hold one.
        weightless: The rows of weight 0.
    """

    rows: int = 0
    bad_readings: Sequence[int] = ()
    weightless: Sequence[int] = ()

    @classmethod
    def of(cls, data: Transitions, robust: bool = True) -> Self:
        """What `data.sound(robust)` does without."""
        return cls(
            _whole_rows(data) - _whole_rows(data.sound(robust)),
            sorted({reading.row for reading in data.bad_readings()}) if robust else [],
            [] if data.sample_weights is None else np.flatnonzero(data.sample_weights == 0).tolist(),
        )


def _whole_rows(data: Transitions) -> int:
    return len(data) if data.next_unknown is None else int((~data.next_unknown).sum())
