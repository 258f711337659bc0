"""What a reader makes of a file, whatever its format."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

Stored = np.ndarray | list[np.ndarray]
"""One array, or one for each episode."""


class Column(NamedTuple):
    """An array that is read when it is asked for. A missing number is NaN.

    Attributes:
        is_text: Whether it starts with text or a date.
        cells: In a text file, gives the cells that `load` has read as numbers.
        lines: In a text file, each row's number as a spreadsheet shows it.
    """

    load: Callable[[], Stored]
    is_text: bool = False
    cells: Callable[[], np.ndarray] | None = None
    lines: np.ndarray | None = None


class File(NamedTuple):
    """A file, a sheet of a workbook, or several of those side by side.

    Attributes:
        scalars: The single numbers that it holds beside its columns.
        sections: [B], each row's part of the file, if the header comes again further down.
    """

    paths: list[Path]
    columns: dict[str, Column]
    scalars: Mapping[str, float] = {}
    sections: np.ndarray | None = None

    @property
    def names(self) -> list[str]:
        return [*self.columns]
