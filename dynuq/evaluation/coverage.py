"""Whether intervals hold the share of targets that they claim.

The input is the probability integral transform (PIT): the predicted chance of a value below the target.
"""

import numpy as np

LEVELS = (0.5, 0.9, 0.95)


def reliability(pit: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The share of targets inside the central interval of each level."""
    return np.searchsorted(np.sort(np.abs(2 * pit - 1), axis=None), levels, side="right") / pit.size


def calibration_error(pit: np.ndarray) -> float:
    """The mean gap between a central interval's level and what it holds, over 100 levels."""
    levels = np.linspace(0, 1, 100)
    return float(np.abs(reliability(pit, levels) - levels).mean())


def pit_histogram(pit: np.ndarray, bins: int) -> np.ndarray:
    """Densities of equal bins on [0, 1]. An honest model's are all 1."""
    return np.histogram(pit.clip(0, 1), bins, range=(0, 1))[0] * bins / pit.size
