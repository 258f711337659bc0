"""How the columns that move only with the object, such as its angles and spins, behave in a mirror.

A few dozen pushes are too little for a search among all products. But such a column follows the direction of
the push or of its torque, or it is the rate of another such column, so a short list of terms will do.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from dynuq.discovery.evidence import Evidence
from dynuq.discovery.regression import standard_errors

_CERTAIN = 1e6
_STAYS = 0.025  # a column's size at rest, as a share of its step in motion
_SLOW = 0.6  # the correlation of its values before and after a step
_PIECE = 4  # rows, which count as one observation
_SCALES = (0.5, 3.0)  # of a column's mean size: the small changes are many, and the large ones are clear
_PUSH, _LIFT, _RATE = 2.0, 2.3, 2.5  # standard errors that the best of each kind's terms has by chance

_Terms = list[tuple[int, np.ndarray]]  # each one's columns as bits, and its values [B]


def passengers(evidence: Evidence) -> list[int]:
    """The columns that rest whenever the object does, apart from its position."""
    task = evidence.features.task
    if not task.effector_position:
        return []
    moving, resting = (np.abs(evidence.changes[rows]) for rows in _moving_and_resting(evidence))
    if not (len(moving) and len(resting)):
        return []
    own = moving.mean(0) > np.maximum(30 * np.quantile(resting, 0.6, axis=0), 10 * resting.mean(0))
    found = np.flatnonzero(own & evidence.varies[: len(own)]).tolist()
    return [k for k in found if k not in (*task.object_position, *task.derived)]


def passenger_equations(evidence: Evidence, columns: list[int], bits: Sequence[int]) -> dict[int, float]:
    """Among these columns and the object's, each with its squared standard errors beyond those of chance."""
    task, data = evidence.features.task, evidence.data
    rows, resting = _moving_and_resting(evidence)
    changes, after = evidence.changes[rows], data.next_observations[rows].astype(np.float64)
    left = np.abs(data.next_observations[resting]).mean(0) / np.abs(changes).mean(0).clip(min=1e-30)
    angles = [k for k in columns if left[k] > _STAYS]  # a speed falls back to zero, and an angle stays
    changes[:, angles] = (changes[:, angles] + np.pi) % (2 * np.pi) - np.pi
    # An angle falls back too, if the object has never tipped over that way.
    before = after - changes
    slow = [
        k
        for k in columns
        if k in angles or (len(angles) < 3 and _correlation(before[:, k], after[:, k]) > _SLOW)
    ]
    middle, own, other = after - changes / 2, list(task.object_position), list(task.effector_position)
    vectors = [_direction(v) for v in (changes[:, own], changes[:, other], after[:, own] - after[:, other])]
    pushes = [(bits[k], vector[:, axis]) for vector in vectors for axis, k in enumerate(own)]
    torques = list(_cross_products(vectors, [bits[k] for k in own]))
    weights: dict[int, float] = defaultdict(float)

    def weigh(column: int, target: np.ndarray, terms: _Terms, chance: float) -> None:
        """The terms of one equation are much alike, so only the best counts."""
        scores = [
            (standard_errors((values * target)[:, None], rows // _PIECE)[0], bit) for bit, values in terms
        ]
        for bit, square in {bit: square for square, bit in sorted((z**2, bit) for z, bit in scores)}.items():
            if square > chance**2:
                weights[bit ^ bits[column]] += square - chance**2

    for scale, k in itertools.product(_SCALES, columns):
        lifts = [(bit, v * _softened(changes[:, j], scale)) for j in own if not bits[j] for bit, v in pushes]
        for view in (changes,) if k in angles else (changes, after):
            weigh(k, _softened(view[:, k], scale), pushes + torques, _PUSH)
            weigh(k, _softened(view[:, k], scale), lifts, _LIFT)
        if k not in angles:  # a spin is a sum of the angles' changes, times sines and cosines of the others
            turning = [(bits[j], _softened(changes[:, j], scale)) for j in slow if j != k]
            for (bit, change), j in itertools.product(list(turning), angles):
                if bit != bits[j]:
                    turning += [
                        (bit, change * np.cos(middle[:, j])),
                        (bit ^ bits[j], change * np.sin(middle[:, j])),
                    ]
            weigh(k, _softened(middle[:, k], scale), turning, _RATE)
    # In space, a mirror keeps the sign of the product of three angles, and of three spins. A velocity flips
    # with its position.
    if len(own) == 3 and len(angles) == 3:
        weights[sum(bits[k] for k in angles)] += _CERTAIN
    if len(own) == 3 and len(columns) in (6, 9):
        weights[sum(bits[k] for k in (*columns, *(own if len(columns) == 9 else ())))] += _CERTAIN
    return weights


def _moving_and_resting(evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    rows, data = evidence.rows, evidence.data
    moves = evidence.features.task.moves(data.observations, data.next_observations)[rows]
    return rows[moves], rows[~moves]


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(first @ second / max(np.linalg.norm(first) * np.linalg.norm(second), 1e-30))


def _direction(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / (lengths + np.median(lengths)).clip(min=1e-30)


def _cross_products(vectors: list[np.ndarray], bits: list[int]) -> Iterator[tuple[int, np.ndarray]]:
    for u, v in itertools.combinations(vectors, 2):
        for i, j in itertools.combinations(range(len(bits)), 2):
            yield bits[i] ^ bits[j], u[:, i] * v[:, j] - u[:, j] * v[:, i]


def _softened(values: np.ndarray, scale: float) -> np.ndarray:
    """Within ±1, so that no single tumble decides."""
    return np.tanh(values / max(scale * np.abs(values).mean(), 1e-30))
