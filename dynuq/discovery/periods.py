"""Angles that count whole turns, as a joint without limits does."""

import math

import numpy as np

from dynuq.discovery.evidence import Evidence
from dynuq.discovery.regression import Basis, clearly_worse
from dynuq.discovery.terms import tamed

_SLOW = 0.3  # an angle's mean step, as a share of its standard deviation
_MOST_TESTED, _MOST_ADDED = 6, 3
_OTHER_FREQUENCIES = (0.62, 1.38)
_CLEAR_GAIN, _NO_GAIN = 0.5, 0.1  # shares of a target's squared error


def find_periods(evidence: Evidence) -> dict[int, float]:
    values, changes = evidence.columns(evidence.trials[0])
    spans, slow = np.ptp(values, axis=0), np.abs(changes).mean(0) < _SLOW * values.std(0)
    widest = (-spans[: evidence.features.observation_size]).argsort().tolist()
    columns = [
        k for k in widest if spans[k] > math.tau and slow[k] and k not in evidence.features.task.circles
    ]
    return {k: math.tau for k in columns[:_MOST_TESTED] if _repeats(evidence, k)}


def _repeats(evidence: Evidence, column: int) -> bool:
    """Whether its waves predict unseen rows better than other waves do, and its value adds nothing."""
    trial = evidence.trials[0]
    values, changes = evidence.columns(trial)
    angle, targets = values[:, [column]], tamed(changes[:, list(evidence.features.columns)])
    others = np.delete(values, column, axis=1)
    others = np.column_stack([np.ones(len(others)), tamed(others - others.mean(0))])
    # The next link of an arm points along the sum of two angles.
    added = np.pad(values[:, [k for k in evidence.turning if k != column][:_MOST_ADDED]], ((0, 0), (1, 0)))

    def errors(frequency: float, *more: np.ndarray) -> np.ndarray:
        phases = frequency * angle + added
        factors = np.hstack([np.ones_like(angle), np.sin(phases), np.cos(phases), *more])
        terms = (factors[:, :, None] * others[:, None]).reshape(len(others), -1)
        return (Basis(terms, np.zeros(terms.shape[1], bool)).predicted(targets, trial) - targets) ** 2

    own = errors(1.0)
    if not all(clearly_worse(errors(other), own, trial, _CLEAR_GAIN) for other in _OTHER_FREQUENCIES):
        return False
    return not clearly_worse(own, errors(1.0, tamed(angle - angle.mean())), trial, _NO_GAIN)
