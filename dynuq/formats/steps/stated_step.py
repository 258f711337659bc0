"""The time step that a file states as a number, such as `dt` or `fs`, and how it stands to the clock's."""

import math
import re
from contextlib import suppress
from typing import Any

import numpy as np

from dynuq.formats.columns.alignment import OtherRowsError
from dynuq.formats.columns.table import Table
from dynuq.formats.steps.clock import SECONDS, UNIT, words_of
from dynuq.formats.steps.order import Log
from dynuq.time_step import TimeStep, steps_differ

_PERIODS = re.compile(rf"(dt|ts|sampl(e|ing) ?(time|period|interval)|time ?step){UNIT}")
_RATES = re.compile(r"(fs|fps|sampl(e|ing) ?(rate|freq|frequency))( hz)?")


def states_a_step(table: Table, name: str) -> bool:
    return any(pattern.fullmatch(words_of(table, name)) for pattern in (_PERIODS, _RATES))


def timing(log: Log, measured: TimeStep | None) -> dict[str, Any]:
    """The time step and its source, for a dataset's `meta`.

    A stated step stands in for a clock that only counts, and gives the unit of one that agrees with it.
    """
    name, stated = _stated(log.table)
    if stated and measured and measured.unit == "steps":
        stands_in = measured.size == 1
    elif stated and measured:
        stands_in = stated.unit == "s" and not steps_differ(stated, TimeStep(measured.size, "s"))
    else:
        stands_in = True
    if stated and stands_in:
        return {"clock": name} | stated.to_json()
    return {"clock": log.clock.name} | measured.to_json() if log.clock and measured else {}


def _stated(table: Table) -> tuple[str, TimeStep | None]:
    """By a single number, or a column that holds only one. All of them must agree."""
    numbers = {name: value for name, value in table.file.scalars.items() if states_a_step(table, name)}
    for name in [name for name in table.chosen.others if states_a_step(table, name)]:
        with suppress(OtherRowsError):
            values = table.values(name)
            if values.dtype.kind in "iuf" and len(distinct := np.unique(values[np.isfinite(values)])) == 1:
                numbers[name] = distinct.item()
    steps = {
        name: _as_step(words_of(table, name), own) for name, own in numbers.items() if 0 < own < math.inf
    }
    sizes = [step.size for step in steps.values()]
    if table.layout.time == "none" or not sizes or max(sizes) > 1.01 * min(sizes):
        return "", None
    return min(steps.items(), key=lambda item: item[1].unit is None)


def _as_step(words: str, value: float) -> TimeStep:
    if not (period := _PERIODS.fullmatch(words)):
        return TimeStep(1 / value, "s")
    return TimeStep(value * SECONDS[period["unit"]], "s") if period["unit"] else TimeStep(float(value), None)
