"""What `--step-seconds`, `--angles` and `--every` do to transitions that have been read."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dynuq._support.validation import Count, checked
from dynuq.errors import InputError, unknown
from dynuq.formats.columns.layout import as_patterns, matching
from dynuq.stretches import steps_ahead, steps_behind
from dynuq.task import Task
from dynuq.time_step import TimeStep, steps_differ
from dynuq.transitions import Transitions

Columns = str | Sequence[str]

_TURN = 1.01 * math.tau  # with room for rounding


def adjusted(
    data: Transitions, step_seconds: float | None, every: int | None, angles: Columns | None, radians: bool
) -> Transitions:
    data = data if step_seconds is None else with_step(data, step_seconds)
    data = with_angles(data, angles, radians) if angles else data
    return data if every is None else with_longer_step(data, checked("every", every, Count))


def with_step(data: Transitions, seconds: float) -> Transitions:
    step = TimeStep.in_seconds(seconds)
    if data.step_seconds and steps_differ(step, data.time_step):
        clock = data.meta.get("clock")
        wrong = "" if clock is None else f" If {clock!r} is wrong, read the log with --time none."
        raise InputError(
            f"the data has a time step of {data.time_step}, and --step-seconds says {step}.\n"
            f"Leave it out, and use --every for a longer step.{wrong}"
        )
    meta = {name: own for name, own in data.meta.items() if name != "clock"}
    return data.replace(meta=meta | step.to_json())


def with_angles(data: Transitions, angles: Columns, radians: bool = False) -> Transitions:
    """The Task says that these columns wrap around, and their values are brought within ±π."""
    task, numbers = data.task or Task(""), [*map(str, range(data.observations.shape[1]))]
    names, columns = list(task.observation_names or numbers), set(task.angles)
    for pattern in as_patterns(angles):
        found = [*map(names.index, matching(names, pattern))] or [*map(int, matching(numbers, pattern))]
        if not found:
            raise unknown("observation column", pattern, names)
        columns.update(found)
    dtype = np.result_type(data.observations, data.next_observations, np.float32)
    before, after = data.observations.astype(dtype), data.next_observations.astype(dtype)
    for k in sorted(columns):
        name, largest = names[k], np.abs(before[:, k]).max()
        if re.search("deg|°", name.lower()) or np.abs(after[:, k] - before[:, k]).max() > _TURN:
            raise InputError(f"the angle {name!r} is not in radians.\nMultiply degrees by π / 180 first.")
        if largest > _TURN and not (radians or re.search(r"(?<![a-z])rad(ians?)?\b", name.lower())):
            raise InputError(
                f"the angle {name!r} reaches {largest:.3g}, so it may be in degrees.\n"
                "If so, multiply it by π / 180 first. If it counts whole turns in radians, pass --radians."
            )
        for values in (before, after):
            values[:, k] -= math.tau * np.round(values[:, k] / math.tau)
    task = replace(task, angles=sorted(columns))
    return data.replace(observations=before, next_observations=after, task=task)


def with_longer_step(data: Transitions, every: int) -> Transitions:
    """Each transition spans so many of the old ones, under their mean action.

    No row is wasted: an episode gives one new episode for each phase, that is, for each of its first rows.
    If it ends in a terminal, so does each phase. A last transition that is cut short has no next observation.
    """
    if every == 1:
        return data
    if data.task and data.task.action_space and data.task.action_space.discrete:
        raise InputError("--every averages the actions, and discrete ones have no average. Leave it out.")
    unknown = np.zeros(len(data), dtype=bool) if data.next_unknown is None else data.next_unknown
    data = data.replace(timeouts=data.timeouts | (unknown & ~data.terminals))
    rows, behind, ahead = np.arange(len(data)), steps_behind(data), steps_ahead(data)
    end = rows + ahead - 1
    if (most := (ahead - unknown[end]).max()) < every:
        raise InputError(f"no episode has {every} steps in a row; the most is {most}. Lower --every.")
    order = np.lexsort((rows, behind % every, rows - behind))  # by stretch, then by phase
    first = order[((ahead >= every) | (data.terminals | unknown)[end])[order]]
    spans = np.minimum(ahead[first], every)
    last = first + spans - 1
    lost = unknown[last] | (spans < every)

    def total(values: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(first), *values.shape[1:]))
        for later in range(every):
            sums[later < spans] += values[first[later < spans] + later]
        return sums.astype(values.dtype) if values.dtype.kind == "f" else sums

    arrays: dict[str, Any] = {name: values[first] for name, values in data.arrays().items()}
    actions = total(data.actions)
    arrays |= {
        "actions": actions / spans[:, None].astype(actions.dtype),
        "rewards": None if data.rewards is None else total(data.rewards),
        "contacts": None if data.contacts is None else total(data.contacts) > 0,
        "next_observations": np.where(lost[:, None], data.observations[first], data.next_observations[last]),
        "next_unknown": lost if lost.any() else None,
        "terminals": data.terminals[last],
        "timeouts": np.append(first[1:] != first[:-1] + every, True) | (ahead[last] == 1),
        "moments": first if data.moments is None else data.moments[first],
    }
    # A placeholder such as -99999 stays as it is, since nothing would know it in a mean or a sum.
    bad_readings = data.bad_readings()
    for name in {"actions", "rewards"} & {each.array for each in bad_readings}:
        bad = np.zeros(getattr(data, name).shape, dtype=bool)
        cells = [(each.row, each.column) for each in bad_readings if each.array == name]
        bad[tuple(np.transpose(cells)[: bad.ndim])] = True
        count, placeholders = total(bad), total(getattr(data, name) * bad)
        arrays[name][count > 0] = placeholders[count > 0] / count[count > 0]
    arrays["timeouts"] &= ~arrays["terminals"]
    if data.sample_weights is not None:
        arrays["sample_weights"] = np.where(total(data.sample_weights == 0), 0, arrays["sample_weights"])
    meta = data.meta | {"every": every * data.meta.get("every", 1)}
    if step := data.time_step:
        meta |= step._replace(size=float(f"{step.size * every:.12g}")).to_json()
    # A built-in Task's reward and time limit are of the environment's own step.
    return Transitions(**arrays, task=data.task and replace(data.task, name="", time_limit=None), meta=meta)
