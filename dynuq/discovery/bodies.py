"""An object that rests until it is touched, the effector that touches it, and the lengths between them."""

from dataclasses import replace

import numpy as np

from dynuq.physics import Physics, Scale
from dynuq.task import Task
from dynuq.transitions import Transitions

_STILL = 0.005  # of the object's long steps
_LEAST_RESTING = 0.2  # share of the rows
_LEAST_PUSHES = 3  # rows
_NEARER = 0.6  # than by chance, is an effector to the object that it pushes
_SAME_WAY = 0.5  # the weight of moving as the object does, beside being near it
_SLOW = 0.8  # a position's step, as a share of its standard deviation; a velocity's is larger
_LEVEL = 0.1  # of the effector's step, within which all episodes start at one height
_GAP_SIZES = (0.5, 1.5, 6.0)  # in steps of the effector: a touch, an approach, and the way there
_SUNK, _FALLEN = 0.7, 3.0  # likewise


def with_bodies(task: Task, data: Transitions) -> Task:
    """With the achieved goal as its object if that mostly waits to be moved, and with the effector."""
    position = list(task.object_position or task.achieved_goal)
    if not position or task.effector_position:
        return task
    steps = np.abs(_changes(data)[:, position]).max(1)
    if task.object_position:
        still = task.moving_above
    else:
        still = float(f"{_STILL * np.quantile(steps, 0.999):.1g}") or task.moving_above
    effector = _effector(task, data, position, steps, still)
    if task.object_position or not (effector or (steps <= still).mean() > 1 - _LEAST_RESTING):
        return replace(task, effector_position=effector)
    stated = task.moving_above != Task.moving_above
    still = task.moving_above if stated else still
    return replace(task, object_position=position, effector_position=effector, moving_above=still)


def _effector(
    task: Task, data: Transitions, position: list[int], steps: np.ndarray, still: float
) -> tuple[int, ...]:
    """The positions that move while the object rests, and are near it whenever it gains speed."""
    from scipy.optimize import linear_sum_assignment

    after, changes = data.next_observations.astype(np.float64), np.abs(_changes(data))
    resting = steps <= max(still, np.quantile(steps, _LEAST_RESTING))
    usual = np.median(changes[resting], axis=0)
    free = (usual > max(still, 10 * np.median(steps[resting]))) & (changes.mean(0) < _SLOW * after.std(0))
    free[[*position, *task.derived]] = False
    columns, places = np.flatnonzero(free), np.median(after[:, position], axis=0)
    low, high = after[:, columns].min(0), after[:, columns].max(0)
    reaches = np.abs(places[:, None] - (low + high) / 2) < high - low  # [the object's columns, candidates]
    if not reaches.any(1).all() or len(columns) < len(position):
        return ()
    if (reaches.sum(1) == 1).all() and reaches.sum(0).max() == 1:
        return tuple(columns[reaches.argmax(1)].tolist())

    # An object may settle in an episode's first step, with nothing near it.
    pushed = np.roll(data.continues(), 1) & (steps > 10 * still) & (steps > 1.2 * np.roll(steps, 1))
    if pushed.sum() < _LEAST_PUSHES:
        return ()
    there = after[pushed][:, position, None]
    anywhere = np.quantile(after[:, columns], np.linspace(0.05, 0.95, 10), axis=0)
    gaps = np.median(np.abs(there - after[pushed][:, None, columns]), axis=0)
    nearness = gaps / np.abs(there - anywhere[:, None, None]).mean((0, 1))
    # One encounter may lie near the wrong axis by chance. The object also goes the way that it is pushed.
    signs = np.sign(_changes(data)[pushed])
    agreement = signs[:, position].T @ signs[:, columns] / pushed.sum()
    haste = changes[:, columns].mean(0) / after[:, columns].std(0)  # a velocity's is larger than a position's
    chosen = linear_sum_assignment(np.where(reaches, nearness - _SAME_WAY * agreement + haste, 1e6))
    near = reaches[chosen].all() and nearness[chosen].mean() < _NEARER
    return tuple(columns[chosen[1]].tolist()) if near else ()


def contact_physics(task: Task, data: Transitions) -> Physics:
    """The lengths at which a touch is decided, and the height below which the object has fallen for good."""
    if not task.effector_position:
        return Physics()
    step, pairs = (
        effector_step(task, data),
        dict(zip(task.object_position, task.effector_position, strict=True)),
    )
    scales = [
        Scale([own], _rounded(size * step), relative_to=other)
        for size in _GAP_SIZES
        for own, other in pairs.items()
    ]
    workspace: dict[int, tuple[float | None, float | None]] = {}
    for column, level in resting_levels(task, data).items():
        scales += [Scale([pairs[column]], _rounded(step), level), Scale([column], _rounded(step / 2), level)]
        for side in (-1, 1):
            before, after = (
                side * (x[:, column] - level) for x in (data.observations, data.next_observations)
            )
            goals = data.desired_goals if column in task.achieved_goal else None
            wanted = (
                0 if goals is None else (side * (goals[:, task.achieved_goal.index(column)] - level)).max()
            )
            returns = (before > _FALLEN * step) & (after < _FALLEN * step)
            if after.max() > 2 * _FALLEN * step and wanted < _SUNK * step and not returns.any():
                bound = level + side * _rounded(_SUNK * step)
                workspace[column] = (bound, None) if side < 0 else (None, bound)
    return Physics(scales=[*scales, *_speed_scales(task, data)], workspace=workspace)


def effector_step(task: Task, data: Transitions) -> float:
    """How far the effector goes along an axis in one of its longest steps."""
    return float(np.quantile(np.abs(_changes(data)[:, task.effector_position]).max(1), 0.99))


def resting_levels(task: Task, data: Transitions) -> dict[int, float]:
    """The object's columns that have one value at the start of nearly every episode, such as its height."""
    starts, levels = episode_starts(data), {}
    for column in task.object_position:
        level = float(np.median(starts[:, column]))
        if np.quantile(np.abs(starts[:, column] - level), 0.75) < _LEVEL * effector_step(task, data):
            levels[column] = level
    return levels if len(starts) > 2 and len(levels) < len(task.object_position) else {}


def episode_starts(data: Transitions) -> np.ndarray:
    return data.observations[np.append(0, data.episode_ends()[:-1])].astype(np.float64)


def _speed_scales(task: Task, data: Transitions) -> list[Scale]:
    """For the columns that are zero unless the object moves. Its rare tumbles would set their scale."""
    moves, sizes = task.moves(data.observations, data.next_observations), np.abs(data.next_observations)
    if min(moves.sum(), (~moves).sum()) < 10 * _LEAST_PUSHES:
        return []
    moving, resting = (np.quantile(sizes[rows], 0.75, axis=0) for rows in (moves, ~moves))
    usual = np.maximum(moving, 0.2 * sizes.std(0))
    return [Scale([k], _rounded(usual[k])) for k in np.flatnonzero(moving > 30 * resting).tolist()]


def _changes(data: Transitions) -> np.ndarray:
    return data.next_observations.astype(np.float64) - data.observations


def _rounded(length: float) -> float:
    return float(f"{length:.2g}")
