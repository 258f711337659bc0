"""Where a table's episodes end. Without next observations this decides which rows may be paired."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dynuq.errors import InputError
from dynuq.formats.layout import Layout

Marks = Mapping[str, tuple[str, np.ndarray]]
"""For each role that a column has, its name and values [B]."""


class Ends(NamedTuple):
    """`last` [B] is true at each episode's last row, and `basis` says how that is known.

    Attributes:
        complete: Whether the marks show all ends. Terminals alone do not, since they miss time limits.
        doubt: A warning, if the marks may mean something else.
    """

    last: np.ndarray
    terminal: np.ndarray
    basis: str
    complete: bool
    doubt: str


def find_ends(marks: Marks, rows: int, layout: Layout, needed: bool) -> Ends:
    """An episode ends where any mark says so. If the ends are `needed`, some mark must show them all."""
    ends = {role: _ends_by(role, values) for role, (_, values) in marks.items()}
    never = np.zeros(rows, dtype=bool)
    last = np.any([never, *ends.values()], axis=0)
    bases = [
        repr(marks[role][0])
        for role, own in ends.items()
        if (own.any() and role != "arrays") or role == "episode"
    ]
    bases += ["the arrays' own episodes"] * ("arrays" in ends)

    # Terminals leave out time limits, and a column that never marks an end may only be unfilled.
    complete = bool(ends.keys() & {"episode", "arrays"}) or any(
        own.any() for role, own in ends.items() if role != "terminal"
    )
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
    doubt = ""
    if ends.keys() & {"done", "terminal", "timeout"} == {"done"} and not layout.done:
        lengths = np.diff(np.flatnonzero(ends["done"]), prepend=-1)
        if len({*lengths.tolist()}) > 1:
            name = marks["done"][0]
            doubt = (
                f"{name!r} ends episodes of different lengths and does not say why, so none counts as "
                f"terminal.\nConvert with --terminal {name} if the environment ended them, adding "
                f"--episode-length N for its time limit, or else with --done {name}."
            )
    elif layout.episode_length and marks.get("done", [0])[0] == marks.get("terminal", [1])[0]:
        starts = np.maximum.accumulate(np.arange(rows) * np.append(True, last[:-1]))
        terminal = terminal & (np.arange(rows) - starts + 1 < layout.episode_length)
    complete |= bool(layout.episode_length or layout.one_episode or layout.done)
    return Ends(last, terminal, " and ".join(bases) or "the end of the file", complete, doubt)


def with_breaks(ends: Ends, observations: np.ndarray, next_observations: np.ndarray) -> Ends:
    """Where marks are missing, an episode also ends at a row that the following one does not continue.

    Shuffled rows never continue each other, and have no episodes to find.
    """
    if ends.complete or observations.shape != next_observations.shape:
        return ends
    # Up to rounding, in case the two were stored with different precision.
    same = np.isclose(next_observations[:-1], observations[1:], rtol=1e-6, atol=0).all(1)
    breaks = np.append(~same, False) & ~ends.last
    if not 0 < breaks.mean() <= 0.5:
        return ends
    basis = "rows that the next does not continue"
    return ends._replace(last=ends.last | breaks, basis=f"{ends.basis} and {basis}")


def _ends_by(role: str, values: np.ndarray) -> np.ndarray:
    if role in ("episode", "arrays"):
        return np.append(values[1:] != values[:-1], False)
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
