"""The few products of two inputs that best explain a target."""

from typing import NamedTuple

import numpy as np

BY_CHANCE = 3.5  # standard errors, which the best of some hundred useless terms has

_MOST_TERMS = 10
_EXACT = 1e-9  # of a target's mean square
_KNEE = 3.0  # root mean squares


class Term(NamedTuple):
    """The product of inputs `first` and `second`.

    Attributes:
        share: What it explains of the target's mean square, beyond the terms before it.
        evidence: In standard errors, with each piece of neighbouring rows as one observation.
    """

    first: int
    second: int
    share: float
    evidence: float


def strongest_terms(inputs: np.ndarray, targets: np.ndarray, pieces: np.ndarray) -> list[list[Term]]:
    """For each target [B, D], by orthogonal matching pursuit. One of the inputs [B, in] should be 1."""
    sizes = np.sqrt((inputs**2).T @ inputs**2)
    sizes[sizes == 0] = np.inf
    return [_pursuit(inputs, sizes, target, pieces) for target in targets.T]


def _pursuit(inputs: np.ndarray, sizes: np.ndarray, target: np.ndarray, pieces: np.ndarray) -> list[Term]:
    left, total, terms = target.copy(), target @ target, list[Term]()
    basis = np.zeros((0, len(target)))
    while len(terms) < _MOST_TERMS and left @ left > _EXACT * total:
        scores = np.abs((inputs.T * left) @ inputs) / sizes
        first, second = divmod(int(scores.argmax()), len(sizes))
        term = inputs[:, first] * inputs[:, second]
        term -= (basis @ term) @ basis
        if (length := np.linalg.norm(term)) <= _EXACT * sizes[first, second]:
            break
        term /= length
        by_piece = np.bincount(pieces, term * left)
        weight = by_piece.sum()
        terms.append(Term(first, second, weight**2 / total, abs(weight) / np.linalg.norm(by_piece)))
        left -= weight * term
        basis = np.vstack([basis, term])
    return terms


def tamed(values: np.ndarray) -> np.ndarray:
    """[B, columns] in units of their root mean squares, and logarithmic far out. Signs stay as they are."""
    for _ in range(2):  # a few wild rows set the first scale
        size = np.sqrt(np.mean(values**2, axis=0))
        values = values / np.where(size > 0, size, np.inf)
        beyond = (np.abs(values) - _KNEE).clip(min=0)
        values = values - np.sign(values) * (beyond - np.log1p(beyond))
    return values
