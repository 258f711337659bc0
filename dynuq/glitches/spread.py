"""How far a column's values usually go, measured so that a few wrong ones do not count."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

FEW = 12  # values of a column that may be wrong without moving its reach
_TAIL = 48  # the farthest values of a column, which show how heavy its tail is
_CAUTION = 8  # a tail that falls as a power passes its limit with a chance of about 12 / 4⁸
DEVIATIONS = 6.0  # the least that a wrong reading is off by
_MOST_SAMPLED = 100_000  # rows that a reach is measured on
_WILD = 2.5  # reaches
_CHUNK = 2**14


class Spread(NamedTuple):
    """Distances from each column's median.

    A value that repeats counts once, so a placeholder does not become usual by being frequent. A column
    with few distinct values, such as a flag or a sparse reward, has no limit.

    Attributes:
        deviation: The standard deviation, with the farthest values pulled in to `reach`.
        reach: The distance of all but the few farthest values.
        limit: The distance beyond which a value is wild. The heavier the tail, the farther out it lies.
    """

    median: np.ndarray
    deviation: np.ndarray
    reach: np.ndarray
    limit: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Spread":
        sample = values[sampled_rows(len(values))].astype(np.float64)
        median = np.median(sample, axis=0)
        reach, limit = np.full((2, len(median)), math.inf)
        for column, distances in enumerate(np.abs(sample - median).T):
            if len(distinct := np.unique(distances)) > 2 * _TAIL:
                reach[column] = distinct[-FEW]
                limit[column] = reach[column] * max(_WILD, (reach[column] / distinct[-_TAIL]) ** _CAUTION)
        return cls(median, (sample - median).clip(-reach, reach).std(0), reach, limit)

    def distance(self, values: np.ndarray) -> np.ndarray:
        return np.abs(values - self.median)

    def is_wild(self, values: np.ndarray) -> np.ndarray:
        return self.distance(values) > np.maximum(self.limit, DEVIATIONS * self.deviation)


def sampled_rows(count: int) -> slice | np.ndarray:
    """At random, since a stride could meet the same steps of every episode."""
    if count <= _MOST_SAMPLED:
        return slice(None)
    return np.random.default_rng(0).integers(count, size=_MOST_SAMPLED)


def rows_where(count: int, condition: Callable[[slice], Any]) -> list[int]:
    """A piece at a time, which bounds the memory."""
    masks = [condition(slice(start, start + _CHUNK)) for start in range(0, count, _CHUNK)]
    return np.flatnonzero(np.concatenate(masks)).tolist()


def cells_where(values: np.ndarray, condition: Callable[[np.ndarray], np.ndarray]) -> list[tuple[int, int]]:
    rows = rows_where(len(values), lambda rows: condition(values[rows]).any(1))
    return [(row, int(condition(values[row]).argmax())) for row in rows]
