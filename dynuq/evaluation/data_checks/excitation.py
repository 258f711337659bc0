"""Whether some data can show what its actions do.

It cannot if an action follows from the observations: the effect of the one then passes for that of the other.
"""

import math
from itertools import compress

import numpy as np

from dynuq._support.blas import single_blas_thread
from dynuq.evaluation.data_checks.imitation import can_imitate
from dynuq.readings.spread import standardised
from dynuq.stretches import steps_behind
from dynuq.task import Task
from dynuq.transitions import Transitions

_MOST_ROWS, _LEAST_ROWS_A_COLUMN = 3000, 10
_LEAST_FREE = 1e-3  # of an action's variance, beside a linear function
_LONGEST_DELAY, _MOST_PAST_COLUMNS = 20, 200


@single_blas_thread
def poor_actions(task: Task, data: Transitions) -> str | None:
    """A warning, if an action is constant, or follows from the other actions and the recent observations."""
    rows = np.arange(0, len(data), math.ceil(len(data) / _MOST_ROWS))
    obs, actions = (standardised(values[rows]) for values in (data.observations, data.actions))
    if not actions.size or len(obs) < _LEAST_ROWS_A_COLUMN * (obs.shape[1] + actions.shape[1]):
        return None
    names = task.action_names or [f"action_{k}" for k in range(actions.shape[1])]
    causes = dict.fromkeys(np.flatnonzero(np.ptp(data.actions * 1.0, axis=0) == 0).tolist(), "never changes")
    varying, beyond = np.flatnonzero(actions.any(0)).tolist(), actions - obs @ _weights(obs, actions)[0]
    for k in varying:
        if beyond[:, k].var() < _LEAST_FREE:
            causes[k] = "follows from the observation"
        elif unexplained([np.delete(beyond, k, axis=1)], beyond[:, k])[0] < _LEAST_FREE:
            causes[k] = "follows from the observation and the other actions"
    if left := [k for k in varying if k not in causes]:
        causes |= _of_a_controller(data, rows, left)
    if not causes:
        return None
    found = "; ".join(f"{names[k]} {causes[k]}" for k in sorted(causes))
    return (
        f"the training actions are too poor to show their effect: {found}.\n"
        "The model cannot be trusted under other actions. Record with independent noise added to each."
    )


def _of_a_controller(data: Transitions, rows: np.ndarray, columns: list[int]) -> dict[int, str]:
    """Those of these actions that are linear in the past, or any function of one recent observation."""
    behind, width = steps_behind(data)[rows], data.observations.shape[1] + data.actions.shape[1]
    most_columns = min(_MOST_PAST_COLUMNS, len(rows) // 2 // _LEAST_ROWS_A_COLUMN)
    delay = max(min(_LONGEST_DELAY, int(np.median(behind)), most_columns // width - 1), 0)
    recent = np.concatenate([rows[behind >= delay] - back for back in range(delay + 1)])
    obs, actions = (
        np.split(standardised(each[recent]), delay + 1) for each in (data.observations, data.actions)
    )
    now, causes = actions[0][:, columns], {}
    if delay:
        # A slow or a held input is known from its own past, and is no feedback for that.
        new, left = (unexplained(inputs, now)[0] for inputs in (actions[1:], actions[1:] + obs))
        for k in np.flatnonzero((new > _LEAST_FREE) & (left < _LEAST_FREE * new)).tolist():
            causes[columns[k]] = "follows from earlier observations"
    delays = np.argmin([unexplained([each], now)[0] for each in obs], axis=0)
    for back in sorted({0, *delays.tolist()}):
        tried = [k for k, column in enumerate(columns) if column not in causes and back in (0, delays[k])]
        previous = actions[1][:, columns][:, tried] if delay else None
        for k in compress(tried, can_imitate(obs[back], now[:, tried], previous)):
            causes[columns[k]] = f"follows from {'an earlier' if back else 'the'} observation"
    return causes


def unexplained(inputs: list[np.ndarray], targets: np.ndarray) -> tuple[np.ndarray, int]:
    """Each target's mean squared residual, and the inputs' rank."""
    weights, rank = _weights(matrix := np.hstack(inputs), targets)
    return np.mean((targets - matrix @ weights) ** 2, axis=0), rank


def _weights(inputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, int]:
    weights, _, rank, _ = np.linalg.lstsq(inputs.T @ inputs, inputs.T @ targets, rcond=1e-12)
    return weights, int(rank)
