"""From named columns, with one row a step, to transitions."""

from typing import Any, NamedTuple

import numpy as np

from dynuq.errors import InputError, warn_of_data
from dynuq.formats.columns import OWN_KEYS, Chosen, ColumnReader, beside, choose_columns, listed
from dynuq.formats.layout import Layout, plain
from dynuq.formats.steps.clock import (
    Clock,
    find_clock,
    find_step_counter,
    is_even,
    stated_step,
    tells_the_time,
)
from dynuq.formats.steps.ends import (
    Ends,
    Marks,
    Unexplained,
    at_the_resets,
    check_no_limit_is_unmarked,
    discontinued,
    find_ends,
    read_marks,
    unexplained,
    with_breaks,
    within_recordings,
)
from dynuq.formats.steps.pace import Pace, find_pace
from dynuq.formats.steps.pairs import actions_of, as_stored, paid_only_at_the_end, paired
from dynuq.formats.steps.resets import without_resets
from dynuq.formats.steps.rows import Arranged, arrange
from dynuq.time_step import TimeStep, steps_differ
from dynuq.transitions import Transitions


class Log(NamedTuple):
    """What one table gives. Whether its `done` column is in doubt may show only beside other files."""

    data: Transitions
    unexplained: Unexplained | None = None


def to_transitions(table: ColumnReader, layout: Layout) -> Log:
    chosen = choose_columns(table.names, layout)
    free, near = [name for name in table.names if name not in chosen.names], chosen.obs[0]
    _check_no_action_is_forgotten(table, chosen, free, layout)
    log = arrange(table, chosen, find_clock(table, layout, free, chosen.obs), layout)
    counter = find_step_counter(log.table, layout, free, near) if log.clock else None
    marks = read_marks(log.table, chosen.roles, {"clock": log.clock, "counter": counter})
    data, ends, pace, doubt = (_with_next if chosen.next_obs else _without_next)(log, chosen, marks, layout)

    basis = ends.basis
    if log.clock and pace.gaps.any():
        basis += " and gaps in time"
        _tell_of_gaps(log.table, log.clock, pace.gaps)
    stated = None if layout.without_clock else stated_step(log.table, free, near)
    return Log(data.replace(meta={"episode_ends": basis} | _timing(log.clock, pace.step, stated)), doubt)


class _Reading(NamedTuple):
    data: Transitions
    ends: Ends
    pace: Pace
    unexplained: Unexplained | None


def _with_next(log: Arranged, chosen: Chosen, marks: Marks, layout: Layout) -> _Reading:
    table, clock, states, breaks = log
    after = beside([table.numbers(name) for name in chosen.next_obs])
    apart = discontinued(states, after)
    ends = with_breaks(find_ends(marks, breaks, layout, needed=False), apart)
    if apart.mean() <= 0.5:
        pace = find_pace(table, clock, ends.last | apart, states)
    else:  # a sample of transitions, whose times may say nothing of the step
        pace = find_pace(table, clock if clock and is_even(clock.times) else None, ends.last, states)
        pace = pace._replace(gaps=np.zeros_like(apart))
    data = as_stored(table, chosen, states, after, ends._replace(last=ends.last | pace.gaps))
    inside = within_recordings(marks, breaks)
    data = without_resets(data[~pace.gaps] if pace.gaps.any() else data, inside[~pace.gaps])
    return _Reading(data, ends, pace, unexplained(marks, ends, layout))


def _without_next(log: Arranged, chosen: Chosen, marks: Marks, layout: Layout) -> _Reading:
    table, clock, states, breaks = log
    actions = actions_of(table, chosen, np.zeros_like(breaks), int(layout.action_first))
    marks, offset = at_the_resets(marks, states, actions, breaks)
    ends = find_ends(marks, breaks, layout, needed=True)
    check_no_limit_is_unmarked(marks, ends, states, layout)
    pace = find_pace(table, clock, ends.last, states)
    # A last row holds no step if its state is the final one.
    final_states = offset > 0 or (layout.action_first and offset == 0)
    wanted = (ends.terminal | paid_only_at_the_end(table, chosen, ends)) & (not final_states)
    cut, lag = ends._replace(last=ends.last | pace.gaps), int(layout.action_first)
    data = paired(table, chosen, states, cut, wanted, lag, with_moments=bool(pace.gaps.any()))
    return _Reading(data, ends, pace, unexplained(marks, ends, layout))


def _check_no_action_is_forgotten(
    table: ColumnReader, chosen: Chosen, free: list[str], layout: Layout
) -> None:
    if chosen.actions or layout.without_actions:
        return
    known = (*OWN_KEYS, "", "meta", plain(layout.time))
    spare = [
        name for name in free if plain(name) not in known and not tells_the_time(table, name, chosen.obs[0])
    ]
    if spare := [name for name in spare if not _is_in_the_state(table, name, chosen.obs)]:
        raise InputError(
            f"no actions are named, and it has columns that may hold them: {listed(spare)}.\n"
            "Convert with --actions COLS or, if the system has no input, with --actions none."
        )


def _is_in_the_state(table: ColumnReader, name: str, obs: list[str]) -> bool:
    """A matrix and its single columns are the same numbers under other names."""
    try:
        own, *states = (table.numbers(each) for each in (name, *obs))
    except InputError:
        return False
    return all((beside(states) == column[:, None]).all(0).any() for column in own.T)


def _timing(
    clock: Clock | None, step: TimeStep | None, stated: tuple[str, TimeStep] | None
) -> dict[str, Any]:
    """A stated step stands in for a clock that only counts, and gives the unit of one that agrees with it."""
    if stated and step and step.unit == "steps":
        stated = stated if step.size == 1 else None
    elif stated and step and steps_differ(stated[1], TimeStep(step.size, stated[1].unit)):
        stated = None
    if stated and (stated[1].unit or not step or step.unit == "steps"):
        return {"clock": stated[0]} | stated[1].to_json()
    return {"clock": clock.name} | step.to_json() if clock and step else {}


def _tell_of_gaps(table: ColumnReader, clock: Clock, gaps: np.ndarray) -> None:
    places = "1 place" if gaps.sum() == 1 else f"{gaps.sum():,} places"
    warn_of_data(
        f"by the clock {clock.name!r}, rows are missing or repeated in {places}, first after "
        f"{table.place(int(gaps.argmax()))}. An episode ends at each.\n"
        "If the rows are evenly spaced all the same, pass --time none."
    )
