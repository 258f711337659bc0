"""A suspicious value: how it is reported, and how its row is left out."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from dynuq.errors import InputError, warn_of_data
from dynuq.steps import Steps
from dynuq.task import Task

Data = TypeVar("Data", bound=Steps)

_MOST_LISTED = 20  # rows in a warning


class BadReading(NamedTuple):
    """A suspicious value: `getattr(data, array)[row, column]`. Rewards have the one column 0."""

    row: int
    array: str
    column: int
    value: float
    reason: str

    @classmethod
    def at(cls, data: Steps, row: int, array: str, column: int, reason: str) -> "BadReading":
        value = np.atleast_1d(getattr(data, array)[row])[column]
        return cls(int(row), array, int(column), float(value), reason)


def sound_rows(data: Steps, bad_readings: Sequence[BadReading]) -> np.ndarray:
    """[B]: true for rows that are whole transitions, and have no bad reading."""
    sound = np.ones(len(data), bool) if data.next_unknown is None else ~data.next_unknown
    sound[[reading.row for reading in bad_readings]] = False
    return sound


def _mended(data: Data, bad_readings: Sequence[BadReading]) -> tuple[Data, list[BadReading]]:
    """The data with wrong states replaced by their other record, and the readings that have none.

    A state is stored as one row's next observation and as the following row's observation.
    """
    arrays = {"observations": data.observations, "next_observations": data.next_observations}
    wrong, fixes, left = {(each.row, each.array) for each in bad_readings}, [], []
    inside = sound_rows(data, []) & ~data.terminals & ~data.timeouts
    for each in bad_readings:
        row, array = (
            (each.row - 1, "next_observations")
            if each.array == "observations"
            else (each.row + 1, "observations")
        )
        linked = (
            each.array in arrays
            and 0 <= row < len(data)
            and inside[min(row, each.row)]
            and (row, array) not in wrong
        )
        # Agreement in all other columns shows that the two rows are neighbours in time.
        if linked and (differs := arrays[array][row] != arrays[each.array][each.row]).sum() == 1 < len(
            differs
        ):
            fixes.append((each, arrays[array][row]))
        else:
            left.append(each)
    copies = {name: arrays[name].copy() for name in {each.array for each, _ in fixes}}
    for each, state in fixes:
        copies[each.array][each.row] = state
    return data.replace(**copies) if copies else data, left


def without_bad_readings(data: Data, bad_readings: Sequence[BadReading]) -> Data:
    """What cannot be mended is left out. A terminal row stays if only its next observation is wrong."""
    data, bad_readings = _mended(data, bad_readings)
    if not bad_readings:
        return data
    lost = [
        each.row for each in bad_readings if each.array != "next_observations" or not data.terminals[each.row]
    ]
    unknown, kept = ~sound_rows(data, bad_readings), np.ones(len(data), bool)
    kept[lost] = False
    if not kept.any():
        raise InputError(
            f"{describe_bad_readings(bad_readings, 'the data', data.task)}\nNo other row is left."
        )
    part = data.replace(next_unknown=unknown)[kept]
    part.next_observations[unknown[kept]] = part.observations[unknown[kept]]
    return part if unknown[kept].any() else part.replace(next_unknown=None)


def warn_of_bad_readings(
    bad_readings: Sequence[BadReading], source: str, task: Task | None, numbers: np.ndarray | None = None
) -> None:
    if bad_readings:
        found = describe_bad_readings(bad_readings, source, task, numbers)
        warn_of_data(f"{found}\nThey are left out. If they are real, pass --no-robust (robust=False).")


def describe_bad_readings(
    bad_readings: Sequence[BadReading], source: str, task: Task | None, numbers: np.ndarray | None = None
) -> str:
    """Two lines for a warning. `numbers` [B] are the rows' numbers in `source`, if they have others there."""
    rows = list(
        dict.fromkeys(int(each.row if numbers is None else numbers[each.row]) for each in bad_readings)
    )
    listed = ", ".join(map(str, rows[:_MOST_LISTED]))
    if len(rows) > _MOST_LISTED:
        listed += f" and {len(rows) - _MOST_LISTED:,} more"
    listed = f"rows {listed}" if len(rows) > 1 else f"row {listed}"
    first = bad_readings[0]
    names = {"actions": task.action_names, "rewards": (), "desired_goals": ()} if task else {}
    own = names.get(first.array, task.observation_names if task else ())
    column = "" if first.array == "rewards" else f", column {own[first.column] if own else first.column},"
    return (
        f"{source} has suspicious values in {listed} (counting from 0).\n"
        f"In row {rows[0]}, {first.array}{column} holds {first.value:.6g}, which {first.reason}."
    )
