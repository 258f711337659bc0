"""Columns whose squares add up to a constant: pairs of a sine and a cosine, and quaternions."""

import itertools
from collections.abc import Collection

import numpy as np

from dynuq.readings.spread import sampled_rows
from dynuq.tasks.screen import OFF_RADIUS, is_on_sphere
from dynuq.transitions import Transitions

_OFF_SPHERE = 0.02  # the sum of squares may vary by this share of what the steadiest of them does
_LEAST_TURN = 0.02  # radians, as a standard deviation; a shorter arc may be a straight line
_LEAST_VALUES = 16  # distinct ones; two switches make no circle
_MOST_COLUMNS, _PROBES = 400, 8


def find_sine_pairs(data: Transitions, taken: Collection[int]) -> dict[tuple[int, int], float]:
    """`{(sine, cosine): radius}`. The cosine is the one whose mean is farther from 0. Either would do."""
    columns, values = _candidates(data, taken)
    squares = values**2
    covariance = (squares - squares.mean(0)).T @ (squares - squares.mean(0))
    own = covariance.diagonal()
    near = own[:, None] + own + 2 * covariance < _OFF_SPHERE**2 * np.minimum(own[:, None], own)
    pairs: dict[tuple[int, int], float] = {}
    for places in np.argwhere(np.triu(near)):
        sine, cosine = columns[places[np.abs(values[:, places].mean(0)).argsort()]].tolist()
        radius = float(np.sqrt(np.median(squares[:, places].sum(1))))
        radius = 1.0 if abs(radius - 1) < OFF_RADIUS / 10 else radius
        if not {sine, cosine} & {*sum(pairs, ())} and _turns(data, [sine, cosine], radius):
            pairs[sine, cosine] = radius
    return pairs


def find_quaternions(data: Transitions, taken: Collection[int]) -> list[tuple[int, ...]]:
    """Sets of four columns. Which of them is w shows only in their rates."""
    from scipy.spatial import KDTree

    columns, values = _candidates(data, taken)
    small = np.abs(values).max(0, initial=0) < 1 + OFF_RADIUS
    columns, squares = columns[small], values[:, small] ** 2
    if len(columns) < 4:
        return []
    # Two pairs of columns are looked for whose squares' variations cancel in some random sums of rows.
    probes = (squares - squares.mean(0)).T @ np.random.default_rng(0).normal(size=(len(squares), _PROBES))
    halves = np.transpose(np.triu_indices(len(columns), 1))
    sums, means = probes[halves].sum(1), squares.mean(0)[halves].sum(1, keepdims=True)
    points = np.hstack([sums / np.sqrt(len(squares)), means - 0.5])
    distances, nearest = KDTree(points).query(-points, distance_upper_bound=4 * OFF_RADIUS)
    found: list[tuple[int, ...]] = []
    for first in itertools.takewhile(lambda k: distances[k] < np.inf, distances.argsort()):
        places = np.union1d(halves[first], halves[nearest[first]])
        own = tuple(columns[places].tolist())
        steady = squares[:, places].sum(1).std() < 5 * _OFF_SPHERE * squares[:, places].std(0).min()
        if len(own) == 4 and steady and not {*own} & {*sum(found, ())} and _turns(data, list(own), 1.0):
            found.append(own)
    return sorted(found)


def _candidates(data: Transitions, taken: Collection[int]) -> tuple[np.ndarray, np.ndarray]:
    """Columns, and their values in some rows. An episode's first state may lie off the sphere."""
    sample = data.next_observations[sampled_rows(len(data))].astype(np.float64)
    distinct = (np.diff(np.sort(np.abs(sample), axis=0), axis=0) > 0).sum(0)
    columns = np.setdiff1d(np.flatnonzero(distinct >= _LEAST_VALUES), list(taken)).astype(int)
    if len(columns) > _MOST_COLUMNS:
        columns = columns[:0]
    return columns, sample[:, columns]


def _turns(data: Transitions, columns: list[int], radius: float) -> bool:
    values = data.next_observations[:, columns].astype(np.float64)
    return is_on_sphere(values, radius) and float(np.linalg.norm(values.std(0))) > _LEAST_TURN * radius
