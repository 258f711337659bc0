"""A run records its rows by their numbers, so its source must be read as it was when the run was trained.

Earlier releases took a file's rows as they stood: they sorted none, left no reset or padding out, cut only
at long steps of the clock, and read LeRobot's `observation.state` alone.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from dynuq.errors import InputError
from dynuq.formats.columns.layout import LEROBOT_STATES, Layout, matching
from dynuq.formats.columns.table import Table
from dynuq.formats.files.readers import read_file
from dynuq.formats.sources import expand
from dynuq.formats.steps.clock import find_clock
from dynuq.formats.steps.ends import discontinued, find_ends, read_marks
from dynuq.formats.steps.order import Log
from dynuq.formats.steps.pairs import as_stored, paired
from dynuq.transitions import Transitions


def as_trained_on(path: Path, fingerprint: str) -> Transitions | None:
    """The file's transitions under the earlier reading that has this fingerprint, if one has."""
    for time in ("", "none"):
        with suppress(InputError):
            data = Transitions.join([_read(file, time) for file in expand(path)])
            for reading in (data, data.with_known_next()):
                if reading.fingerprint() == fingerprint:
                    return reading
    return None


def without_goal_apart(data: Transitions) -> Transitions | None:
    """Earlier releases left out state that only `achieved_goal` holds. None if the data has no such state."""
    if not ((task := data.task) and task.goal_apart and (space := task.observation_space)):
        return None
    own = slice(-len(task.achieved_goal))
    space = replace(space, low=space.low[own], high=space.high[own])
    names = task.observation_names[own]
    task = replace(task, goal_apart=False, achieved_goal=(), observation_space=space, observation_names=names)
    return data.replace(
        observations=data.observations[:, own], next_observations=data.next_observations[:, own], task=task
    )


def _read(path: Path, time: str) -> Transitions:
    file = read_file(path, Layout())[0]
    table = Table(file, Layout(obs=tuple(matching(file.names, *LEROBOT_STATES)[:1]), time=time))
    states = table.numbers(table.chosen.obs)
    never = np.zeros(len(states), dtype=bool)
    log = Log(table, find_clock(table), states, recordings=never)
    marks = {role: mark for role, mark in read_marks(log).items() if role != "counter"}
    if table.chosen.next_obs:
        after = table.numbers(table.chosen.next_obs)
        return as_stored(log, after, find_ends(log, marks, discontinued(states, after)))
    ends = find_ends(log, marks, apart=never)
    gaps = _long_steps(np.diff(log.clock.times), ends.last) if log.clock else never
    return paired(log, ends, ends.terminal, gaps)


def _long_steps(steps: np.ndarray, last: np.ndarray) -> np.ndarray:
    inside = steps[~last[:-1]]
    if not (inside > 0).any():
        return np.zeros_like(last)
    repeats = (steps == 0) & ((inside == 0).mean() < 0.2)
    usual = np.quantile(inside[inside > 0], 0.5, method="lower")
    return np.append((steps > 1.75 * usual) | repeats, False) & ~last
