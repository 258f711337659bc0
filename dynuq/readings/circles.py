"""Columns that wrap around, such as a heading or an encoder's count."""

import math
from collections.abc import Mapping

import numpy as np

from dynuq.readings.spread import sampled_rows, standardised
from dynuq.steps import Steps

Circles = Mapping[int, tuple[float, float]]
"""For each such column, the two bounds that are one and the same place."""

_PERIODS = sorted([math.tau, 360.0, *(2.0**bits for bits in range(8, 25))])
_ROUNDING = 1e-3  # of a period, by which a logged value may pass a bound
_LONGEST_STEP = 1 / 3  # of a period; with longer ones, nothing shows which way the column went
_LEAST_VALUES = 16  # distinct ones; a switch between 0 and 255 is no circle


def shortest(changes: np.ndarray, circles: Circles) -> np.ndarray:
    """[..., O], changed in place: these columns' changes are taken the short way round."""
    for column, (low, high) in circles.items():
        changes[..., column] -= (high - low) * np.round(changes[..., column] / (high - low))
    return changes


def possible_circles(data: Steps) -> dict[int, tuple[float, float]]:
    """Columns that jump from one end of a usual period to the other. Some values may be bad readings."""
    found: dict[int, tuple[float, float]] = {}
    lowest, highest = np.quantile(data.observations[sampled_rows(len(data))], [0.02, 0.98], axis=0)
    for column in range(data.observations.shape[1]):
        before, after = (
            each[:, column].astype(np.float64) for each in (data.observations, data.next_observations)
        )
        sizes = np.abs(after - before)
        longest = sizes.max()
        for period in (each for each in _PERIODS if longest > (1 - _LONGEST_STEP) * each):
            for low in (-period / 2, 0.0):
                bounds = (low, low + period)
                if _is_within(lowest[column], bounds) and _is_within(highest[column], bounds):
                    inside = _is_within(before, bounds) & _is_within(after, bounds)
                    if (sizes[inside] > (1 - _LONGEST_STEP) * period).any():
                        found.setdefault(column, bounds)
    return found


def find_circles(data: Steps) -> dict[int, tuple[float, float]]:
    """The columns of sound rows whose jumps, taken the short way round, are steps like any other."""
    possible = possible_circles(data)
    return {column: bounds for column, bounds in possible.items() if _goes_round(data, column, bounds)}


def _goes_round(data: Steps, column: int, bounds: tuple[float, float]) -> bool:
    before, after = (
        each[:, column].astype(np.float64) for each in (data.observations, data.next_observations)
    )
    if not (_is_within(before, bounds) & _is_within(after, bounds)).all():
        return False
    period, steps = bounds[1] - bounds[0], shortest((after - before)[:, None], {0: bounds})[:, 0]
    jumps = np.flatnonzero(np.abs(after - before) > period / 2)
    others = np.setdiff1d(np.arange(len(data))[sampled_rows(len(data))], jumps)
    if len(others) < _LEAST_VALUES or len(np.unique(before[others])) < _LEAST_VALUES:
        return False
    rows = np.append(others, jumps)
    inputs = standardised(np.hstack([data.observations[rows], data.actions[rows]]))
    inputs = np.pad(inputs, ((0, 0), (0, 1)), constant_values=1)
    weights = np.linalg.lstsq(inputs[: len(others)], steps[others], rcond=1e-6)[0]
    usual, across = np.split(np.abs(steps[rows] - inputs @ weights), [len(others)])
    allowed = 2 * np.quantile(usual, 0.999) + _ROUNDING * period
    return bool(((across <= allowed) & (np.abs(steps[jumps]) < _LONGEST_STEP * period)).mean() >= 0.8)


def _is_within(values: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    low, high = bounds
    return np.abs(values - (low + high) / 2) <= (0.5 + _ROUNDING) * (high - low)
