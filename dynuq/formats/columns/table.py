"""The one kind of table, with a row for each step."""

import re
from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np

from dynuq._support.arrays import as_flags, as_matrix
from dynuq.errors import InputError
from dynuq.formats.columns.alignment import Alignment, OtherRowsError
from dynuq.formats.columns.choice import choose_columns
from dynuq.formats.columns.file import File
from dynuq.formats.columns.layout import Layout

Mask = np.ndarray | bool


class Table:
    """Some of a file's rows, in some order. A bad cell in them is refused by its row and column.

    Attributes:
        episodes: [B], each row's episode, if the file's arrays or groups show it.
    """

    def __init__(self, file: File, layout: Layout) -> None:
        self.file, self.layout = file, layout
        self.chosen = choose_columns(file.names, layout)
        action = next(iter(self.chosen.actions), None)
        self._alignment = Alignment(file, self.chosen.obs[0], action, layout.time_axis)
        lengths = self._alignment.lengths
        self._rows: slice | np.ndarray = slice(None)
        self._total = sum(lengths)
        self.episodes = np.repeat(np.arange(len(lengths)), lengths) if self._alignment.has_episodes else None

    def take(self, rows: np.ndarray) -> Self:
        taken = copy(self)
        taken._rows = np.arange(self._total)[self._rows][rows]  # noqa: SLF001
        taken.episodes = None if self.episodes is None else self.episodes[rows]
        return taken

    def numbers(self, names: Sequence[str], used: Mask = True) -> np.ndarray:
        """[B, k], side by side. A value may be missing in a row that is not `used`, and is then 0."""
        if not names:
            return np.zeros((len(self.values(self.chosen.obs[0])), 0))
        blocks = []
        for name in names:
            values, absent = self._read(name)
            if (absent & used).any():
                raise InputError(f"{name} has no value for the last state of an episode.")
            if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
                self._refuse(name, ~finite, "a finite number", used)
                values = np.where(finite, values, 0)
            blocks.append(as_matrix(name, values, least_columns=0))
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)

    def has_numbers(self, names: Sequence[str], rows: np.ndarray) -> bool:
        """Whether none is missing in these rows."""
        columns = map(self._read, names)
        return all(np.isfinite(values[rows]).all() and not absent[rows].any() for values, absent in columns)

    def flags(self, name: str) -> np.ndarray:
        """[B]. The flag of an episode's last action moves to the state that follows it."""
        values, absent = self._read(name)
        self._refuse(name, ~np.isin(values, (0, 1)), "true or false (1 or 0)")
        return as_flags(name, values) & ~np.roll(absent, -1)

    def labels(self, name: str) -> np.ndarray:
        """[B], of which only equality matters."""
        values = self.values(name)
        if self.file.columns[name].cells and not (np.abs(values) < 2**53).all():  # text, or too many digits
            values = self._read(name, as_text=True)[0]
            self._refuse(name, values == "", "a label")
        values = _one_a_row(name, values)
        return values.astype(str) if values.dtype.hasobject else values

    def times(self, name: str) -> np.ndarray:
        """[B] of dates, of text, or of numbers that are NaN where they are missing."""
        values, absent = self._read(name)
        values = _one_a_row(name, values)
        if self.file.columns[name].cells and np.isnan(values).any():
            text = self._read(name, as_text=True)[0]
            if 2 * np.isfinite(values).sum() < (text != "").sum():
                return text
        if values.dtype.kind in "iufMm" and absent.any():
            # A clock with a time for each action goes on to the last state.
            values, rows = values.copy(), np.flatnonzero(absent)
            values[rows] += values[rows - 1] - values[np.maximum(rows - 2, 0)]
        return values

    def values(self, name: str) -> np.ndarray:
        """[B, ...], unchecked."""
        return self._read(name)[0]

    def place(self, row: int, name: str | None = None) -> str:
        """How a message names that row of a column, or of the states."""
        name, row = name or self.chosen.obs[0], np.arange(self._total)[self._rows][row]
        if (lines := self.file.columns[name].lines) is None:
            return f"row {row:,} (counting from 0)"
        return f"row {self._alignment.apply(name, lines)[0][row]}"

    def _read(self, name: str, as_text: bool = False) -> tuple[np.ndarray, np.ndarray]:
        column = self.file.columns[name]
        values, absent = self._alignment.apply(
            name, column.cells() if as_text and column.cells else column.load()
        )
        return values[self._rows], absent[self._rows]

    def _refuse(self, name: str, bad: np.ndarray, wanted: str, used: Mask = True) -> None:
        """Raise for the first of the `bad` cells [B, ...] in the rows that are `used`, if there is one."""
        bad = bad.reshape(len(bad), -1) & np.reshape(used, (-1, 1))
        if not bad.any():
            return
        row, column = np.argwhere(bad)[0]
        cell = self._read(name, as_text=True)[0].reshape(bad.shape)[row, column]
        fix = f"Repair such cells ({bad.sum()} in all), or split the log there."
        if isinstance(cell, str):
            shown = repr(str(cell[:40])) if cell else "an empty cell"
            if re.fullmatch(r"-?[0-9]+([.,\s][0-9]+)+", cell) and wanted == "a finite number":
                fix = "Write numbers without thousands separators, and name the decimal mark with --decimal."
        else:
            shown = str(cell).replace("nan", "NaN")
        label = name if bad.shape[1] == 1 else f"{name}_{column}"
        raise InputError(f"column {label!r} has {shown} in {self.place(row, name)}, and not {wanted}.\n{fix}")


def _one_a_row(name: str, values: np.ndarray) -> np.ndarray:
    if values.size != len(values):
        raise OtherRowsError(f"{name} has shape {values.shape}, and must have one value a row")
    return values.ravel()
