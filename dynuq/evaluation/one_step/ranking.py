"""Whether the predicted uncertainty ranks transitions in the order of their errors."""

from typing import NamedTuple

import numpy as np


class Sparsification(NamedTuple):
    """The RMSE of the remaining transitions divided by that of all, as a growing share is removed.

    Attributes:
        by_uncertainty: With the most uncertain rows removed first.
        by_error: With the worst rows removed first, which nothing can beat.
    """

    removed: np.ndarray
    by_uncertainty: np.ndarray
    by_error: np.ndarray

    @property
    def area(self) -> float:
        """The mean gap between the two curves (AUSE). 0 is a perfect ranking."""
        return float(np.mean(self.by_uncertainty - self.by_error))


def sparsification(squared_errors: np.ndarray, uncertainty: np.ndarray) -> Sparsification:
    """Both curves, from each transition's squared error [B] and uncertainty [B]."""
    removed = np.arange(100) / 100
    kept = len(squared_errors) - (removed * len(squared_errors)).astype(int)

    def curve(in_order: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):  # no error at all
            return np.sqrt(np.cumsum(in_order)[kept - 1] / kept / in_order.mean())

    return Sparsification(
        removed, curve(squared_errors[np.argsort(uncertainty)]), curve(np.sort(squared_errors))
    )
