"""Where a logger has recorded an environment's reset as if it were a step.

A vector environment resets by itself: in the step that ends an episode, or in one more step that is no
transition. The marks look the same in both cases, so the states must show which step jumps.
"""

import numpy as np

from dynuq.transitions import Transitions

_SAMPLE = 20_000  # steps that show how far the state usually moves
_FEWEST = 20
_LARGEST = 20  # jumps whose places are tried as the time limit


def without_resets(data: Transitions, inside: np.ndarray) -> Transitions:
    """If each episode starts where the one before has ended, a reset may be the last step or the first.

    Args:
        inside: [B], true where the following row is of the same environment.
    """
    ends = (data.terminals | data.timeouts) & inside
    joined = ends & data.continues()
    if 2 * joined.sum() <= ends.sum():
        return data
    following = np.roll(joined, 1)
    if not (ordinary := ~(ends | following)).any():
        return data
    sizes = step_sizes(data.observations, data.next_observations, ordinary)
    if _jump(sizes, following, ordinary) or _unpaid(data.rewards, following, ordinary):
        return data[~following]
    if _jump(sizes, joined, ordinary):
        # No row follows an environment's very last step, so that one is judged by itself.
        others = (data.terminals | data.timeouts) & (sizes > _bar(sizes, ordinary))
        return without_next(data, joined | others)
    return data


def without_next(data: Transitions, lost: np.ndarray) -> Transitions:
    """The `lost` rows have no true next observation. A terminal one still shows its reward and its ending."""
    unknown = lost & data.terminals
    if data.next_unknown is not None:
        unknown |= data.next_unknown
    if unknown.any():
        after = np.where(unknown[:, None], data.observations, data.next_observations)
        data = data.replace(next_observations=after, next_unknown=unknown)
    return data[unknown | ~lost]


def reset_offset(states: np.ndarray, flagged: np.ndarray, inside: np.ndarray) -> int:
    """How many rows after the `flagged` ones the episodes really end, in a log without next observations.

    It is 1 if the final state has a row of its own, and -1 if the flag came with the next episode's start.

    Args:
        inside: [B], true where the following row is of the same recording.
    """
    steps = {offset: shifted(flagged & inside, offset) & inside for offset in (0, 1, -1)}
    ordinary = inside & ~np.any([*steps.values()], axis=0)
    if not (steps[0].any() and ordinary.any()):
        return 0
    sizes = step_sizes(states, np.roll(states, -1, axis=0), ordinary)
    own = np.median(sizes[steps[0]])
    if _jump(sizes, steps[1], ordinary) and np.median(sizes[steps[1]]) > own:
        return 1
    return -1 if _jump(sizes, steps[-1], ordinary) and own <= _bar(sizes, ordinary) / 2 else 0


def unmarked_limit(states: np.ndarray, last: np.ndarray) -> int | None:
    """The number of rows after which the state always jumps, as at a time limit that nothing marks."""
    if last.all():
        return None
    sizes = step_sizes(states, np.roll(states, -1, axis=0), ~last)
    bar, ages = _bar(sizes, ~last), rows_so_far(last)
    largest = np.argsort(np.where(last, 0, sizes))[-_LARGEST:]
    for limit in np.unique(ages[largest[sizes[largest] > bar]]):
        rows = (ages % limit == 0) & ~last
        if rows.sum() >= 2 and (sizes[rows] > bar).mean() > 2 / 3:
            return int(limit)
    return None


def rows_so_far(last: np.ndarray) -> np.ndarray:
    """[B]: each row's place in its episode, from 1."""
    rows = np.arange(len(last))
    return rows - np.maximum.accumulate(np.where(np.append(True, last[:-1]), rows, 0)) + 1


def shifted(flags: np.ndarray, offset: int) -> np.ndarray:
    return np.pad(flags, 1)[1 - offset :][: len(flags)]


def step_sizes(before: np.ndarray, after: np.ndarray, ordinary: np.ndarray) -> np.ndarray:
    """[B]: each step's largest change of a column, in units of what is large in the `ordinary` steps."""
    sample = np.flatnonzero(ordinary)[:: ordinary.sum() // _SAMPLE + 1]
    usual = np.abs(after[sample].astype(np.float64) - before[sample])
    scale = np.quantile(usual, 0.9, axis=0)
    scale = np.where(scale > 0, scale, usual.mean(0) + 1e-30)
    blocks = (slice(start, start + _SAMPLE) for start in range(0, len(before), _SAMPLE))
    return np.concatenate(
        [(np.abs(after[rows].astype(np.float64) - before[rows]) / scale).max(1) for rows in blocks]
    )


def _bar(sizes: np.ndarray, ordinary: np.ndarray) -> float:
    return 2 * max(float(np.quantile(sizes[ordinary], 0.9)), 1.0)


def _jump(sizes: np.ndarray, rows: np.ndarray, ordinary: np.ndarray) -> bool:
    """A response to a sudden input is large too, but it goes on in the step after."""
    if not rows.any() or ordinary.sum() < _FEWEST:
        return False
    return bool(np.median(sizes[rows]) > max(_bar(sizes, ordinary), 2 * np.median(sizes[np.roll(rows, 1)])))


def _unpaid(rewards: np.ndarray | None, rows: np.ndarray, ordinary: np.ndarray) -> bool:
    """Gymnasium pays exactly 0 for a reset. That shows nothing where real steps often do so too."""
    if rewards is None or rewards[rows].any():
        return False
    share = (rewards[ordinary] == 0).mean()
    return bool(share < 0.1 and share ** rows.sum() < 0.001)
