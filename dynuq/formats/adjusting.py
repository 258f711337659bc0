"""What `--angles` and `--every` do to transitions that have been read."""

import math
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dynuq.errors import InputError, unknown, warn_of_data
from dynuq.formats.layout import Columns, matching, patterns
from dynuq.stretches import steps_ahead, steps_behind
from dynuq.task import Task
from dynuq.transitions import Transitions


def with_angles(data: Transitions, angles: Columns) -> Transitions:
    """The Task says that these columns wrap around, and their values are brought within ±π."""
    task, numbers = data.task or Task(""), [*map(str, range(data.observations.shape[1]))]
    names, columns = list(task.observation_names or numbers), set(task.angles)
    for pattern in patterns(angles):
        found = [*map(names.index, matching(pattern, names))] or [*map(int, matching(pattern, numbers))]
        if not found:
            raise unknown("observation column", pattern, names)
        columns.update(found)
    before, after = (
        each.astype(np.promote_types(each.dtype, np.float32))
        for each in (data.observations, data.next_observations)
    )
    for k in sorted(columns):
        if (
            "deg" in names[k].lower()
            or "°" in names[k]
            or np.abs(after[:, k] - before[:, k]).max() > 1.01 * math.tau
        ):
            raise InputError(f"the angle {names[k]!r} is not in radians.\nMultiply degrees by π / 180 first.")
        if (largest := np.abs(before[:, k]).max()) > 1.01 * math.tau:
            warn_of_data(
                f"the angle {names[k]!r} reaches {largest:.3g}, and is taken for radians that count "
                "whole turns.\nIf it is in degrees, multiply it by π / 180 first."
            )
        for values in (before, after):
            values[:, k] -= math.tau * np.round(values[:, k] / math.tau)
    return data.replace(
        observations=before, next_observations=after, task=replace(task, angles=sorted(columns))
    )


def with_longer_step(data: Transitions, every: int) -> Transitions:
    """Each transition spans so many of the old ones, under their mean action.

    No row is wasted: an episode gives one new episode for each phase, that is, for each of its first rows.
    """
    if not isinstance(every, Integral) or every < 1:
        raise InputError(f"--every must be a whole number, at least 1; got {every!r}.")
    if every == 1:
        return data
    if data.task and data.task.action_space and data.task.action_space.discrete:
        raise InputError("--every averages the actions, and discrete ones have no average. Leave it out.")
    data = data.with_known_next()
    rows, behind, ahead = np.arange(len(data)), steps_behind(data), steps_ahead(data)
    if ahead.max() < every:
        raise InputError(f"no episode has {every} steps in a row; the most is {ahead.max()}. Lower --every.")
    order = np.lexsort((rows, behind % every, rows - behind))  # by stretch, then by phase
    first = order[ahead[order] >= every]
    last = first + every - 1

    def over_the_step(values: np.ndarray | None, reduce: Any) -> Any:
        return None if values is None else reduce(sliding_window_view(values, every, axis=0), axis=-1)[first]

    arrays: dict[str, Any] = {name: values[first] for name, values in data.arrays().items()}
    arrays |= {
        "actions": over_the_step(data.actions, np.mean),
        "rewards": over_the_step(data.rewards, np.sum),
        "contacts": over_the_step(data.contacts, np.any),
        "next_observations": data.next_observations[last],
        "terminals": data.terminals[last],
        "timeouts": (ahead[last] <= every) & ~data.terminals[last],
        "moments": first if data.moments is None else data.moments[first],
    }
    meta = data.meta | {"every": every}
    meta |= {"time_step": float(f"{meta['time_step'] * every:.4g}")} if "time_step" in meta else {}
    # A built-in Task's reward and time limit are of the environment's own step.
    return Transitions(**arrays, task=data.task and replace(data.task, name="", time_limit=None), meta=meta)
