"""A model's safetensors file. docs/files.md specifies it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dynuq._support.files import PathLike, check_output_file, replacing
from dynuq._support.tensor_files import opened, to_bytes
from dynuq._version import __version__
from dynuq.errors import InputError
from dynuq.migrations.models import upgraded_header
from dynuq.models.base import Model
from dynuq.models.components.correction import Correction, Offset, Terms
from dynuq.models.components.features import Features
from dynuq.models.components.past import Rest
from dynuq.models.components.reward import RewardModel
from dynuq.models.components.seen_rows import RowSample
from dynuq.models.components.trend import LinearPath, Prior, Trend
from dynuq.models.networks.ensemble import Ensemble
from dynuq.models.simulation.noise import Persistence, Persistences
from dynuq.models.storage.ensemble_file import describe_ensemble, ensemble_tensors, read_ensemble, under
from dynuq.models.storage.user_functions import UserFunctions, passed_again
from dynuq.physics import Physics
from dynuq.task import Task
from dynuq.tasks.resolve import whole
from dynuq.time_step import TimeStep

FORMAT_VERSION = 3
_REGRESSION = "regression"
_PROBE = ("prior.observations", "prior.actions", "prior.changes")


def model_path(path: PathLike) -> Path:
    """The model file that a run's folder or a file's own path stands for."""
    return Path(path) / "model.safetensors" if Path(path).is_dir() else Path(path)


def write_model(path: PathLike, content: bytes, overwrite: bool) -> None:
    path = model_path(path)
    check_output_file(path, overwrite)
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def model_bytes(
    model: Model, ensemble: Ensemble, trend: Trend | None, correction: Correction | None
) -> bytes:
    features = model.features
    header = _header(ensemble, model.config) | {
        "task": features.task.to_json(),
        "data": {
            "fingerprint": model.data_fingerprint,
            "task_name": features.source,
            "calibration_fingerprint": model.calibration_fingerprint,
            "cautions": model.cautions,
        },
        "features": {
            "observation_size": features.observation_size,
            "action_size": features.action_size,
            "columns": features.columns,
            "physics": features.physics.to_json(),
            "history": features.history,
            "from_starts": features.from_starts,
            "has_matrices": features.has_matrices,
            "rest": features.rest and features.rest._asdict(),
            **(features.time_step.to_json() if features.time_step else {}),
        },
    }
    tensors = ensemble_tensors(ensemble) | (_trend_tensors(trend) if trend else {})
    tensors |= _correction_tensors(correction) if correction else {}
    tensors |= {f"seen.{part}": torch.tensor(sample.hashes) for part, sample in model.seen.items()}
    if model.persistence:
        tensors["persistence"] = torch.stack([each.correlation for each in model.persistence]).cpu()
        header["noise_gains"] = [each.gain for each in model.persistence]
        header["noise_drifts"] = [each.drift for each in model.persistence]
    if learned := model.reward_model:
        network = describe_ensemble(learned.ensemble)
        header["outcomes"] = {"names": learned.names, "uses_goal": learned.uses_goal, "network": network}
        tensors |= ensemble_tensors(learned.ensemble, "outcomes.")
        tensors |= {} if learned.chances is None else {"outcomes.chances": learned.chances.cpu()}
    return to_bytes(header, tensors)


def read_model(path: Path, code: UserFunctions) -> dict[str, Any]:
    """The arguments of `DynamicsModel`."""
    with _opened_dynamics(path) as (header, tensors):
        features, config, reward_model = _features(header), dict(header["config"]), None
        if stored := header.get("outcomes"):
            learned = read_ensemble(stored["network"], tensors, "outcomes.")
            reward_model = RewardModel(
                learned, tuple(stored["names"]), stored["uses_goal"], tensors.get("outcomes.chances")
            )
        ensemble = read_ensemble(header["network"], tensors, "", config.get("network"), code)
        sizes = (ensemble.network.sizes[0], ensemble.targets.std.shape[2])
        if sizes != (features.input_size, len(features.columns)):
            raise ValueError("its columns are not those of its network")
        seen = {part: RowSample(hashes.numpy()) for part, hashes in under("seen.", tensors).items()}
        return {
            "features": features,
            "ensemble": ensemble,
            "trend": _read_trend(tensors, config.get("prior"), code),
            "correction": _read_correction(under("correction.", tensors)),
            "config": config,
            "data_fingerprint": header["data"]["fingerprint"],
            "reward_model": reward_model,
            "calibration_fingerprint": header["data"]["calibration_fingerprint"],
            "cautions": header["data"]["cautions"],
            "persistence": _read_persistence(header, tensors),
            "seen": seen,
        }


def describe_model(path: Path) -> dict[str, Any]:
    """What a file holds, as JSON values. This needs no factory for a user's network."""
    with _opened_dynamics(path) as (header, tensors):
        features, config = _features(header), dict(header["config"])
        return {
            "kind": "model",
            "task": features.task.name if features.task != Task("") else None,
            "loss": config["loss"],
            "beta": config["beta"],
            "members": len(tensors["targets.mean"]),
            "recalibrated": header["data"]["calibration_fingerprint"] is not None,
            "adapted": "correction.gains" in tensors,
            "distilled": "phases" in tensors,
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


def read_regression(path: Path, code: UserFunctions) -> tuple[Ensemble, dict[str, Any], list[int]]:
    """What `regression_bytes` was given."""
    with opened(path, "model", FORMAT_VERSION) as (header, tensors):
        if header.get("kind") != _REGRESSION:
            raise InputError("this is a dynamics model.\nOpen it with dynuq.DynamicsModel.load.")
        config = dict(header["config"])
        ensemble = read_ensemble(header["network"], tensors, "", config.get("network"), code)
        return ensemble, config, list(header["best_epochs"])


def _header(ensemble: Ensemble, config: Mapping[str, Any]) -> dict[str, Any]:
    versions = {"format_version": FORMAT_VERSION, "dynuq_version": __version__}
    return versions | {"config": config, "network": describe_ensemble(ensemble)}


@contextmanager
def _opened_dynamics(path: Path) -> Iterator[tuple[dict[str, Any], dict[str, Tensor]]]:
    with opened(path, "model", FORMAT_VERSION) as (header, tensors):
        if header.get("kind") == _REGRESSION:
            raise InputError(
                "this is a regression model.\nOpen it with dynuq.regression.RegressionModel.load."
            )
        yield upgraded_header(header), tensors


def _features(header: Mapping[str, Any]) -> Features:
    stored, task = header["features"], whole(Task.from_json(header["task"]))
    physics = Physics(**stored["physics"])
    replace(task, physics=physics).check_sizes(stored["observation_size"], stored["action_size"])
    return Features(
        task,
        stored["observation_size"],
        stored["action_size"],
        tuple(stored["columns"]),
        header["data"]["task_name"],
        physics,
        history=stored["history"],
        from_starts=stored["from_starts"],
        has_matrices=stored.get("has_matrices", True),
        time_step=TimeStep.from_json(stored),
        rest=Rest(**stored["rest"]) if stored["rest"] else None,
    )


def _read_persistence(header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Persistences | None:
    if "persistence" not in tensors:
        return None
    parts = (tensors["persistence"], header["noise_gains"], header["noise_drifts"])
    return Persistences(*map(Persistence, *parts))


def _correction_tensors(correction: Correction) -> dict[str, Tensor]:
    tensors = {"gains": correction.gains}
    if offset := correction.offset:
        tensors |= offset.terms._asdict() | {name: getattr(offset, name) for name in Offset._fields[1:]}
    return {f"correction.{name}": each.cpu().contiguous().clone() for name, each in tensors.items()}


def _read_correction(stored: Mapping[str, Tensor]) -> Correction | None:
    if "weights" not in stored:
        return Correction(stored["gains"]) if stored else None
    terms = Terms(*(stored[name] for name in Terms._fields))
    return Correction(stored["gains"], Offset(terms, *(stored[name] for name in Offset._fields[1:])))


def _trend_tensors(trend: Trend) -> dict[str, Tensor]:
    tensors = {"trend.target_std": trend.target_std}
    if trend.linear:
        tensors |= {f"linear.{name}": each for name, each in trend.linear._asdict().items()}
    if trend.prior:
        tensors |= dict(zip(_PROBE, trend.prior.probe, strict=True))
    return {name: each.cpu().clone(memory_format=torch.contiguous_format) for name, each in tensors.items()}


def _read_trend(tensors: Mapping[str, Tensor], trained_with: str | None, code: UserFunctions) -> Trend | None:
    if "trend.target_std" not in tensors:
        return None
    prior = linear = None
    if "linear.weights" in tensors:
        linear = LinearPath(*(tensors[f"linear.{name}"] for name in LinearPath._fields))
    if trained_with:
        obs, action, change = (tensors[name] for name in _PROBE)
        prior = Prior(passed_again(code.prior, trained_with, "prior", "function"), obs, action)
        if not ((prior.probe[2] - change).abs() <= 1e-5 * change.abs().amax(0)).all():
            raise InputError(
                f"this prior computes something other than {trained_with} did in training.\n"
                "Pass the same function, unchanged, or train again with the new one."
            )
    return Trend(prior, linear, tensors["trend.target_std"])
