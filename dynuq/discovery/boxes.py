"""A body that tumbles on a floor: the least height that it reaches depends on its tilt as a box's does."""

import numpy as np

from dynuq.evaluation.cross_fit import as_doubles
from dynuq.models.components.rotations import axes
from dynuq.physics import Box
from dynuq.transitions import Transitions

_MOST_ROWS, _MOST_TRIED = 3000, 3
_LOWEST = 0.05  # the quantile of the height that is fitted
_TOUCHING, _NEAR = 0.05, 0.2  # of the box's mean half size
_TILTED, _ON_A_FACE = 0.95, 0.99  # the cosine between the vertical and the body's nearest axis
_LEAST_TOUCHING = 20  # rows
_MOST_SUNK = 0.05  # of the rows


def find_box(data: Transitions, quaternion: tuple[int, ...], heights: list[int]) -> Box | None:
    """Fitted to one half of the rows, and judged on the other. `heights` are the columns that may be one."""
    chosen = np.sort(np.random.default_rng(0).permutation(len(data))[:_MOST_ROWS])
    rows = data.next_observations[chosen].astype(np.float64)
    tilts, half = axes(as_doubles(rows[:, quaternion])).abs().numpy(), len(rows) // 2
    terms = np.pad(tilts, ((0, 0), (0, 0), (0, 1)), constant_values=1)  # [B, up, 4]
    tried: list[tuple[float, int, int, float]] = []
    for up in range(3):
        if (tilts[:half, up] > _ON_A_FACE).sum(0).min() < _LEAST_TOUCHING:
            continue  # a size shows only if the box has lain on that face
        weights = np.linalg.lstsq(terms[:half, up], rows[:half, heights])[0]
        left = (rows[:half, heights] - terms[:half, up] @ weights).std(0) / rows[:half, heights].std(0)
        tried += zip(left, [up] * len(heights), heights, np.sign(weights[:3].sum(0)), strict=True)
    for _, up, height, sign in sorted(tried)[:_MOST_TRIED]:
        weights = _lower_bound(terms[:half, up], sign * rows[:half, height])
        gaps = sign * rows[half:, height] - terms[half:, up] @ weights
        if (weights[:3] > 0).all() and _is_a_floor(gaps / weights[:3].mean(), tilts[half:, up]):
            *half_sizes, floor = (sign * weights).tolist()
            return Box(quaternion, height, up, half_sizes, floor)  # type: ignore[arg-type]
    return None


def _lower_bound(terms: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """The lowest rows are impacts that sink in, so the weights are fitted again to all rows near those."""
    weights = _quantile_fit(terms, heights, _LOWEST)
    near = heights - terms @ weights < _NEAR * weights[:3].mean()
    return _quantile_fit(terms[near], heights[near], 0.5) if near.sum() > _LEAST_TOUCHING else 0 * weights


def _quantile_fit(terms: np.ndarray, values: np.ndarray, share: float) -> np.ndarray:
    """The weights of a quantile regression, through its dual problem."""
    from scipy.optimize import linprog

    zeros, unit = np.zeros(terms.shape[1]), values.std() or 1.0
    result = linprog(-values / unit, A_eq=terms.T, b_eq=zeros, bounds=(share - 1, share))
    return -unit * result.eqlin.marginals if result.success else zeros


def _is_a_floor(gaps: np.ndarray, tilts: np.ndarray) -> bool:
    """Hardly any row lies below it, and far more of the tilted ones lie on it than just above."""
    tilted = gaps[tilts.max(1) < _TILTED] / _TOUCHING
    on, above = ((np.abs(tilted - middle) < 1).sum() for middle in (0, 3))
    return bool(on >= max(_LEAST_TOUCHING, 3 * above) and np.mean(gaps < -2 * _TOUCHING) < _MOST_SUNK)
