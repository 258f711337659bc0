"""Columns that are known exactly: the differences of two others, and a goal environment's achieved goal."""

import itertools
from collections.abc import Collection

import numpy as np

from dynuq.readings.spread import sampled_rows
from dynuq.transitions import Transitions

_ROUNDING = 1e-6  # relative, and enough for float32
_CLEARLY = 10.0  # times the rounding, by which a column must vary to take part in a difference
_PROBES = 8  # random sums of rows, in which a difference is looked for; each row then tests it
_MOST_COLUMNS = 400
_CANDIDATES, _MOST_COMBINATIONS = 3, 243  # columns for each of a goal's values, and choices among them
_LEAST_REWARDED = 5  # rows


def derived_columns(data: Transitions, kept: Collection[int]) -> dict[int, tuple[int, int]]:
    """`{k: (i, j)}` where column k is column i minus column j in every row. No column in `kept` is a k."""
    from scipy.spatial import KDTree

    sample = data.next_observations[sampled_rows(len(data))].astype(np.float64)
    sizes = np.sqrt(np.mean(sample**2, axis=0))
    varying = np.flatnonzero(np.ptp(sample, axis=0) > _CLEARLY * _ROUNDING * sizes)
    if not 3 <= len(varying) <= _MOST_COLUMNS:
        return {}
    probes = sample[:, varying].T @ np.random.default_rng(0).normal(size=(len(sample), _PROBES))
    distances, nearest = KDTree(probes).query(probes[:, None] - probes, p=np.inf)
    magnitudes = np.abs(probes).max(1)

    def holds(*columns: int) -> bool:
        values = np.vstack(
            [data.observations[:, columns], data.next_observations[:, columns]], dtype=np.float64
        )
        difference, first, second = values.T
        allowed = _ROUNDING * (np.abs(first) + np.abs(second))
        all_take_part = np.ptp(values, axis=0).min() > _CLEARLY * allowed.max()
        return bool(all_take_part and (np.abs(first - second - difference) <= allowed).all())

    near = np.argwhere(distances <= _ROUNDING * (magnitudes[:, None] + magnitudes))
    triples = (varying[[nearest[i, j], i, j]].tolist() for i, j in near)
    found = [(k, i, j) for k, i, j in triples if len({k, i, j}) == 3 and k not in kept and holds(k, i, j)]

    # k = i - j is also j = i - k. The derived one is the smaller, as a gap is beside two positions.
    derived: dict[int, tuple[int, int]] = {}
    for k, i, j in sorted(found, key=lambda triple: sizes[triple[0]] / sizes[triple[2]]):
        if k not in {*derived, *itertools.chain(*derived.values())} and not {i, j} & derived.keys():
            derived[k] = (i, j)
    return dict(sorted(derived.items()))


def achieved_goal(data: Transitions) -> tuple[int, ...]:
    """The columns whose distance from the goal decides the reward in every row, if there are such."""
    if data.desired_goals is None or data.rewards is None:
        return ()
    rewards, goals, after = data.rewards, data.desired_goals, data.next_observations
    best = (rewards >= np.quantile(rewards, 0.9)) & (rewards > rewards.min())
    if best.sum() < _LEAST_REWARDED:
        return ()
    nearest = [np.abs(after[best] - goal[:, None]).mean(0).argsort()[:_CANDIDATES] for goal in goals[best].T]
    for columns in itertools.islice(itertools.product(*nearest), _MOST_COMBINATIONS):
        distances = np.linalg.norm(after[:, columns].astype(np.float64) - goals, axis=1)
        if len({*columns}) == len(columns) and _falls_with(rewards, distances):
            return tuple(map(int, columns))
    return ()


def _falls_with(rewards: np.ndarray, distances: np.ndarray) -> bool:
    """Whether no row has a higher reward than one that is nearer."""
    ordered = rewards[np.lexsort((-rewards, distances))]
    return bool((ordered - np.minimum.accumulate(ordered) <= _CLEARLY * _ROUNDING * np.ptp(rewards)).all())
