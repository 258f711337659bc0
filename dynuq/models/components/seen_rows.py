"""Hashes of some of a dataset's rows, by which a model recognises rows that it has seen."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from dynuq.transitions import Transitions

NOTABLE_SHARE = 0.01
"""Of shared rows. Fewer hardly move a score, and a state at rest may repeat by itself."""
_MOST_HASHES = 8192
_CHUNK = 2**14


@dataclass(frozen=True, eq=False)
class RowSample:
    """The smallest hashes of a set of rows, sorted.

    A hash is as good as a random number, so they are a random sample. Unlike any other sample, it says
    of a row elsewhere whether it would have been drawn (Broder, 1997).
    """

    hashes: np.ndarray

    @classmethod
    def of(cls, data: Transitions) -> Self:
        return cls(_smallest(_hashes(data)))

    @classmethod
    def union(cls, samples: Iterable["RowSample"]) -> Self:
        return cls(_smallest(np.concatenate([sample.hashes for sample in samples])))

    @property
    def is_whole(self) -> bool:
        """Whether the set was small enough for all of its rows to be in the sample."""
        return len(self.hashes) < _MOST_HASHES

    def holds(self, data: Transitions) -> np.ndarray:
        """[B]: true for the rows that are in the sample."""
        return np.isin(_hashes(data), self.hashes)

    def share_of(self, data: Transitions) -> float:
        """The share of `data`'s rows that are in the set. For a set of over 8,192 rows it is an estimate."""
        hashes = _hashes(data)
        if not self.is_whole:
            hashes = hashes[hashes <= self.hashes[-1]]
        return float(np.isin(hashes, self.hashes).mean()) if len(hashes) else 0.0


def _smallest(hashes: np.ndarray) -> np.ndarray:
    return np.unique(hashes)[:_MOST_HASHES]


def _hashes(data: Transitions) -> np.ndarray:
    """[B] in int64. Model files hold these, so they must never change. Equal numbers give equal hashes."""
    arrays = (data.observations, data.actions, data.next_observations)
    places = _mixed(np.arange(1, 1 + sum(array.shape[1] for array in arrays), dtype=np.uint64))
    sums = []
    for start in range(0, len(data), _CHUNK):
        values = np.hstack([array[start : start + _CHUNK] for array in arrays], dtype=np.float64)
        values += 0.0  # turns -0 into 0
        sums.append(_mixed(values.view(np.uint64) + places).sum(1))
    return np.concatenate(sums).view(np.int64)


def _mixed(bits: np.ndarray) -> np.ndarray:
    """The last stage of SplitMix64, in which every bit affects every other."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))
