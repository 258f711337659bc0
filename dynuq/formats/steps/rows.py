"""Which of a table's rows hold data, and in which order they happened."""

from typing import NamedTuple

import numpy as np

from dynuq.errors import InputError
from dynuq.formats.columns import Chosen, ColumnReader, beside
from dynuq.formats.layout import Layout
from dynuq.formats.steps.clock import Clock, is_even, often_falls
from dynuq.formats.steps.ends import before_change
from dynuq.formats.steps.parallel_envs import find_streams, numbered
from dynuq.formats.steps.resets import step_sizes


class Arranged(NamedTuple):
    """A table in order of time, with its clock and its states [B, O].

    Attributes:
        breaks: [B], true at the last row of each environment, and of each recording in the file.
    """

    table: ColumnReader
    clock: Clock | None
    states: np.ndarray
    breaks: np.ndarray

    def only(self, rows: np.ndarray, streams: np.ndarray | None = None) -> "Arranged":
        """These rows, in this order. `streams` [B] numbers the environments, if that is not yet known."""
        streams = np.append(0, self.breaks[:-1].cumsum()) if streams is None else streams
        breaks = np.append(before_change(streams[rows])[:-1], True)
        if len(rows) == len(self.breaks) and (np.diff(rows) > 0).all():
            return self._replace(breaks=breaks)
        clock = self.clock and self.clock._replace(times=self.clock.times[rows])
        table = _Rearranged(self.table, rows, len(self.breaks))
        return Arranged(table, clock, self.states[rows], breaks)


def arrange(table: ColumnReader, chosen: Chosen, clock: Clock | None, layout: Layout) -> Arranged:
    """Without padding and repeated rows, one environment after another, and each in order of time."""
    filled = _before_padding(table, chosen, clock)
    states = beside([table.numbers(name, filled) for name in chosen.obs])
    log = Arranged(table, clock, states, np.zeros_like(filled))
    log = log.only(np.flatnonzero(filled), table.sections if clock is None else None)
    if log.clock and np.isnan(log.clock.times).any():
        place = log.table.place(int(np.isnan(log.clock.times).argmax()))
        raise InputError(
            f"the clock {log.clock.name!r} has no time in {place}.\n"
            "Repair or remove that row, or pass --time none."
        )
    if (streams := find_streams(log.table, chosen, log.clock, log.states, layout)) is not None:
        streams = streams + len(streams) * np.append(0, log.breaks[:-1].cumsum())
        log = log.only(np.argsort(streams, kind="stable"), streams)
    labels = numbered(log.table.labels(chosen.roles["episode"])) if "episode" in chosen.roles else None
    if labels is not None and _are_scattered(labels, log.clock):
        rows = np.lexsort((labels, np.append(0, log.breaks[:-1].cumsum())))
        log, labels = log.only(rows), labels[rows]
        if not (log.clock or chosen.next_obs or _follow_each_other(log.states, labels)):
            raise InputError(
                f"by {chosen.roles['episode']!r} the episodes' rows are mixed, and nothing shows their "
                "order.\nSort the rows by episode and time, or name the clock with --time COL."
            )
    if not log.clock:
        return log
    known = [before_change(own) for own in (labels, log.table.episodes) if own is not None]
    return _in_time_order(log, np.any([log.breaks, *known], axis=0), paired=not chosen.next_obs)


def _before_padding(table: ColumnReader, chosen: Chosen, clock: Clock | None) -> np.ndarray:
    """[B]: false in the rows of zeros or NaN that fill an array up at its end."""
    real = np.zeros(len(table.unchecked(chosen.obs[0])), dtype=bool)
    for name in (*chosen.obs, *chosen.actions):
        block = table.unchecked(name)
        if block.dtype.kind not in "biuf" or np.nan_to_num(block[-1:]).any():
            return np.ones_like(real)
        real |= np.nan_to_num(block).any(tuple(range(1, block.ndim)))
    count = len(real) - int(real[::-1].argmax())
    states = beside([table.unchecked(name).reshape(len(real), -1) for name in chosen.obs])
    if np.isnan(states[count:]).all():
        padding = True
    elif clock:
        padding = bool(np.isin(np.nan_to_num(clock.times[count:]), (0, clock.times[count - 1])).all())
    else:
        # A system that comes to rest at exactly 0 gets there in a step like those before, or in its smallest.
        steps = np.abs(np.diff(states[max(count - 1000, 0) : count + 1].astype(np.float64), axis=0))
        usual = np.maximum(steps[-10:-1].max(0, initial=0), np.where(steps > 0, steps, np.inf).min(0))
        padding = (steps[-1] > 2 * usual).any() and len(real) - count > 1
    return np.arange(len(real)) < (count if padding else len(real))


