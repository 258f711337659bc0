"""What a dataset or a model holds, as JSON values. A dataset needs no torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dynuq.transitions import Transitions


def describe_dataset(data: Transitions) -> dict[str, Any]:
    task, ends = data.task, data.episode_ends()
    facts: dict[str, Any] = {
        "kind": "dataset",
        "task": task and task.name,
        "transitions": len(data),
        "episodes": len(ends),
        "observation_size": data.observations.shape[1],
        "action_size": data.actions.shape[1],
        "arrays": list(data.arrays()),
        "fingerprint": data.fingerprint(),
    }
    if data.rewards is not None:
        facts["mean_return"] = float(data.rewards.sum(dtype=np.float64)) / len(ends)
    if task and (position := list(task.object_position)):
        displacement = data.next_observations[:, position] - data.observations[:, position].astype(np.float64)
        facts["moving_share"] = float(task.moves(data.observations, data.next_observations).mean())
        facts["displacement_std"] = float(np.sqrt(displacement.var(axis=0).mean()))
    if data.contacts is not None:
        facts["contact_share"] = float(data.contacts.mean())
    columns = [
        *_columns(data.observations, task.observation_names if task else (), "obs"),
        *_columns(data.actions, task.action_names if task else (), "action"),
    ]
    return facts | {"meta": data.meta, "columns": columns}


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
    from dynuq.experiments.runs import load_run

    model, origins = load_run(path)
    return {
        "kind": "model",
        "task": model.task and model.task.name,
        "loss": model.config["loss"],
        "beta": model.config["beta"],
        "members": model.members,
        "recalibrated": model.calibration_fingerprint is not None,
        "parameters": model.members * model._ensemble.network.parameter_count,
        "observation_size": model._features.observation_size,
        "action_size": model._features.action_size,
        "target_names": model.target_names,
        "can_simulate": model._features.covers_state,
        "data_fingerprint": model.data_fingerprint,
        "parts": {
            name: {"path": origin.path, "transitions": sum(stop - start for start, stop in origin.rows)}
            for name, origin in origins.items()
        },
        "config": model.config,
    }
