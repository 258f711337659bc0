"""How far a column's values usually go, measured so that a few wrong ones do not count."""

import math
from typing import NamedTuple

import numpy as np

_FEW = 12  # values of a column that may be wrong without moving its reach
_TAIL = 48  # the farthest values of a column, which show how heavy its tail is
_CAUTION = 8  # a tail that falls as a power passes its limit with a chance of about 12 / 4⁸
_HEAVIEST = 2.0  # which puts the limit at 256 reaches
_WILD = 2.5  # reaches
_MOST_SAMPLED = 30_000  # rows that a reach is measured on


class Spread(NamedTuple):
    """Distances from each column's median.

    A value that repeats counts once, so a placeholder does not become usual by being frequent. A column
    with few distinct values, such as a flag or a sparse reward, has neither a reach nor a limit.

    Attributes:
        reach: The distance of all but the few farthest values.
        limit: The distance beyond which a value is wild. The heavier the tail, the farther out it lies.
    """

    median: np.ndarray
    reach: np.ndarray
    limit: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, levels: bool = False) -> "Spread":
        """With `levels`, a column of few distinct values reaches as far as those that are not rare."""
        sample = values[sampled_rows(len(values))].astype(np.float64)
        median = np.median(sample, axis=0)
        reach, limit = np.full((2, len(median)), math.inf)
        for column, distances in enumerate(np.abs(sample - median).T):
            if len(distinct := np.unique(distances)) > 2 * _TAIL:
                reach[column] = distinct[-_FEW]
                heaviness = min(reach[column] / distinct[-_TAIL], _HEAVIEST)
                limit[column] = reach[column] * max(_WILD, heaviness**_CAUTION)
            elif levels and len(distances) > 2 * _TAIL:
                reach[column] = np.sort(distances)[-_FEW]
                limit[column] = reach[column] * _WILD
        return cls(median, reach, limit)

    def at_least(self, reach: np.ndarray) -> "Spread":
        return Spread(self.median, np.maximum(self.reach, reach), np.maximum(self.limit, _WILD * reach))

    def distance(self, values: np.ndarray) -> np.ndarray:
        return np.abs(values - self.median)

    def is_far(self, values: np.ndarray) -> np.ndarray:
        """As `is_wild`, with no allowance for a heavy tail."""
        return self.distance(values) > _WILD * self.reach

    def is_wild(self, values: np.ndarray) -> np.ndarray:
        """Being wild makes a value worth a closer look. It does not make it wrong."""
        return self.distance(values) > self.limit


def sampled_rows(count: int) -> slice | np.ndarray:
    """At random, since a stride could meet the same steps of every episode."""
    if count <= _MOST_SAMPLED:
        return slice(None)
    return np.random.default_rng(0).integers(count, size=_MOST_SAMPLED)


def standardised(values: np.ndarray) -> np.ndarray:
    """Each column with a mean of 0 and, unless it is constant, a standard deviation of 1."""
    centred = values.astype(np.float64) - values[0]
    return (centred - centred.mean(0)) / np.where(centred.any(0), centred.std(0), 1)