def _are_scattered(labels: np.ndarray, clock: Clock | None) -> bool:
    """Whether the episodes' rows are mixed. A label that comes again after a whole episode is a new one."""
    runs = before_change(labels).sum() + 1
    mixed = runs > len(labels) / 3 and runs >= 2 * len(np.unique(labels))
    return bool(mixed or (clock and often_falls(clock.times)))


def _follow_each_other(states: np.ndarray, labels: np.ndarray) -> bool:
    """Whether each state is closer to the next than it would be with its episode's rows shuffled."""
    shuffled = states[np.lexsort((np.random.default_rng(0).random(len(labels)), labels))]
    return _relative_step(states, shuffled, ~before_change(labels)[:-1]) < 0.7


def _relative_step(states: np.ndarray, others: np.ndarray, inside: np.ndarray) -> float:
    """The usual step between the states, over that between the same states in another order."""
    before, after = np.concatenate([states[:-1], others[:-1]]), np.concatenate([states[1:], others[1:]])
    own, other = step_sizes(before, after, np.tile(inside, 2)).reshape(2, -1)[:, inside]
    return float(np.median(own) / (np.median(other) + 1e-30))


def _in_time_order(log: Arranged, last: np.ndarray, paired: bool) -> Arranged:
    """Sorts the rows up to each of the `last`. Those to be `paired` with the next must be in order."""
    assert log.clock
    name, times, groups = log.clock.name, log.clock.times, np.append(0, last[:-1].cumsum())
    steps = np.diff(times)[inside := ~last[:-1]]
    if len(steps) > 2 and (steps < 0).mean() > 0.9 and not log.clock.certain:
        raise InputError(
            f"the clock {name!r} runs backwards.\n"
            f"Put the oldest row first{f', or pass --time {name!r}' if name else ''}. "
            "If it is no clock, pass --time none."
        )
    rows = np.arange(len(times))
    if (steps < 0).any():
        order = np.lexsort((times, groups))
        if _restores_order(log, order, inside):
            rows = order
        elif often_falls(np.append(0, steps.cumsum())):
            if not paired:
                return log._replace(clock=None)
            raise InputError(
                f"the rows are not in the order of {name!r}, and sorting by it gives no single run.\n"
                "Name the column that tells the runs apart with --episode. "
                "If it is no clock, pass --time none."
            )
    # Under a coarse clock the state moves while the time stands still. A repeated row is the same in both.
    still = np.flatnonzero((np.diff(times[rows]) == 0) & inside)
    if steps.any() and (log.states[rows[still]] == log.states[rows[still + 1]]).all():
        rows = np.delete(rows, still)
    return log.only(rows)


def _restores_order(log: Arranged, order: np.ndarray, inside: np.ndarray) -> bool:
    """Whether the rows are those of one run, out of order, and not of several with a clock that restarts."""
    assert log.clock
    times, states = log.clock.times, log.states
    before, after = np.diff(times)[inside], np.diff(times[order])[inside]
    if not ((after > 0).mean() > 0.95 and is_even(np.append(0, after.cumsum()))):
        return False
    if not often_falls(np.append(0, before.cumsum())):
        runs = np.append(0, (np.diff(times) < 0) | ~inside).cumsum()
        interlock = before_change(runs[order]).sum() > runs[-1]
        return bool(interlock and after.all() and np.median(after) > 0.75 * np.median(before[before > 0]))
    return _relative_step(states[order], states, inside) <= 2


class _Rearranged:
    """A `ColumnReader` of some rows of another."""

    def __init__(self, table: ColumnReader, rows: np.ndarray, total: int) -> None:
        self._table, self._rows, self._total = table, rows, total
        self.names, self.scalars = table.names, table.scalars
        self.episodes = None if table.episodes is None else table.episodes[rows]
        self.sections = None if table.sections is None else table.sections[rows]

    def numbers(self, name: str, used: np.ndarray | None = None) -> np.ndarray:
        return self._table.numbers(name, self._among_all(used))[self._rows]

    def flags(self, name: str, used: np.ndarray | None = None) -> np.ndarray:
        return self._table.flags(name, self._among_all(used))[self._rows]

    def labels(self, name: str, used: np.ndarray | None = None) -> np.ndarray:
        return self._table.labels(name, self._among_all(used))[self._rows]

    def unchecked(self, name: str) -> np.ndarray:
        return self._table.unchecked(name)[self._rows]

    def first_cell(self, name: str) -> object:
        return self._table.first_cell(name)

    def place(self, row: int) -> str:
        return self._table.place(self._rows[row])

    def _among_all(self, used: np.ndarray | None) -> np.ndarray:
        mask = np.zeros(self._total, dtype=bool)
        mask[self._rows] = True if used is None else used
        return mask
