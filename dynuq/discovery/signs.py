"""Which columns can change their signs together, given equations over GF(2).

A set of columns is an integer's bits. An equation is such a set, and says that an even number of them flip.
"""

import itertools
from collections.abc import Mapping

import numpy as np

_MOST_BROKEN = 0.15  # of the weight of the equations that a flip takes part in


def likely_flips(weights: Mapping[int, float], bits: int, needed: int) -> tuple[list[int], list[int]]:
    """The flips that break little of the equations' weight, best first, and those that break none.

    Args:
        bits: The columns that may flip.
        needed: Each of the likely flips has one of these columns.
    """
    free = [1 << k for k in range(bits.bit_length()) if bits >> k & 1]
    cuts: list[int] = []  # each breaks one of the strongest independent equations, and no other of those
    for equation in sorted(weights, key=weights.__getitem__, reverse=True):
        if pivot := next((flip for flip in free if _breaks(flip, equation)), 0):
            free.remove(pivot)
            free, cuts = ([f ^ pivot if _breaks(f, equation) else f for f in own] for own in (free, cuts))
            cuts.append(pivot)

    def broken(flip: int) -> float:
        return sum(weight for equation, weight in weights.items() if _breaks(flip, equation))

    def share(flip: int) -> float:
        involved = sum(weight for equation, weight in weights.items() if flip & equation)
        return broken(flip) / involved if involved else 1.0

    def mended(flip: int) -> int:
        others = [flip ^ own for own in (*free, *cuts) if (flip ^ own) & flip & needed]
        best = min([flip, *others], key=lambda own: (broken(own), own.bit_count()))
        return flip if best == flip else mended(best)

    likely = {mended(flip) for flip in (*free, *cuts) if flip & needed and share(flip) < 2 * _MOST_BROKEN}
    ranked = sorted(likely, key=lambda flip: (share(flip), flip.bit_count(), flip))
    ranked = [flip for flip in ranked if share(flip) < _MOST_BROKEN]

    def is_compound(flip: int) -> bool:
        return any(own & flip == own and flip ^ own in likely for own in likely)

    return sorted(ranked, key=is_compound), free


def _breaks(flip: int, equation: int) -> bool:
    return bool((flip & equation).bit_count() % 2)


def completed(flip: int, columns: list[int], weights: Mapping[int, float]) -> tuple[int, float]:
    """With the signs of these columns that break the least weight, and how much more the next best do."""
    choices = np.array(list(itertools.product([0, 1], repeat=len(columns))))
    parts = np.array([[equation >> k & 1 for equation in weights] for k in columns], dtype=int)
    already = np.array([_breaks(flip, equation) for equation in weights])
    broken = (choices @ parts + already) % 2 @ np.array([*weights.values()])
    best, second = broken.argsort()[:2]
    chosen = sum(1 << k for k, flips in zip(columns, choices[best], strict=True) if flips)
    return flip | chosen, float(broken[second] - broken[best])
