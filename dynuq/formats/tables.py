"""From named columns, with one row a step, to transitions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dynuq.errors import InputError, warn_of_data
from dynuq.formats.clock import Clock, find_clock, find_step_counter, is_even, stated_step, tells_the_time
from dynuq.formats.columns import OWN_KEYS, Chosen, ColumnReader, beside, choose_columns, listed
from dynuq.formats.ends import (
    Ends,
    Unexplained,
    at_the_resets,
    check_no_limit_is_unmarked,
    discontinued,
    find_ends,
    read_marks,
    unexplained,
    with_breaks,
)
from dynuq.formats.layout import Layout
from dynuq.formats.pace import Pace, find_pace
from dynuq.formats.resets import without_resets
from dynuq.formats.rows import arrange
from dynuq.task import Task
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
    clock = find_clock(table, layout, free, chosen.obs)
    table, clock, states, breaks = arrange(table, chosen, clock, layout)

    counter = find_step_counter(table, layout, free, near) if clock else None
    marks, offset = read_marks(table, chosen.roles, {"clock": clock, "counter": counter}), 0
    if not chosen.next_obs:
        marks, offset = at_the_resets(marks, states, breaks)
    ends = find_ends(marks, breaks, layout, needed=not chosen.next_obs)
    doubt = unexplained(marks, ends, layout)
    if chosen.next_obs:
        after = beside([table.numbers(name) for name in chosen.next_obs])
        ends = with_breaks(ends, apart := discontinued(states, after))
        # Rows that seldom continue each other are a sample, whose times say little of the step.
        clock = clock if clock and (apart.mean() <= 0.5 or is_even(clock.times)) else None
        unpaired = ends.last | (apart & (apart.mean() <= 0.5))
    else:
        check_no_limit_is_unmarked(marks, ends, states, layout)
        unpaired = ends.last
    pace = find_pace(table, clock, unpaired, states) if clock else Pace(np.zeros_like(breaks), None)
    if pace.gaps.any():
        ends = ends._replace(last=ends.last | pace.gaps, basis=f"{ends.basis} and gaps in time")

    if chosen.next_obs:
        data = as_stored(table, chosen, states, after, ends)
        data = without_resets(data[~pace.gaps] if pace.gaps.any() else data, ~breaks[~pace.gaps])
    else:
        # A last row holds no step if its state is the final one.
        final_states = offset > 0 or (layout.action_first and offset == 0)
        wanted = ends.terminal | _paid_only_at_the_end(table, chosen, ends)
        data = paired(
            table,
            chosen,
            states,
            ends,
            wanted & (not final_states),
            int(layout.action_first),
            bool(pace.gaps.any()),
        )
    if clock and pace.gaps.any():
        _tell_of_gaps(table, clock, pace.gaps)
    stated = None if layout.without_clock else stated_step(table, free, near)
    return Log(data.replace(meta={"episode_ends": ends.basis} | _timing(clock, pace.step, stated)), doubt)


def as_stored(
    table: ColumnReader, chosen: Chosen, states: np.ndarray, after: np.ndarray, ends: Ends
) -> Transitions:
    """Each row is a transition, with the next observation `after`."""
    columns, task = _columns(table, chosen, states, np.ones_like(ends.last), lag=0)
    marks: dict[str, Any] = {"terminals": ends.terminal, "timeouts": ends.last & ~ends.terminal}
    return Transitions(**columns, **marks, next_observations=after, task=task)


def paired(
    table: ColumnReader,
    chosen: Chosen,
    states: np.ndarray,
    ends: Ends,
    wanted: np.ndarray,
    lag: int = 0,
    with_moments: bool = False,
) -> Transitions:
    """Each row with its successor's observation. An episode's last row has no successor.

    It is kept if it is terminal, as D4RL's own loader does, since it has the ending and often the reward.

    Args:
        wanted: [B], the last rows to keep, if they have actions.
        lag: How many rows later a step's action and reward stand.
    """
    if ends.last.all():
        raise InputError(
            f"by {ends.basis}, no episode has two rows, so there is no transition.\n"
            "--episode names a column that stays the same within an episode."
        )
    kept = ~ends.last | (wanted & _acts_in(np.roll(wanted, lag), table, chosen.actions))
    columns, task = _columns(table, chosen, states, kept, lag)
    if not lag and (wanted & ~kept).any() and _paid_only_at_the_end(table, chosen, ends).any():
        # The reward came with the final state, so it is that of the step before.
        rewards = columns["rewards"]
        columns["rewards"] = np.where(np.roll(wanted, -1)[:, None], np.roll(rewards, -1, axis=0), rewards)
    if with_moments:
        columns.setdefault("moments", np.arange(len(kept)))
    unknown = ends.last[kept]
    successors = np.flatnonzero(kept) + ~unknown
    closes = unknown | ~kept[successors]
    terminals = closes & ends.terminal[successors]
    arrays = {name: values[kept] for name, values in columns.items()}
    arrays |= {"next_observations": columns["observations"][successors], "terminals": terminals}
    arrays["timeouts"] = closes & ~terminals
    if unknown.any():
        arrays["next_unknown"] = unknown
    return Transitions(**arrays, task=task)


def _columns(
    table: ColumnReader, chosen: Chosen, states: np.ndarray, kept: np.ndarray, lag: int
) -> tuple[dict[str, Any], Task | None]:
    """A dataset's arrays with a row for each of the table's, and the Task that names their columns."""

    def of_the_step(name: str) -> np.ndarray:
        values = table.numbers(name, np.roll(kept, lag))
        return np.roll(values, -lag, axis=0) if lag else values

    actions = beside([*map(of_the_step, chosen.actions)] or [np.zeros((len(kept), 0))])
    columns = {"observations": states, "actions": actions}
    if "reward" in chosen.roles:
        columns["rewards"] = of_the_step(chosen.roles["reward"])
    columns |= {name: table.numbers(name, kept) for name in OWN_KEYS if name in table.names}
    names: dict[str, Any] = {
        "observation_names": _names(table, chosen.obs, states),
        "action_names": _names(table, chosen.actions, actions),
    }
    return columns, Task("", **names) if any(names.values()) else None


def _paid_only_at_the_end(table: ColumnReader, chosen: Chosen, ends: Ends) -> np.ndarray:
    """[B]: the last rows without which all rewards would be the same."""
    if "reward" not in chosen.roles:
        return np.zeros_like(ends.last)
    rewards = table.numbers(chosen.roles["reward"], ~ends.last)[:, 0]
    usual = np.unique(rewards[~ends.last])
    return ends.last & (len(usual) == 1) & ~np.isin(rewards, [0, *usual[:1]])


def _acts_in(rows: np.ndarray, table: ColumnReader, actions: Sequence[str]) -> bool:
    """Whether all `rows` have actions. A terminal row without one only records where its episode ended."""
    if rows.any():
        try:
            for name in actions:
                table.numbers(name, rows)
        except InputError:
            return False
    return True


def _check_no_action_is_forgotten(
    table: ColumnReader, chosen: Chosen, free: list[str], layout: Layout
) -> None:
    if chosen.actions or layout.without_actions:
        return
    spare = [
        name
        for name in free
        if name and name not in (*OWN_KEYS, "meta") and not tells_the_time(table, name, chosen.obs[0])
    ]
    if spare := [name for name in spare if name.casefold() != layout.time.casefold()]:
        raise InputError(
            f"no actions are named, and it has columns that may hold them: {listed(spare)}.\n"
            "Convert with --actions COLS or, if the system has no input, with --actions none."
        )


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


def _names(table: ColumnReader, names: Sequence[str], values: np.ndarray) -> list[str]:
    if names in (["observations"], ["actions"]):
        return []
    if len(names) == values.shape[1]:
        return [*names]
    widths = (table.unchecked(name)[0].size for name in names)
    return [
        f"{name}_{k}" if width > 1 else name
        for name, width in zip(names, widths, strict=True)
        for k in range(width)
    ]
