"""A run records its rows by their numbers, so its source must be read as it was when the run was trained.

Earlier releases took a file's rows as they stood: they sorted none, left no reset or padding out, cut only
at long steps of the clock, and read LeRobot's `observation.state` alone.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from dynuq.errors import InputError
from dynuq.formats.columns import ColumnReader, beside, choose_columns
from dynuq.formats.files.readers import as_table, opened
from dynuq.formats.layout import Layout, lerobot_states
from dynuq.formats.sources import expand
from dynuq.formats.steps.clock import find_clock
from dynuq.formats.steps.ends import discontinued, find_ends, read_marks, with_breaks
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
    with opened(path, Layout()) as (content, *_):
        layout = Layout(obs=lerobot_states(content.names)[:1], time=time)
        return _row_by_row(as_table(content, layout), layout)


def _row_by_row(table: ColumnReader, layout: Layout) -> Transitions:
    chosen = choose_columns(table.names, layout)
    states = beside([table.numbers(name) for name in chosen.obs])
    clock = find_clock(table, layout, [name for name in table.names if name not in chosen.names])
    end_of_file = np.arange(len(states)) == len(states) - 1
    ends = find_ends(read_marks(table, chosen.roles, {"clock": clock}), end_of_file, layout, needed=False)
    if chosen.next_obs:
        after = beside([table.numbers(name) for name in chosen.next_obs])
        return as_stored(table, chosen, states, after, with_breaks(ends, discontinued(states, after)))
    gaps = _long_steps(np.diff(clock.times), ends.last) if clock else np.zeros_like(ends.last)
    ends = ends._replace(last=ends.last | gaps)
    return paired(table, chosen, states, ends, ends.terminal, with_moments=bool(gaps.any()))


def _long_steps(steps: np.ndarray, last: np.ndarray) -> np.ndarray:
    inside = steps[~last[:-1]]
    if not (inside > 0).any():
        return np.zeros_like(last)
    repeats = (steps == 0) & ((inside == 0).mean() < 0.2)
    return (
        np.append((steps > 1.75 * np.quantile(inside[inside > 0], 0.5, method="lower")) | repeats, False)
        & ~last
    )
