"""Whether some data can show what its actions do."""

import math

import numpy as np

from dynuq.task import Task
from dynuq.transitions import Transitions

_MOST_ROWS, _LEAST_ROWS_A_COLUMN = 10_000, 10
_LEAST_FREE = 1e-3  # of an action's variance


def poor_actions(task: Task, data: Transitions) -> str | None:
    """A warning, if an action is constant, or follows linearly from the observation and the other actions."""
    chosen = slice(None, None, math.ceil(len(data) / _MOST_ROWS))
    obs, actions = (standardised(values[chosen]) for values in (data.observations, data.actions))
    if len(obs) < _LEAST_ROWS_A_COLUMN * (obs.shape[1] + actions.shape[1]):
        return None
    names = task.action_names or [f"action_{k}" for k in range(actions.shape[1])]
    causes = []
    for k, name in enumerate(names):
        others = [obs, np.delete(actions, k, axis=1)]
        if (data.actions[:, k] == data.actions[0, k]).all():
            causes.append(f"{name} never changes")
        elif actions[:, k].any() and unexplained(others, actions[:, k])[0] < _LEAST_FREE:
            causes.append(f"{name} follows from the observation{' and the other actions' * (len(names) > 1)}")
    if not causes:
        return None
    return (
        f"the training actions are too poor to show their effect: {'; '.join(causes)}.\n"
        "The model cannot be trusted under other actions. Record with independent noise added to each."
    )


def standardised(values: np.ndarray) -> np.ndarray:
    centred = values.astype(np.float64) - values[0]
    return (centred - centred.mean(0)) / np.where(centred.any(0), centred.std(0), 1)


def unexplained(inputs: list[np.ndarray], targets: np.ndarray) -> tuple[np.ndarray, int]:
    """Each target's mean squared residual, and the inputs' rank."""
    weights, _, rank, _ = np.linalg.lstsq(matrix := np.hstack(inputs), targets, rcond=1e-6)
    return np.mean((targets - matrix @ weights) ** 2, axis=0), int(rank)
