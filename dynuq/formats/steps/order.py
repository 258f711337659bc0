"""Which of a table's rows hold data, and in which order they happened."""

from typing import NamedTuple

import numpy as np

from dynuq.errors import InputError
from dynuq.formats.columns.table import Table
from dynuq.formats.steps.clock import Clock, find_clock, is_even, often_falls
from dynuq.formats.steps.parallel_envs import count_turns, env_labels
from dynuq.formats.steps.resets import step_sizes


class Log(NamedTuple):
    """A table with its clock and its states [B, O].

    Attributes:
        recordings: [B], a number for each environment, and for each part of the file.
    """

    table: Table
    clock: Clock | None
    states: np.ndarray
    recordings: np.ndarray

    @property
    def breaks(self) -> np.ndarray:
        """[B]: true at the last row of each recording."""
        return np.append(before_change(self.recordings)[:-1], True)

    @property
    def goes_on(self) -> np.ndarray:
        """[B]: true where the following row is of the same recording, and of the same array of a stack."""
        episodes = self.table.episodes
        return ~self.breaks if episodes is None else ~(self.breaks | before_change(episodes))

    def take(self, rows: np.ndarray) -> "Log":
        if len(rows) == len(self.states) and (np.diff(rows) > 0).all():
            return self
        clock = self.clock and self.clock._replace(times=self.clock.times[rows])
        return Log(self.table.take(rows), clock, self.states[rows], self.recordings[rows])


def before_change(labels: np.ndarray) -> np.ndarray:
    return np.append(labels[1:] != labels[:-1], False)


def in_order(table: Table) -> Log:
    """Without padding and repeated rows, one environment after another, and each in order of time."""
    clock = find_clock(table)
    filled = _before_padding(table, clock)
    sections = np.zeros_like(filled) if clock or table.file.sections is None else table.file.sections
    log = Log(table, clock, table.numbers(table.chosen.obs, filled), sections).take(np.flatnonzero(filled))
    if log.clock and np.isnan(log.clock.times).any():
        place = log.table.place(int(np.isnan(log.clock.times).argmax()))
        raise InputError(
            f"the clock {log.clock.name!r} has no time in {place}.\nRepair or remove it, or pass --time none."
        )
    return _by_time(_by_episode(_by_environment(log)))


def _before_padding(table: Table, clock: Clock | None) -> np.ndarray:
    """[B]: false in the rows of zeros or NaN that fill an array up at its end."""
    blocks = [table.values(name) for name in (*table.chosen.obs, *table.chosen.actions)]
    rows = np.arange(len(blocks[0]))
    if any(block.dtype.kind not in "biuf" or np.nan_to_num(block[-1]).any() for block in blocks):
        return np.ones(len(rows), dtype=bool)
    blocks = [block.reshape(len(rows), -1) for block in blocks]
    count = len(rows) - np.nan_to_num(np.hstack(blocks)).any(1)[::-1].argmax()
    states = np.hstack(blocks[: len(table.chosen.obs)])
    if np.isnan(states[count:]).all():
        padded = True
    elif clock:
        padded = bool(np.isin(np.nan_to_num(clock.times[count:]), (0, clock.times[count - 1])).all())
    else:
        # A system that comes to rest at exactly 0 gets there in a step like those before, or in its smallest.
        steps = np.abs(np.diff(states[max(count - 1000, 0) : count + 1].astype(np.float64), axis=0))
        usual = np.maximum(steps[-10:-1].max(0, initial=0), np.where(steps > 0, steps, np.inf).min(0))
        padded = (steps[-1] > 2 * usual).any() and len(rows) - count > 1
    return rows < (count if padded else len(rows))


def _by_environment(log: Log) -> Log:
    rows = np.arange(len(log.states))
    if (labels := env_labels(log.table)) is not None:
        envs = _numbered(labels)
    elif (count := count_turns(log.table, log.clock, log.states)) > 1:
        envs = rows % min(count, len(rows))
    else:
        return log
    recordings = envs + len(rows) * log.recordings.astype(np.int64)
    return log._replace(recordings=recordings).take(np.argsort(recordings, kind="stable"))


