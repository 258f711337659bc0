"""Where a logger has recorded an environment's reset as if it were a step.

A vector environment resets by itself: in the step that ends an episode, or in one more step that is no
transition. The marks look the same in both cases, so the states must show which step jumps.
"""

import numpy as np

from dynuq.readings.usual_step import UsualStep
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
    steps = _Steps(data, ordinary)
    one_reward = data.rewards is None or len(np.unique(data.rewards[following])) == 1
    # Gymnasium pays exactly 0 for a reset. That shows nothing where real steps often do so too.
    unpaid = data.rewards is not None and _only_there(data.rewards == 0, following, ordinary, most=0.1)
    if unpaid or (one_reward and steps.are_resets(following)):
        return data[~following]
    if steps.are_resets(joined):  # no row follows an environment's very last step, which may be one too
        return without_next(data, joined | ~inside)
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


def reset_offset(states: np.ndarray, actions: np.ndarray, flagged: np.ndarray, inside: np.ndarray) -> int:
    """How many rows after the `flagged` ones the episodes really end, in a log without next observations.

    It is 1 if the final state has a row of its own, and -1 if the flag came with the next episode's start.

    Args:
        inside: [B], true where the following row is of the same recording.
    """
    rows = {offset: shifted(flagged & inside, offset) & inside for offset in (0, 1, -1)}
    ordinary = inside & ~np.any([*rows.values()], axis=0)
    if not (all(own.any() for own in rows.values()) and ordinary.any()):
        return 0
    steps = _Steps(Transitions(states, actions, np.roll(states, -1, axis=0)), ordinary)
    if steps.lead_to_the_start(rows[0]):
        return 0
    own, later = (np.median(steps.surprises[rows[offset]]) for offset in (0, 1))
    if steps.lead_to_the_start(rows[1]) or (steps.are_resets(rows[1]) and later > own):
        return 1
    # A crash in the last step jumps too, so the flagged step must be an ordinary one.
    return -1 if steps.are_resets(rows[-1]) and own <= _bar(steps.surprises, ordinary) else 0


def unmarked_limit(states: np.ndarray, last: np.ndarray) -> int | None:
    """The number of rows after which the state always jumps, as at a time limit that nothing marks."""
    if last.all():
        return None
    sizes = step_sizes(states, np.roll(states, -1, axis=0), ~last)
    bar, ages = _bar(sizes, ~last), rows_so_far(last)
    spikes = np.isclose(sizes, np.roll(sizes, 1), rtol=0.01)  # a bad reading is left as far as it was reached
    largest = np.argsort(np.where(last | spikes | np.roll(spikes, -1), 0, sizes))[-_LARGEST:]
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
    sample = _sample(ordinary)
    scale = _large(np.abs(after[sample].astype(np.float64) - before[sample]))
    changes = (np.abs(after[rows].astype(np.float64) - before[rows]) for rows in _blocks(len(before)))
    return np.concatenate([(own / scale).max(1, initial=0) for own in changes])


def _large(values: np.ndarray) -> np.ndarray:
    """[columns], above 0 even for a column that seldom or never changes."""
    most = np.quantile(values, 0.9, axis=0)
    return np.where(most > 0, most, values.mean(0) + 1e-30)


def _sample(rows: np.ndarray) -> np.ndarray:
    return np.flatnonzero(rows)[:: rows.sum() // _SAMPLE + 1]


def _blocks(rows: int) -> list[slice]:
    return [slice(start, start + _SAMPLE) for start in range(0, rows, _SAMPLE)]


def _bar(sizes: np.ndarray, ordinary: np.ndarray) -> float:
    return 2 * max(float(np.quantile(sizes[ordinary], 0.9)), 1.0)


class _Steps:
    """What sets a reset apart from the `ordinary` steps.

    Attributes:
        surprises: [B], how far each step is from what a linear model of the ordinary ones expects. A fast
            system moves as far in a step as in a reset, but its positions follow from its speeds.
        switched: [B], true where the action changes suddenly.
        to_the_start: [B], true where a step leads to exactly the log's first state.
    """

    def __init__(self, data: Transitions, ordinary: np.ndarray) -> None:
        self.ordinary = ordinary
        usual, sample = UsualStep(data, ordinary, {}), _sample(ordinary)
        changes = data.next_observations[sample].astype(np.float64) - data.observations[sample]
        scale = _large(np.abs(usual.errors_of(sample))) + 0.01 * _large(np.abs(changes))
        errors = (np.abs(usual.errors_of(rows)) / scale for rows in _blocks(len(data)))
        self.surprises = np.concatenate([own.max(1) for own in errors])
        switches = step_sizes(np.roll(data.actions, 1, axis=0), data.actions, ordinary)
        self.switched = switches > _bar(switches, ordinary)
        self.to_the_start = (data.next_observations == data.observations[0]).all(1)

    def are_resets(self, rows: np.ndarray) -> bool:
        """A rig that gets a new setpoint with each episode jumps too, and may go on in the step after."""
        if self.ordinary.sum() < _FEWEST:
            return False
        following = np.median(self.surprises[np.roll(rows, 1)])
        jump = np.median(self.surprises[rows]) > max(_bar(self.surprises, self.ordinary), 2 * following)
        return bool(jump and self.switched[rows].mean() < 0.5) or self.lead_to_the_start(rows)

    def lead_to_the_start(self, rows: np.ndarray) -> bool:
        return _only_there(self.to_the_start, rows, self.ordinary, most=0.6)


def _only_there(true: np.ndarray, rows: np.ndarray, ordinary: np.ndarray, most: float) -> bool:
    """Whether all `rows` are `true`, and too few of the ordinary ones for that to be chance."""
    share = (true[ordinary].sum() + 1) / (ordinary.sum() + 1)
    return bool(true[rows].all() and share < most and share ** rows.sum() < 0.005)
