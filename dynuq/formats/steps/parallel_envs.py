"""Which environment each row is of, in a log where parallel environments take turns."""

import numpy as np

from dynuq.errors import InputError
from dynuq.formats.columns import Chosen, ColumnReader, beside
from dynuq.formats.layout import Layout
from dynuq.formats.steps.clock import Clock, is_even

_MOST = 8192  # environments
_MOST_IN_DOUBT = 256  # a longer period that nothing else confirms is that of a repeated input
_FEWEST_ROWS = 60  # in fewer, chance can look like a period
_SAMPLE = 384  # rows


def find_streams(
    table: ColumnReader, chosen: Chosen, clock: Clock | None, states: np.ndarray, layout: Layout
) -> np.ndarray | None:
    """[B]: a number for each environment, or None if there is only one."""
    if layout.envs:
        return np.arange(len(states)) % min(layout.envs, len(states)) if layout.envs > 1 else None
    if "env" in chosen.roles:
        labels = table.labels(chosen.roles["env"])
        if len(np.unique(labels)) <= len(labels) / 2 and not (
            labels.dtype.kind == "f" and (labels % 1).any()
        ):
            return numbered(labels)
    if table.episodes is not None and table.episodes.any():
        return None
    if chosen.next_obs:
        count = _turns_by_next(states, beside([table.numbers(name) for name in chosen.next_obs]))
    else:
        count = _turns_by_likeness(states)
        if count > 1 and not _is_confirmed(count, table, chosen, clock, layout):
            return None
    return np.arange(len(states)) % count if count > 1 else None


def numbered(labels: np.ndarray) -> np.ndarray:
    """[B]: the row in which each row's label first appears."""
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return first[inverse]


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
    far = 3 * np.abs(sample - np.median(sample, axis=0)).mean(0)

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


def _is_confirmed(
    count: int, table: ColumnReader, chosen: Chosen, clock: Clock | None, layout: Layout
) -> bool:
    """Whether a clock or a mark shows so many environments. Without one, the log is refused."""
    labels = table.labels(chosen.roles["episode"]) if "episode" in chosen.roles else None
    if labels is not None and (labels[count:] == labels[:-count]).mean() > (labels[1:] == labels[:-1]).mean():
        return True
    if clock and is_even(clock.times[::count]) and not is_even(clock.times):
        return True
    ends = [
        np.flatnonzero(table.flags(chosen.roles[role]))
        for role in ("done", "timeout")
        if role in chosen.roles
    ]
    together = (
        len(own) % count == 0 and (np.diff(own.reshape(-1, count)) == 1).all() for own in ends if len(own)
    )
    if any(together):  # they reach their time limit in the same step
        return True
    ends += [] if labels is None else [np.flatnonzero(labels[1:] != labels[:-1])]
    ends += [np.flatnonzero(clock.restarts)] if clock else []
    short_episodes = layout.episode_length == count or any({*np.diff(own)} == {count} for own in ends)
    if short_episodes or count > _MOST_IN_DOUBT or (clock and clock.unit != "steps" and is_even(clock.times)):
        return False
    raise InputError(
        f"each state is much closer to the one {count} rows on than to the next, as if {count} environments "
        f"took turns.\nConvert with --envs {count} if they do, or with --envs 1 if it is one system."
    )
