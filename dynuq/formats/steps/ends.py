"""Where a table's episodes end. Without next observations this decides which rows may be paired."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dynuq.errors import InputError
from dynuq.formats.columns import ColumnReader
from dynuq.formats.layout import Layout
from dynuq.formats.steps.clock import Clock
from dynuq.formats.steps.resets import reset_offset, rows_so_far, shifted, unmarked_limit

_FLAGS = ("terminal", "timeout", "done")

Marks = Mapping[str, tuple[str, np.ndarray]]
"""For each role that a column has, its name and the rows [B] that it makes the last of an episode."""


class Ends(NamedTuple):
    """`last` [B] is true at each episode's last row, and `basis` says how that is known.

    Attributes:
        complete: Whether the marks show all ends. Terminals alone do not, since they miss time limits.
    """

    last: np.ndarray
    terminal: np.ndarray
    basis: str
    complete: bool


class Unexplained(NamedTuple):
    """The lengths of the episodes that a `done` column ends without saying why, and of the longest of all."""

    name: str
    lengths: list[int]
    longest: int


def read_marks(table: ColumnReader, roles: Mapping[str, str], clocks: Mapping[str, Clock | None]) -> Marks:
    marks = {role: (name, table.flags(name)) for role, name in roles.items() if role in _FLAGS}
    if "episode" in roles:
        marks["episode"] = roles["episode"], before_change(table.labels(roles["episode"]))
    if "start" in roles:
        marks["start"] = roles["start"], shifted(table.flags(roles["start"]), -1)
    # One state more than actions shows a single episode only if no mark says otherwise.
    if table.episodes is not None and (
        table.episodes.any() or not any(own[:-1].any() for _, own in marks.values())
    ):
        marks["arrays"] = "", before_change(table.episodes)
    return marks | {role: (clock.name, clock.restarts) for role, clock in clocks.items() if clock}


def before_change(labels: np.ndarray) -> np.ndarray:
    return np.append(labels[1:] != labels[:-1], False)


def within_recordings(marks: Marks, breaks: np.ndarray) -> np.ndarray:
    """[B]: true where the following row is of the same environment, and of the same array of a stack."""
    return ~(breaks | marks["arrays"][1]) if "arrays" in marks else ~breaks


def at_the_resets(
    marks: Marks, states: np.ndarray, actions: np.ndarray, breaks: np.ndarray
) -> tuple[Marks, int]:
    """The marks, moved to the rows after which the state starts anew, and by how many rows."""
    flagged = np.any([np.zeros_like(breaks), *(marks[role][1] for role in _FLAGS if role in marks)], axis=0)
    inside = within_recordings(marks, breaks)
    if not (offset := reset_offset(states, actions, flagged, inside)):
        return marks, 0
    crossing = ~inside if offset > 0 else np.roll(~inside, 1)
    moved = {
        role: (name, own & ~flagged | shifted(own & flagged & ~crossing, offset))
        for role, (name, own) in marks.items()
        if role != "arrays"
    }
    return {**marks, **moved}, offset


def find_ends(marks: Marks, breaks: np.ndarray, layout: Layout, needed: bool) -> Ends:
    """An episode ends where any mark says so. If the ends are `needed`, some mark must show them all.

    Args:
        breaks: [B], true at the last row of each recording in the file.
    """
    ends = {role: own for role, (_, own) in marks.items()}
    never = np.zeros_like(breaks)
    last = np.any([never, *ends.values()], axis=0)
    shown = [role for role in ends if role == "episode" or (role != "arrays" and ends[role].any())]
    bases = [*dict.fromkeys(repr(marks[role][0]) for role in shown)]
    if "arrays" in ends:
        bases.append("the arrays' own episodes")

    # Terminals leave out time limits, and a column that never marks an end may only be unfilled.
    complete = "arrays" in ends or bool({*shown} - {"terminal"}) or ("timeout" in ends and bool(last.any()))
    if layout.episode_length:
        last |= rows_so_far(last | breaks) % min(layout.episode_length, len(last) + 1) == 0
        bases.append("--episode-length")
    elif layout.one_episode:
        if (last & ~breaks).any():
            raise InputError(f"by {' and '.join(bases)} it holds several episodes.\nLeave --one-episode out.")
        bases = ["--one-episode"]
    elif needed and not complete:
        raise _unmarked(marks)
    last |= breaks

    terminal = ends.get("terminal", never)
    if "done" in ends and marks.get("terminal", marks["done"])[0] == marks["done"][0]:
        if "terminal" not in ends and "timeout" in ends:
            terminal = ends["done"] & ~ends["timeout"]
        elif layout.episode_length:
            terminal = ends["done"] & (rows_so_far(last) < layout.episode_length)
    complete |= bool(layout.episode_length or layout.one_episode)
    return Ends(last, terminal, " and ".join(bases) or "the end of the file", complete)


def check_no_limit_is_unmarked(marks: Marks, ends: Ends, states: np.ndarray, layout: Layout) -> None:
    """Many a `done` column holds only the terminals."""
    showing = {role for role, (_, own) in marks.items() if own.any()}
    if layout.episode_length or layout.one_episode or not showing or showing - {"done", "terminal"}:
        return
    if "timeout" in marks or len({*rows_so_far(ends.last)[ends.last][:-1]}) == 1 < ends.last.sum() - 1:
        return  # episodes of one length have their time limit marked
    if limit := unmarked_limit(states, ends.last):
        name = marks[min(showing)][0]
        raise InputError(
            f"the state jumps after every {limit} rows of an episode, where {name!r} marks no end.\n"
            f"If that is a time limit, pass --episode-length {limit}. If it is not, pass --timeout {name}."
        )


def unexplained(marks: Marks, ends: Ends, layout: Layout) -> Unexplained | None:
    if marks.keys() & {*_FLAGS} != {"done"} or layout.episode_length:
        return None
    name, done = marks["done"]
    ages = rows_so_far(ends.last)
    return Unexplained(name, ages[done].tolist(), int(ages.max()))


def check_time_ran_out(parts: Sequence[Unexplained]) -> None:
    """Episodes of one length ran out of time. A recording may begin and stop in the middle of one."""
    lengths = [length for part in parts for length in part.lengths]
    longest = max((part.longest for part in parts), default=0)
    if {*(lengths[1:-1] if len(lengths) > 3 else lengths)} <= {longest}:
        return
    name, limit = parts[0].name, likely_limit(lengths)
    raise InputError(
        f"{name!r} ends episodes of different lengths, and does not say whether the environment ended them.\n"
        f"If it did, convert with --terminal {name}, and --episode-length {limit or 'N'} for its time limit, "
        f"if it has one. If they were only cut short, use --timeout {name}."
    )


def likely_limit(lengths: Sequence[int]) -> int | None:
    """The greatest length, if more episodes have it than chance would give."""
    counts, longest = Counter(lengths), max(lengths)
    piled_up = counts[longest] >= max(3, 2 * counts[longest - 1])
    return longest if piled_up or counts[longest] == len(lengths) > 1 else None


def discontinued(observations: np.ndarray, next_observations: np.ndarray) -> np.ndarray:
    """[B]: true where the following row starts elsewhere, up to the rounding of a lower precision."""
    if observations.shape != next_observations.shape:
        return np.zeros(len(observations), dtype=bool)
    differ = np.append((next_observations[:-1] != observations[1:]).any(1), False)
    rows = np.flatnonzero(differ)
    differ[rows] = ~np.isclose(next_observations[rows], observations[rows + 1], rtol=1e-6, atol=0).all(1)
    return differ


def with_breaks(ends: Ends, breaks: np.ndarray) -> Ends:
    """Where marks are missing, an episode also ends at a row that the following one does not continue.

    Shuffled rows never continue each other, and have no episodes to find.
    """
    if ends.complete or not 0 < (breaks & ~ends.last).mean() <= 0.5:
        return ends
    basis = "rows that the next does not continue"
    return ends._replace(last=ends.last | breaks, basis=f"{ends.basis} and {basis}")


def _unmarked(marks: Marks) -> InputError:
    if "terminal" in marks and marks["terminal"][1].any():
        name = marks["terminal"][0]
        return InputError(
            f"it has no next observations, and {name!r} does not mark episodes that ran out of time.\n"
            f"Give `dynuq convert` the limit as --episode-length N or, if there is none, --done {name}."
        )
    if "done" in marks:
        return InputError(
            f"it has no next observations, and {marks['done'][0]!r} is never true, so it marks no end.\n"
            "Convert with the time limit as --episode-length N, or with --one-episode in place of --done."
        )
    return InputError(
        "it has no next observations, and does not mark where its episodes end.\n"
        "Tell `dynuq convert` with --episode COL, --done COL, --episode-length N or --one-episode."
    )
