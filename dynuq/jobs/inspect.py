"""What a dataset or a model holds, as JSON values."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dynuq.discovery.discover import discover
from dynuq.discovery.words import findings
from dynuq.errors import warn_of_data
from dynuq.evaluation.data_checks.excitation import unexplained
from dynuq.evaluation.one_step.left_out import LeftOut
from dynuq.jobs.runs.folder import finished_model, run_origins
from dynuq.models.components.features import Features
from dynuq.models.storage.model_file import describe_model
from dynuq.readings import describe_bad_readings
from dynuq.readings.spread import standardised
from dynuq.task import Task
from dynuq.tasks.resolve import whole
from dynuq.tasks.screen import screen
from dynuq.transitions import Transitions

_MOST_ROWS = 20_000


def describe_dataset(data: Transitions) -> dict[str, Any]:
    """The sizes are those of the whole dataset, and the statistics those of the rows that count."""
    task, ends, left_out = data.task, data.episode_ends(), LeftOut.of(data)
    lengths = np.diff(ends, prepend=0)
    facts: dict[str, Any] = {
        "kind": "dataset",
        "task": (task and task.name) or None,
        "transitions": len(data),
        "episodes": len(ends),
        "episode_lengths": {
            "min": int(lengths.min()),
            "median": float(np.median(lengths)),
            "max": int(lengths.max()),
        },
        "step_seconds": data.step_seconds,
        "time_step": data.time_step and str(data.time_step),
        "observation_size": data.observations.shape[1],
        "action_size": data.actions.shape[1],
        "arrays": list(data.arrays()),
        "fingerprint": data.fingerprint(),
    }
    if left_out.bad_readings:
        warn_of_data(describe_bad_readings(data.bad_readings(), "the data", task))
    data = data.sound()
    if data.rewards is not None:
        facts["mean_return"] = float(data.rewards.sum(dtype=np.float64)) / len(ends)
    if task and (position := list(task.object_position)):
        displacement = data.next_observations[:, position] - data.observations[:, position].astype(np.float64)
        facts["moving_share"] = float(task.moves(data.observations, data.next_observations).mean())
        facts["displacement_std"] = float(np.sqrt(displacement.var(axis=0).mean()))
    else:
        facts["moving_share"] = float((data.next_observations != data.observations).any(1).mean())
    if data.contacts is not None:
        facts["contact_share"] = float(data.contacts.mean())
    columns = [
        *_columns(data.observations, task.observation_names if task else (), "obs"),
        *_columns(data.actions, task.action_names if task else (), "action"),
    ]
    constant = [column["name"] for column in columns if column["min"] == column["max"]]
    disagreements = screen(data, whole(task or Task(""))).disagreements
    for sentence in disagreements:
        warn_of_data(sentence)
    circles = data.circles()
    return facts | {
        "constant_columns": constant,
        "wrapping_columns": {columns[index]["name"]: list(bounds) for index, bounds in circles.items()},
        "suspicious_rows": left_out.bad_readings,
        "weightless_rows": left_out.weightless,
        "rows_left_out": left_out.rows,
        "task_disagreements": [sentence.partition("\n")[0] for sentence in disagreements],
        **_action_effect(data.with_known_next(), Task("").with_circles(circles)),
        "discovered": _discovered(data),
        "meta": data.meta,
        "columns": columns,
    }


def _discovered(data: Transitions) -> list[str]:
    """Of sound rows. A dataset without a known next observation shows nothing."""
    if data.next_unknown is not None and data.next_unknown.all():
        return []
    return findings(Features.choose(data, discover(data), "state"), whole(data.task or Task("")))


def _action_effect(data: Transitions, task: Task) -> dict[str, Any]:
    """The largest share of a column's change that the action and its square explain, beyond the observation.

    Both fits are linear, so an effect that shows only in rare states may be missed.
    """
    from scipy.stats import f

    rows = data[:: math.ceil(len(data) / _MOST_ROWS)]
    obs, action = (standardised(values) for values in (rows.observations, rows.actions))
    states = [
        torch.from_numpy(each.astype(np.float64)) for each in (rows.observations, rows.next_observations)
    ]
    change = standardised(Features.choose(rows, task, "state").targets(*states).numpy())
    before, few = unexplained([obs], change)
    after, many = unexplained([obs, action, standardised(action**2)], change)
    follows_from_observation = action.any() and unexplained([obs, action], change)[1] == few
    if follows_from_observation or many == few or len(rows) < 2 * many + 10:
        return {"action_effect": None, "actions_have_effect": None}
    share = float(np.max((before - after) / np.maximum(before, 1e-10)))
    added, left = many - few, len(rows) - many - 1  # degrees of freedom
    chance = f.sf(share / max(1 - share, 1e-10) * left / added, added, left)
    return {"action_effect": share, "actions_have_effect": bool(chance * change.shape[1] < 1e-3)}


def _columns(values: np.ndarray, names: Sequence[str], prefix: str) -> list[dict[str, Any]]:
    return [
        {
            "name": names[index] if names else f"{prefix}_{index}",
            "min": float(column.min()),
            "max": float(column.max()),
            "mean": float(column.mean(dtype=np.float64)),
            "std": float(column.std(dtype=np.float64)),
        }
        for index, column in enumerate(values.T)
    ]


def describe_run(path: Path) -> dict[str, Any]:
    file = finished_model(path)
    facts, origins = describe_model(file), run_origins(file)
    parts = {name: {"path": own.path, "transitions": len(own.row_numbers)} for name, own in origins.items()}
    config = facts.pop("config")
    return facts | {"parts": parts, "config": config}
