"""What a clock says of the steps between rows: how long they take, and which of them take another time."""

import math
from typing import NamedTuple

import numpy as np

from dynuq.errors import InputError
from dynuq.formats.columns.table import Table
from dynuq.formats.steps.clock import Clock
from dynuq.formats.steps.order import Log
from dynuq.formats.steps.resets import step_sizes
from dynuq.time_step import TimeStep

_GAP = 1.75  # usual steps: one missing row makes 2, and jitter seldom as much as this
_COARSE = 0.2  # a clock that stands still in this share of the steps ticks more slowly than the rows come
_MOST_ROWS_A_TICK = 200  # with more, the clock labels recordings and does not time their rows
_OTHER_RATE, _LASTING = 1.1, 20  # so many steps in a row that are all longer, or all shorter, by this factor
_STALL = 0.05  # the share of steps at another rate that may be left out; more is a second recording
_WINDOWS_TICK = (1 / 64, 1000 / 64)  # the resolution of its clock, in seconds and in milliseconds
_UNEVEN = 0.4  # with this share of odd steps, there is no usual one


class Pace(NamedTuple):
    """`gaps` [B] is true before each step that does not take the usual time."""

    gaps: np.ndarray
    step: TimeStep | None


def find_pace(log: Log, last: np.ndarray) -> Pace:
    """The steps after the episodes' `last` rows do not count."""
    table, clock, states, _ = log
    if clock is None:
        return Pace(np.zeros_like(last), None)
    steps = np.where(last, np.nan, np.append(np.diff(clock.times), np.nan))
    if not (steps > 0).any():
        return Pace(np.zeros_like(last), None)
    usual = float(np.quantile(steps[steps > 0], 0.5, method="lower"))
    still = steps == 0
    if still.sum() >= _COARSE * (~last).sum() or _recurring(still, ~last).any():
        gaps = steps > _GAP * usual
        steps = _shared_among_rows(np.where(gaps, np.nan, steps))
    else:
        odd = (steps > _GAP * usual) | (steps < usual / _GAP)
        gaps = odd & ~_from_rounding(clock, steps, usual, states)
    gaps |= _at_another_rate(table, clock, steps)
    if gaps.sum() > max(_UNEVEN * (~last).sum(), _LASTING):
        raise InputError(
            f"by the clock {clock.name!r}, the rows are not evenly spaced, and a model knows only one step.\n"
            "Resample the log or, if only the times are uneven, pass --time none and --step-seconds S."
        )
    even = steps[~gaps & np.isfinite(steps)]
    return Pace(gaps, TimeStep(float(f"{even.mean():.4g}"), clock.unit) if even.any() else None)


def _shared_among_rows(steps: np.ndarray) -> np.ndarray:
    """Each tick of a coarse clock, divided among its rows. NaN where only a part of the tick was logged."""
    edges = np.flatnonzero(steps != 0)
    counts = np.diff(edges)
    whole = np.isfinite(steps[edges[:-1]]) & (counts <= _MOST_ROWS_A_TICK)
    shared = np.full_like(steps, np.nan)
    shared[edges[0] + 1 :] = np.repeat(np.where(whole, steps[edges[1:]] / counts, np.nan), counts)
    return shared


def _from_rounding(clock: Clock, steps: np.ndarray, usual: float, states: np.ndarray) -> np.ndarray:
    """[B]: the odd steps that come from times with few digits. 80 Hz gives 0.01, 0.01, 0.01 and 0.02."""
    for tick, rounded in ((usual, 2 * usual), (usual / 2, usual / 2)):
        resolutions = (10.0 ** round(math.log10(tick)), *_WINDOWS_TICK)
        if clock.unit == "steps" or not np.isclose(tick, resolutions, rtol=0.02, atol=0).any():
            continue
        found = _recurring(np.isclose(steps, rounded, rtol=0.05, atol=0), np.isfinite(steps))
        if 0 < found.sum() < 0.1 * np.isfinite(steps).sum():
            # A logger may as well lose every fiftieth row. The state then moves twice as far.
            others = np.isfinite(steps) & ~found
            sizes = step_sizes(states, np.roll(states, -1, axis=0), others)
            return found & (np.median(sizes[found]) <= 1.5 * np.median(sizes[others]))
        return found
    return np.zeros(len(steps), dtype=bool)


def _recurring(marked: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """[B]: the marked steps that come at regular intervals, as those of rounding do."""
    found, places = np.zeros_like(marked), np.flatnonzero(marked[counted])
    if len(places) < 5:
        return found
    spacing = np.diff(places)
    usual, total = spacing.mean(), marked[counted].cumsum()
    slack, window = max(1.25, usual / 4), int(min(10 * usual, counted.sum() / 2))
    counts = total[window:] - total[:-window]
    evenly_spaced = (np.abs(spacing - usual) <= slack).mean() >= 0.7
    if not (evenly_spaced and (np.abs(counts - np.median(counts)) <= 1).mean() >= 0.8):
        return found
    crowded = spacing < usual - slack  # one of these two is a missing row
    found[np.flatnonzero(counted)[places]] = ~(np.append(crowded, False) | np.append(False, crowded))
    return found


def _at_another_rate(table: Table, clock: Clock, steps: np.ndarray) -> np.ndarray:
    """[B]: the steps of a short stall. A change of rate that lasts is refused."""
    found, rows = np.zeros(len(steps), dtype=bool), np.flatnonzero(np.isfinite(steps))
    if not len(rows):
        return found
    own = steps[rows]
    usual = np.quantile(own, 0.5, method="lower")
    side = np.select([own > _OTHER_RATE * usual, own < usual / _OTHER_RATE], [1, -1])
    runs = np.append(0, np.diff(side) != 0).cumsum()
    found[rows] = other = (side != 0) & (np.bincount(runs)[runs] >= _LASTING)
    if other.mean() > _STALL:
        change = rows[np.flatnonzero(np.diff(other))[0] + 1]
        before, after = (np.median(own[other == first]) for first in (other[0], ~other[0]))
        raise InputError(
            f"by the clock {clock.name!r}, the step changes from {before:.4g} to {after:.4g} "
            f"at {table.place(change)}, and a model knows only one.\n"
            "Split the log there, and convert each part. If the rows are evenly spaced, pass --time none."
        )
    return found
