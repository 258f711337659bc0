"""Where each row stands in its stretch of unbroken transitions."""

import numpy as np

from dynuq.steps import Steps


def steps_behind(data: Steps) -> np.ndarray:
    """[B]: how many transitions lead up to each row without a break."""
    lengths = np.diff(ends := data.stretch_ends(), prepend=0)
    return np.arange(len(data)) - np.repeat(ends - lengths, lengths)


def steps_ahead(data: Steps) -> np.ndarray:
    """[B]: how many transitions follow from each row without a break, its own included."""
    ends = data.stretch_ends()
    return np.repeat(ends, np.diff(ends, prepend=0)) - np.arange(len(data))
