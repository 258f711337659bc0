"""Which environment each row is of, in a log where parallel environments take turns."""

import numpy as np

from dynuq.errors import InputError
from dynuq.formats.columns.table import Table
from dynuq.formats.steps.clock import Clock, is_even

_MOST = 8192  # environments
_MOST_IN_DOUBT = 256  # a longer period that nothing else confirms is that of a repeated input
_FEWEST_ROWS = 60  # in fewer, chance can look like a period
_SAMPLE = 384  # rows


def env_labels(table: Table) -> np.ndarray | None:
    """[B], if a column such as `env_id` has them."""
    if table.layout.envs or "env" not in table.chosen.roles:
        return None
    labels = table.labels(table.chosen.roles["env"])
    fractions = labels.dtype.kind == "f" and (labels % 1).any()
    return None if fractions or len(np.unique(labels)) > len(labels) / 2 else labels


def count_turns(table: Table, clock: Clock | None, states: np.ndarray) -> int:
    """How many environments take turns. If only the states suggest several, the log is refused."""
    if table.layout.envs:
        return table.layout.envs
    if table.episodes is not None and table.episodes.any():
        return 1
    if table.chosen.next_obs:
        return _turns_by_next(states, table.numbers(table.chosen.next_obs))
    count, roles = _turns_by_likeness(states), table.chosen.roles
    if count == 1 or (clock and is_even(clock.times[::count]) and not is_even(clock.times)):
        return count
    ends = [np.flatnonzero(table.flags(roles[role])) for role in ("done", "timeout") if role in roles]
    for rows in ends:  # they may reach their time limit in the same step
        if len(rows) and len(rows) % count == 0 and (np.diff(rows.reshape(-1, count)) == 1).all():
            return count
    if "episode" in roles:
        labels = table.labels(roles["episode"])
        changes = labels[1:] != labels[:-1]
        if (labels[count:] != labels[:-count]).mean() < changes.mean():
            return count
        ends.append(np.flatnonzero(changes))
    if clock:
        ends.append(np.flatnonzero(np.diff(clock.times) < 0))
    # One system's states are alike in this way too, if its episodes or its inputs have that period.
    periodic = table.layout.episode_length == count or any({*np.diff(rows)} == {count} for rows in ends)
    if periodic or count > _MOST_IN_DOUBT or (clock and clock.unit != "steps" and is_even(clock.times)):
        return 1
    raise InputError(
        f"each state is much closer to the one {count} rows on than to the next, as if {count} environments "
        f"took turns.\nConvert with --envs {count} if they do, or with --envs 1 if it is one system."
    )


def _turns_by_next(states: np.ndarray, after: np.ndarray) -> int:
    """After how many rows a transition is continued."""
    if states.shape != after.shape or len(states) < 4:
        return 1
    reach, rows = _reach_and_sample(len(states))
    if (states[rows + 1] == after[rows]).all(1).mean() > 0.75:
        return 1
    shares = np.zeros(reach)
    for row in rows:
        shares += (states[row + 1 : row + 1 + reach] == after[row]).all(1) / len(rows)
    best = int(shares.argmax())
    return best + 1 if shares[best] > 0.5 and shares[best] > shares[0] + 0.25 else 1


def _turns_by_likeness(states: np.ndarray) -> int:
    """After how many rows some column comes clearly closer than in all the rows between."""
    if len(states) < _FEWEST_ROWS:
        return 1
    reach, rows = _reach_and_sample(len(states))
    sample = states[rows].astype(np.float64)
    usual = sample.clip(*np.quantile(sample, [0.05, 0.95], axis=0))  # without bad readings
    far = 3 * np.abs(usual - np.median(usual, axis=0)).mean(0)

    def distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.minimum(np.abs(first - second), far)

    smooth = distance(sample, states[rows + 1]).mean(0) < 0.5 * distance(sample, sample[::-1]).mean(0)
    if smooth.sum() >= (far > 0).sum() / 2:
        return 1
    apart = np.zeros((reach, states.shape[1]))
    for row, own in zip(rows, sample, strict=True):
        apart += distance(own, states[row + 1 : row + 1 + reach])
    clearly = 0.7 if len(rows) == _SAMPLE else 0.5
    closer = (apart[1:] < clearly * np.minimum.accumulate(apart)[:-1]) & ~smooth
    if not closer.any():
        return 1
    lag = int(closer.any(1).argmax()) + 1
    # In one system's oscillation, some of the rows between are close as well.
    oscillates = apart[:lag].min(0) < 0.7 * np.median(apart[:lag], axis=0)
    return lag + 1 if (closer[lag - 1] & ~oscillates).sum() > (apart[0] < clearly * apart[lag]).sum() else 1


def _reach_and_sample(rows: int) -> tuple[int, np.ndarray]:
    reach = min(rows // 3, _MOST)
    return reach, np.random.default_rng(0).choice(rows - reach, min(_SAMPLE, rows - reach), replace=False)
