"""From a file's named columns to transitions: rows in order, then episode ends, then pairs of rows."""

from typing import NamedTuple

import numpy as np

from dynuq.errors import InputError, warn_of_data
from dynuq.formats.columns.choice import OWN_KEYS, listed
from dynuq.formats.columns.layout import plain
from dynuq.formats.columns.table import Table
from dynuq.formats.steps import pairs
from dynuq.formats.steps.clock import clock_kind, is_even
from dynuq.formats.steps.ends import Ends, Unexplained, discontinued, find_ends, moved_to_resets, read_marks
from dynuq.formats.steps.order import Log, in_order
from dynuq.formats.steps.pace import Pace, find_pace
from dynuq.formats.steps.resets import without_resets
from dynuq.formats.steps.stated_step import states_a_step, timing
from dynuq.transitions import Transitions


class Reading(NamedTuple):
    """What one table gives. Whether its `done` column is in doubt may show only beside other files."""

    data: Transitions
    unexplained: Unexplained | None = None


def to_transitions(table: Table) -> Reading:
    _check_no_action_is_forgotten(table)
    log = in_order(table)
    data, ends, pace = _with_next(log) if table.chosen.next_obs else _without_next(log)
    meta = {"episode_ends": ends.basis} | timing(log, pace.step)
    if log.clock and pace.gaps.any():
        meta["episode_ends"] += " and gaps in time"
        places = "1 place" if pace.gaps.sum() == 1 else f"{pace.gaps.sum():,} places"
        warn_of_data(
            f"by the clock {log.clock.name!r}, rows are missing or repeated in {places}, first after "
            f"{log.table.place(int(pace.gaps.argmax()))}. An episode ends at each.\n"
            "If the rows are evenly spaced all the same, pass --time none."
        )
    return Reading(data.replace(meta=meta), ends.unexplained)


def _with_next(log: Log) -> tuple[Transitions, Ends, Pace]:
    after = log.table.numbers(log.table.chosen.next_obs)
    apart = discontinued(log.states, after)
    ends = find_ends(log, read_marks(log), apart)
    if apart.mean() <= 0.5:
        pace = find_pace(log, ends.last | apart)
    else:  # a sample of transitions, whose times may say nothing of the step
        step = find_pace(log, ends.last).step if log.clock and is_even(log.clock.times) else None
        pace = Pace(np.zeros_like(apart), step)
    data = pairs.as_stored(log, after, ends._replace(last=ends.last | pace.gaps))
    return without_resets(data[~pace.gaps] if pace.gaps.any() else data, log.goes_on[~pace.gaps]), ends, pace


def _without_next(log: Log) -> tuple[Transitions, Ends, Pace]:
    table, lag = log.table, int(log.table.layout.action_first)
    actions = pairs.of_each_step(table, table.chosen.actions, used=False, lag=lag)
    marks, offset = moved_to_resets(log, read_marks(log), actions)
    ends = find_ends(log, marks, apart=None)
    pace = find_pace(log, ends.last)
    # A last row holds no step if its state is the final one.
    holds_a_step = offset < 0 or (offset == 0 and not lag)
    wanted = (ends.terminal | pairs.paid_only_at_the_end(table, ends)) & holds_a_step
    return pairs.paired(log, ends, wanted, pace.gaps), ends, pace


def _check_no_action_is_forgotten(table: Table) -> None:
    if table.chosen.actions or table.layout.without_actions:
        return
    others = [
        name for name in table.chosen.others if plain(name) not in (*OWN_KEYS, "", "meta", table.layout.time)
    ]
    if spare := [name for name in others if not (clock_kind(table, name) or states_a_step(table, name))]:
        raise InputError(
            f"no actions are named, and it has columns that may hold them: {listed(spare)}.\n"
            "Convert with --actions COLS or, if the system has no input, with --actions none."
        )
