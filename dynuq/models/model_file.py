"""A model's safetensors file. docs/files.md specifies it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from dynuq._support.tensor_files import opened, to_bytes
from dynuq._version import __version__
from dynuq.errors import InputError
from dynuq.models.ensemble import Ensemble
from dynuq.models.ensemble_file import Factories, describe_ensemble, ensemble_tensors, read_ensemble
from dynuq.models.features import Features
from dynuq.models.interface import Model
from dynuq.models.mlp import Mlp
from dynuq.models.noise import Persistence
from dynuq.models.reward_model import RewardModel
from dynuq.models.row_sample import RowSample
from dynuq.physics import Physics
from dynuq.task import Task

FORMAT_VERSION = 2
_REGRESSION = "regression"


def model_bytes(model: Model, ensemble: Ensemble) -> bytes:
    features = model.features
    newer = bool(features.task.overruled or features.physics.of_inputs or model.persistence)
    header = _header(ensemble, model.config, newer) | {
        "task": features.task.to_json(),
        "data": {
            "fingerprint": model.data_fingerprint,
            "task_name": features.source,
            "calibration_fingerprint": model.calibration_fingerprint,
        },
        "features": {
            "observation_size": features.observation_size,
            "action_size": features.action_size,
            "columns": features.columns,
            "physics": features.physics.to_json(),
        },
    }
    tensors = ensemble_tensors(ensemble)
    tensors |= {f"seen.{part}": torch.tensor(sample.hashes) for part, sample in model.seen.items()}
    tensors |= {"persistence": torch.stack(model.persistence).cpu()} if model.persistence else {}
    if learned := model.reward_model:
        network = describe_ensemble(learned.ensemble)
        header["outcomes"] = {"names": learned.names, "uses_goal": learned.uses_goal, "network": network}
        tensors |= ensemble_tensors(learned.ensemble, "outcomes.")
    return to_bytes(header, tensors)


def read_model(path: Path, factories: Factories) -> dict[str, Any]:
    """The arguments of `DynamicsModel`."""
    with opened(path, "model", FORMAT_VERSION) as (header, tensors):
        features, config, reward_model = _features(header), dict(header["config"]), None
        if stored := header.get("outcomes"):
            learned = read_ensemble(stored["network"], tensors, "outcomes.")
            reward_model = RewardModel(learned, tuple(stored["names"]), stored["uses_goal"])
        ensemble = read_ensemble(header["network"], tensors, "", config.get("network"), factories)
        if (features.input_size, len(features.columns)) != (
            ensemble.network.sizes[0],
            ensemble.targets.std.shape[2],
        ):
            raise ValueError("its columns are not those of its network")
        samples = {name: hashes for name, hashes in tensors.items() if name.startswith("seen.")}
        return {
            "features": features,
            "ensemble": ensemble,
            "config": config,
            "data_fingerprint": header["data"]["fingerprint"],
            "reward_model": reward_model,
            "calibration_fingerprint": header["data"]["calibration_fingerprint"],
            "persistence": Persistence(*tensors["persistence"]) if "persistence" in tensors else None,
            "seen": {
                name.removeprefix("seen."): RowSample(hashes.numpy()) for name, hashes in samples.items()
            },
        }


def describe_model(path: Path) -> dict[str, Any]:
    """What a file holds, as JSON values. This needs no factory for a user's network."""
    with opened(path, "model", FORMAT_VERSION) as (header, tensors):
        features, config = _features(header), dict(header["config"])
        return {
            "kind": "model",
            "task": features.task.name if features.task != Task("") else None,
            "loss": config["loss"],
            "beta": config["beta"],
            "members": len(tensors["inputs.mean"]),
            "recalibrated": header["data"]["calibration_fingerprint"] is not None,
            "parameters": sum(
                each.numel() for name, each in tensors.items() if name.startswith(("layers.", "module."))
            ),
            "observation_size": features.observation_size,
            "action_size": features.action_size,
            "target_names": features.target_names,
            "can_simulate": features.covers_state,
            "data_fingerprint": header["data"]["fingerprint"],
            "config": config,
        }


def regression_bytes(ensemble: Ensemble, config: Mapping[str, Any], best_epochs: list[int]) -> bytes:
    header = _header(ensemble, config) | {"kind": _REGRESSION, "best_epochs": best_epochs}
    return to_bytes(header, ensemble_tensors(ensemble))


def read_regression(path: Path, factories: Factories) -> tuple[Ensemble, dict[str, Any], list[int]]:
    """What `regression_bytes` was given."""
    with opened(path, "model", FORMAT_VERSION) as (header, tensors):
        if header.get("kind") != _REGRESSION:
            raise InputError("this is a dynamics model.\nOpen it with dynuq.DynamicsModel.load.")
        config = dict(header["config"])
        ensemble = read_ensemble(header["network"], tensors, "", config.get("network"), factories)
        return ensemble, config, list(header["best_epochs"])


def _header(ensemble: Ensemble, config: Mapping[str, Any], newer: bool = False) -> dict[str, Any]:
    """It has the oldest version that says it all, so that older releases read what they can."""
    version = 1 if isinstance(ensemble.network, Mlp) and not newer else 2
    network = describe_ensemble(ensemble)
    return {"format_version": version, "dynuq_version": __version__, "config": config, "network": network}


def _features(header: Mapping[str, Any]) -> Features:
    if header.get("kind") == _REGRESSION:
        raise InputError("this is a regression model.\nOpen it with dynuq.regression.RegressionModel.load.")
    stored, task = header["features"], Task.from_json(header["task"])
    sizes = (stored["observation_size"], stored["action_size"])
    physics = Physics(**stored.get("physics", {}))
    replace(task, physics=physics).check_sizes(*sizes)
    return Features(task, *sizes, tuple(stored["columns"]), header["data"]["task_name"], physics)
