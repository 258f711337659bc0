"""Where a table's episodes end. Without next observations this decides which rows may be paired."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dynuq.errors import InputError
from dynuq.formats.steps.clock import find_step_counter
from dynuq.formats.steps.order import Log, before_change
from dynuq.formats.steps.resets import reset_offset, rows_so_far, shifted, unmarked_limit

_FLAGS = ("terminal", "timeout", "done")


class Mark(NamedTuple):
    """A column, and the rows [B] that it makes the last of an episode."""

    name: str
    last: np.ndarray


class Unexplained(NamedTuple):
    """The lengths of the episodes that a `done` column ends without saying why, and of the longest of all."""

    name: str
    lengths: list[int]
    longest: int


class Ends(NamedTuple):
    """`last` [B] is true at each episode's last row, and `basis` says how that is known."""

    last: np.ndarray
    terminal: np.ndarray
    basis: str
    unexplained: Unexplained | None


def read_marks(log: Log) -> dict[str, Mark]:
    """By their roles."""
    table, roles = log.table, log.table.chosen.roles
    marks = {role: Mark(name, table.flags(name)) for role, name in roles.items() if role in _FLAGS}
    if name := roles.get("episode"):
        marks["episode"] = Mark(name, before_change(table.labels(name)))
    if name := roles.get("start"):
        marks["start"] = Mark(name, shifted(table.flags(name), -1))
    # One state more than actions shows a single episode only if no mark says otherwise.
    marked = any(mark.last[:-1].any() for mark in marks.values())
    if table.episodes is not None and (table.episodes.any() or not marked):
        marks["arrays"] = Mark("", before_change(table.episodes))
    for role, clock in {"clock": log.clock, "counter": log.clock and find_step_counter(table)}.items():
        if clock:
            marks[role] = Mark(clock.name, np.append(np.diff(clock.times) < 0, False))
    return marks


def moved_to_resets(log: Log, marks: dict[str, Mark], actions: np.ndarray) -> tuple[dict[str, Mark], int]:
    """The marks, moved to the rows after which the state starts anew, and by how many rows."""
    inside = log.goes_on
    flagged = np.any([np.zeros_like(inside), *(marks[role].last for role in _FLAGS if role in marks)], axis=0)
    if not (offset := reset_offset(log.states, actions, flagged, inside)):
        return marks, 0
    movable = flagged & (inside if offset > 0 else np.roll(inside, 1))
    moved = {
        role: Mark(name, (last & ~flagged) | shifted(last & movable, offset))
        for role, (name, last) in marks.items()
        if role != "arrays"
    }
    return marks | moved, offset


def find_ends(log: Log, marks: Mapping[str, Mark], apart: np.ndarray | None) -> Ends:
    """An episode ends where any mark says so.

    Args:
        apart: [B], the rows that the following one does not continue, which stand in for missing marks.
            It is None without next observations, and then the marks must show all ends.
    """
    layout, breaks = log.table.layout, log.breaks
    last = np.any([np.zeros_like(breaks), *(mark.last for mark in marks.values())], axis=0)
    shown = [role for role, mark in marks.items() if role in ("episode", "arrays") or mark.last.any()]
    bases = ["the arrays' own episodes" if role == "arrays" else repr(marks[role].name) for role in shown]
    bases = [*dict.fromkeys(bases)]
    # Terminals leave out time limits, and a column that never marks an end may only be unfilled.
    complete = {*shown} - {"terminal"} or ("timeout" in marks and shown)
    if layout.episode_length:
        last |= rows_so_far(last | breaks) % min(layout.episode_length, len(last) + 1) == 0
        bases.append("--episode-length")
    elif layout.one_episode:
        if (last & ~breaks).any():
            raise InputError(f"by {' and '.join(bases)} it holds several episodes.\nLeave --one-episode out.")
        bases = ["--one-episode"]
    elif apart is None:
        if not complete:
            raise _unmarked(marks)
        _check_no_limit_is_unmarked(marks, last | breaks, log.states)
    elif not complete and 0 < (apart & ~(last | breaks)).mean() <= 0.5:  # shuffled rows have no episodes
        last |= apart
        bases.append("rows that the next does not continue")
    last |= breaks
    terminal, unexplained = _terminals(marks, rows_so_far(last), layout.episode_length)
    return Ends(last, terminal, " and ".join(bases) or "the end of the file", unexplained)


def _terminals(
    marks: Mapping[str, Mark], ages: np.ndarray, limit: int | None
) -> tuple[np.ndarray, Unexplained | None]:
    """Where `done` is true, the environment ended the episode unless its time ran out."""
    done, terminal, timeout = (marks.get(role) for role in ("done", "terminal", "timeout"))
    if done and timeout and not terminal:
        return done.last & ~timeout.last, None
    if done and limit and (not terminal or terminal.name == done.name):
        return done.last & (ages < limit), None
    if terminal:
        return terminal.last, None
    return np.zeros(len(ages), dtype=bool), done and Unexplained(
        done.name, ages[done.last].tolist(), ages.max()
    )


def _check_no_limit_is_unmarked(marks: Mapping[str, Mark], last: np.ndarray, states: np.ndarray) -> None:
    """Many a `done` column holds only the terminals."""
    showing = {role for role, mark in marks.items() if mark.last.any()}
    if not showing or showing - {"done", "terminal"} or "timeout" in marks:
        return
    lengths = rows_so_far(last)[last][:-1]
    if len(lengths) > 1 and len({*lengths}) == 1:  # such episodes have their time limit marked
        return
    if limit := unmarked_limit(states, last):
        name = marks[min(showing)].name
        raise InputError(
            f"the state jumps after every {limit} rows of an episode, where {name!r} marks no end.\n"
            f"If that is a time limit, pass --episode-length {limit}. If it is not, pass --timeout {name}."
        )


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


def _unmarked(marks: Mapping[str, Mark]) -> InputError:
    if "terminal" in marks and marks["terminal"].last.any():
        name = marks["terminal"].name
        return InputError(
            f"it has no next observations, and {name!r} does not mark episodes that ran out of time.\n"
            f"Give `dynuq convert` the limit as --episode-length N or, if there is none, --done {name}."
        )
    if "done" in marks:
        return InputError(
            f"it has no next observations, and {marks['done'].name!r} is never true, so it marks no end.\n"
            "Convert with the time limit as --episode-length N, or with --one-episode in place of --done."
        )
    return InputError(
        "it has no next observations, and does not mark where its episodes end.\n"
        "Tell `dynuq convert` with --episode COL, --done COL, --episode-length N or --one-episode."
    )
