"""Error bars from resampling whole episodes, since an episode's transitions are not independent."""

import math

import numpy as np

from dynuq.transitions import Transitions

REPLICATES = 1000

_FEWEST_EPISODES = 10
_BLOCKS = 20


def episode_numbers(data: Transitions) -> np.ndarray:
    """[B]: each row's episode or, if there are too few, its block of neighbouring rows."""
    timeline, lengths = data.in_time()
    if len(lengths) < _FEWEST_EPISODES:
        numbers = np.arange(len(data)) * min(_BLOCKS, len(data)) // len(data)
    else:
        numbers = np.repeat(np.arange(len(lengths)), lengths)
    return numbers[np.argsort(timeline)]


def resampled_means(values: np.ndarray, episodes: np.ndarray, seed: int) -> np.ndarray:
    """[K, B] -> [K, replicates]. The same episodes and seed give the same resamples, for paired tests."""
    _, episodes, sizes = np.unique(episodes, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return np.full((len(values), REPLICATES), math.nan)
    sums = np.stack([sizes, *(np.bincount(episodes, row) for row in values)])
    rng = np.random.default_rng(seed)
    draws = (rng.integers(len(sizes), size=len(sizes)) for _ in range(REPLICATES))
    with np.errstate(invalid="ignore"):
        totals = np.stack([sums.take(drawn, axis=1).sum(1) for drawn in draws], axis=1)
    return totals[1:] / totals[0]


def interval(replicates: np.ndarray) -> tuple[float, float]:
    """The central 95%."""
    low, high = np.quantile(replicates, (0.025, 0.975), method="nearest")
    return float(low), float(high)
