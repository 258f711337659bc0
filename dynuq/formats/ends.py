"""Where a table's episodes end. Without next observations this decides which rows may be paired."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dynuq.errors import InputError
from dynuq.formats.layout import Layout

Marks = Mapping[str, tuple[str, np.ndarray]]
"""For each role that a column has, its name and values [B]."""


class Ends(NamedTuple):
    """`last` [B] is true at each episode's last row, and `basis` says how that is known."""

    last: np.ndarray
    terminal: np.ndarray
    basis: str


def find_ends(marks: Marks, rows: int, layout: Layout, needed: bool) -> Ends:
    """Every mark counts. If the ends are `needed`, there must be one that shows them all."""
    ends = {role: _ends_by(role, values) for role, (_, values) in marks.items()}
    never = np.zeros(rows, dtype=bool)
    last = np.any([never, *ends.values()], axis=0)
    bases = [repr(marks[role][0]) for role, own in ends.items() if own.any() or role == "episode"]

    # Terminals leave out time limits, and a column that never marks an end may only be unfilled.
    complete = "episode" in ends or any(own.any() for role, own in ends.items() if role != "terminal")
    complete |= "timeout" in ends and bool(last.any())
    if layout.episode_length:
        first = np.maximum.accumulate(np.arange(rows) * np.append(True, last[:-1]))
        last |= (np.arange(rows) - first + 1) % min(layout.episode_length, rows + 1) == 0
        bases.append("--episode-length")
    elif layout.one_episode:
        if last[:-1].any():
            raise InputError(f"by {' and '.join(bases)} it holds several episodes.\nLeave --one-episode out.")
        bases = ["--one-episode"]
    elif needed and not (complete or layout.done):
        raise _unmarked(marks["terminal"][0] if last.any() else None)
    last[-1] = True

    terminal = ends.get("terminal", never)
    if "terminal" not in ends and {"done", "timeout"} <= ends.keys():
        terminal = ends["done"] & ~ends["timeout"]
    return Ends(last, terminal, " and ".join(bases) or "the end of the file")


def _ends_by(role: str, values: np.ndarray) -> np.ndarray:
    if role == "episode":
        return np.append(values[1:] != values[:-1], False)
    if role == "clock":  # it starts again
        ordered = values.dtype.kind in "iuf"  # text, such as dates, is not compared
        return np.append(values[1:] < values[:-1], False) if ordered else np.zeros(len(values), dtype=bool)
    return np.append(values[1:], False) if role == "start" else values


def _unmarked(terminal: str | None) -> InputError:
    if terminal:
        return InputError(
            f"it has no next observations, and {terminal!r} does not mark episodes that ran out of time.\n"
            f"Give `dynuq convert` the limit as --episode-length N or, if there is none, --done {terminal}."
        )
    return InputError(
        "it has no next observations, and does not mark where its episodes end.\n"
        "Tell `dynuq convert` with --episode COL, --done COL, --episode-length N or --one-episode."
    )
