"""Numbers that a logger writes where it has no reading, told from real commands and events of that size."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dynuq.readings.bad_reading import BadReading
from dynuq.readings.spread import Spread, sampled_rows
from dynuq.readings.usual_step import UsualStep
from dynuq.steps import Steps

_NINES = (999.9, 999.99, 9999.9, 9999.99, 99999.9, *(10.0**digits - 1 for digits in range(3, 11)))
_INTEGER_LIMITS = (2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1)
_SIZES = np.array([*_NINES, *_INTEGER_LIMITS, *(10.0**digits for digits in range(6, 20))])
_CUSTOMARY, _ENORMOUS = np.union1d(_SIZES, _SIZES.astype(np.float32)), 1e20
_GAP = 3.0  # times the distance of the farthest other value
_GARBLED = 1e4  # reaches, which is more than a sensor's range
_MOST_LEVELS = 16  # of a switch, or of a sparse reward
_CHANCES = {True: 1e-4, False: 0.01}  # that a wrong value passes for real, if it is customary and if not


class Suspect(NamedTuple):
    """Values of one column that lie far from its others, and look written rather than measured.

    Attributes:
        rows: Where they stand in each array. A state has two.
        customary: They are one number, which loggers are known to write.
        among_levels: The column has few other values.
    """

    rows: dict[str, np.ndarray]
    column: int
    values: np.ndarray
    customary: bool
    among_levels: bool

    def bad_readings(self, data: Steps) -> Iterator[BadReading]:
        for array, rows in self.rows.items():
            for row in rows:
                yield BadReading.at(data, row, array, self.column, "nothing else in the data bears out")


def find_suspects(data: Steps) -> Iterator[Suspect]:
    for names in (("observations", "next_observations"), ("actions",), ("rewards",), ("desired_goals",)):
        if getattr(data, names[0]) is None:
            continue
        arrays = [np.atleast_2d(getattr(data, name).T) for name in names]
        for column in range(len(arrays[0])):
            records = np.stack([array[column] for array in arrays]).astype(np.float64)
            for values, customary, among_levels in _written_values(records, names == ("rewards",)):
                rows = [np.flatnonzero(np.isin(own, values)) for own in records]
                yield Suspect(dict(zip(names, rows, strict=True)), column, values, customary, among_levels)


def _written_values(records: np.ndarray, are_rewards: bool) -> Iterator[tuple[np.ndarray, bool, bool]]:
    """Of one column's records [arrays, B]."""
    large = np.abs(records) >= _CUSTOMARY[0]
    customary, sizes = large.copy(), np.abs(records[large])
    customary[large] = np.isin(sizes, _CUSTOMARY) | (sizes >= _ENORMOUS)
    if not len(sample := records[-1][~customary[-1]]):
        return
    sample = sample[sampled_rows(len(sample))]
    spread, distinct = Spread.of(sample[:, None]), len(np.unique(sample))
    distance = spread.distance(records)
    apart = distance > min(_GAP * distance[~customary].max(), spread.limit[0])
    for value in np.unique(records[customary & apart]):
        yield value[None], True, distinct <= _MOST_LEVELS
    garbled = large & ~customary & (distance > _GARBLED * spread.reach)
    if garbled.any():
        yield np.unique(records[garbled]), False, False
    # A column of ever new values does not repeat a whole number, though a reward may well have such a bonus.
    if distinct > len(sample) / 2 and not are_rewards:
        wild = (spread.is_far(records) & ~customary & ~garbled)[-1]
        values, counts = np.unique(records[-1][wild], return_counts=True)
        yield from ((value[None], False, False) for value in values[(counts > 1) & (values % 1 == 0)])


def is_real(suspect: Suspect, usual: UsualStep) -> bool:
    """Whether the rest of the data bears the values out, by a cause or by an effect."""
    rows, column, data, chance = suspect.rows, suspect.column, usual.data, _CHANCES[suspect.customary]
    is_nines = np.isclose(abs(suspect.values[0]), _NINES, rtol=1e-7, atol=0).any()
    if "desired_goals" in rows:
        return not suspect.customary
    if "rewards" in rows:
        ends_episodes = data.terminals[rows["rewards"]].all() and (len(rows["rewards"]) > 1 or not is_nines)
        return bool(ends_episodes) or usual.has_cause(rows["rewards"], None, chance)
    if "actions" in rows:
        column += data.observations.shape[1]
        arriving = leaving = present = rows["actions"]
    else:
        present = np.union1d(rows["observations"], rows["next_observations"])
        arriving, leaving = (np.setdiff1d(present, own) for own in rows.values())
    # A sensor that is out of range has a cause for its placeholder, but still no reading.
    among_readings = suspect.customary and not suspect.among_levels
    if among_readings and is_nines and suspect.values[0] < 0:
        return False
    if not among_readings and usual.has_cause(arriving if len(arriving) else present, column, chance):
        return True
    if len(leaving) and usual.lacks_effect(leaving, column).mean() > 0.5:
        return False
    # An effect may be too slow or too weak to show, so a switch's level stays if it is not rare.
    if suspect.among_levels and suspect.values[0] > 0 and len(present) > _MOST_LEVELS:
        return True
    return usual.has_effect(present, column, suspect.values, _CHANCES[True])