def _by_episode(log: Log) -> Log:
    """Gathers episodes whose rows are mixed. A label that comes again after a whole episode is a new one."""
    if not (name := log.table.chosen.roles.get("episode")):
        return log
    labels = _numbered(log.table.labels(name))
    runs = before_change(labels).sum() + 1
    mixed = runs > len(labels) / 3 and runs >= 2 * len(np.unique(labels))
    if not (mixed or (log.clock and often_falls(np.diff(log.clock.times)))):
        return log
    rows = np.lexsort((labels, log.recordings))
    log, labels = log.take(rows), labels[rows]
    if not (log.clock or log.table.chosen.next_obs):
        shuffled = log.states[np.lexsort((np.random.default_rng(0).random(len(labels)), labels))]
        if not _relative_step(log.states, shuffled, ~before_change(labels)[:-1]) < 0.7:
            raise InputError(
                f"by {name!r} the episodes' rows are mixed, and nothing shows their order.\n"
                "Sort the rows by episode and time, or name the clock with --time COL."
            )
    return log


def _by_time(log: Log) -> Log:
    """Sorts each episode's rows. They may stay out of order if each has its own next observation."""
    if not log.clock:
        return log
    table, (name, times, _, certain), last = log.table, log.clock, ~log.goes_on
    if "episode" in table.chosen.roles:
        last |= before_change(table.labels(table.chosen.roles["episode"]))
    inside, rows = ~last[:-1], np.arange(len(times))
    steps = np.diff(times)[inside]
    if len(steps) > 2 and (steps < 0).mean() > 0.9 and not certain:
        or_name_it = f", or pass --time {name!r}" if name else ""
        raise InputError(
            f"the clock {name!r} runs backwards.\n"
            f"Put the oldest row first{or_name_it}. If it is no clock, pass --time none."
        )
    if (steps < 0).any():
        order = np.lexsort((times, last.cumsum() - last))
        if _is_one_run(times, log.states, order, inside):
            rows = order
        elif often_falls(steps) and table.chosen.next_obs:
            return log._replace(clock=None)
        elif often_falls(steps):
            raise InputError(
                f"the rows are not in the order of {name!r}, and sorting by it gives no single run.\n"
                "Name the column that tells the runs apart with --episode, or pass --time none."
            )
    # Under a coarse clock the state moves while the time stands still. A repeated row is the same in both.
    still = np.flatnonzero((np.diff(times[rows]) == 0) & inside)
    if steps.any() and (log.states[rows[still]] == log.states[rows[still + 1]]).all():
        rows = np.delete(rows, still)
    return log.take(rows)


def _is_one_run(times: np.ndarray, states: np.ndarray, order: np.ndarray, inside: np.ndarray) -> bool:
    """Whether the rows only need this `order`, and are not of several runs with a clock that restarts."""
    before, after = np.diff(times)[inside], np.diff(times[order])[inside]
    if not ((after > 0).mean() > 0.95 and is_even(np.append(0, after.cumsum()))):
        return False
    if often_falls(before):
        return _relative_step(states[order], states, inside) <= 2
    runs = np.append(0, (np.diff(times) < 0) | ~inside).cumsum()
    interlock = before_change(runs[order]).sum() > runs[-1]
    return bool(interlock and after.all() and np.median(after) > 0.75 * np.median(before[before > 0]))


def _relative_step(states: np.ndarray, others: np.ndarray, inside: np.ndarray) -> float:
    """The usual step between the states, over that between the same states in another order."""
    before, after = np.concatenate([states[:-1], others[:-1]]), np.concatenate([states[1:], others[1:]])
    own, other = step_sizes(before, after, np.tile(inside, 2)).reshape(2, -1)[:, inside]
    return float(np.median(own) / (np.median(other) + 1e-30))


def _numbered(labels: np.ndarray) -> np.ndarray:
    """[B]: the row in which each row's label first appears."""
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return first[inverse]
