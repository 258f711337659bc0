"""A model's safetensors file. docs/files.md specifies it."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dynuq._support.tensor_files import opened, to_bytes
from dynuq._version import __version__
from dynuq.distributions import HEADS
from dynuq.distributions.base import VARIANCE_FLOOR
from dynuq.errors import InputError, unknown
from dynuq.models.ensemble import Ensemble
from dynuq.models.features import Features
from dynuq.models.network import ACTIVATIONS, Layer, Mlp
from dynuq.models.recalibration import Recalibration
from dynuq.models.reward_model import RewardModel
from dynuq.models.row_sample import RowSample
from dynuq.models.scaling import Scaling
from dynuq.task import Task

FORMAT_VERSION = 2

_REGRESSION = "regression"
_Group = Layer | Scaling | Recalibration


def model_bytes(
    features: Features,
    ensemble: Ensemble,
    config: Mapping[str, Any],
    fingerprint: str,
    outcomes: RewardModel | None,
    calibration_fingerprint: str | None,
    seen: Mapping[str, RowSample],
) -> bytes:
    header = {
        # The oldest version that says it all, so that older releases read what they can.
        "format_version": 2 if features.task.overruled else 1,
        "dynuq_version": __version__,
        "config": config,
        "task": features.task.to_json(),
        "data": {
            "fingerprint": fingerprint,
            "task_name": features.source,
            "calibration_fingerprint": calibration_fingerprint,
        },
        "features": {
            "observation_size": features.observation_size,
            "action_size": features.action_size,
            "columns": features.columns,
        },
        "network": _shape(ensemble),
    }
    tensors = _tensors(ensemble, "")
    tensors |= {f"seen.{part}": torch.tensor(sample.hashes) for part, sample in seen.items()}
    if outcomes:
        shape = _shape(outcomes.ensemble)
        header["outcomes"] = {"names": outcomes.names, "uses_goal": outcomes.uses_goal, "network": shape}
        tensors |= _tensors(outcomes.ensemble, "outcomes.")
    return to_bytes(header, tensors)


def read_model(
    path: Path,
) -> tuple[Features, Ensemble, dict[str, Any], str, RewardModel | None, str | None, dict[str, RowSample]]:
    """What `model_bytes` was given."""
    with opened(path, "model", FORMAT_VERSION) as (header, tensors):
        if header.get("kind") == _REGRESSION:
            raise InputError(
                "this is a regression model.\nOpen it with dynuq.regression.RegressionModel.load."
            )
        stored = header["features"]
        features = Features(
            Task.from_json(header["task"]),
            stored["observation_size"],
            stored["action_size"],
            tuple(stored["columns"]),
            header["data"]["task_name"],
        )
        outcomes = None
        if stored := header.get("outcomes"):
            learned = _ensemble(stored["network"], tensors, "outcomes.")
            outcomes = RewardModel(learned, tuple(stored["names"]), stored["uses_goal"])
        ensemble = _ensemble(header["network"], tensors, "")
        if (features.input_size, len(features.columns)) != (
            ensemble.network.sizes[0],
            ensemble.targets.std.shape[2],
        ):
            raise ValueError("its columns are not those of its network")
        features.task.check_sizes(features.observation_size, features.action_size)
        config, data = dict(header["config"]), header["data"]
        seen = {
            name.removeprefix("seen."): RowSample(hashes.numpy())
            for name, hashes in tensors.items()
            if name.startswith("seen.")
        }
        return (
            features,
            ensemble,
            config,
            data["fingerprint"],
            outcomes,
            data["calibration_fingerprint"],
            seen,
        )


def regression_bytes(ensemble: Ensemble, config: Mapping[str, Any], best_epochs: list[int]) -> bytes:
    header = {"format_version": 1, "dynuq_version": __version__, "kind": _REGRESSION}
    header |= {"config": config, "best_epochs": best_epochs, "network": _shape(ensemble)}
    return to_bytes(header, _tensors(ensemble, ""))


def read_regression(path: Path) -> tuple[Ensemble, dict[str, Any], list[int]]:
    """What `regression_bytes` was given."""
    with opened(path, "model", FORMAT_VERSION) as (header, tensors):
        if header.get("kind") != _REGRESSION:
            raise InputError("this is a dynamics model.\nOpen it with dynuq.DynamicsModel.load.")
        return _ensemble(header["network"], tensors, ""), dict(header["config"]), list(header["best_epochs"])


def _shape(ensemble: Ensemble) -> dict[str, Any]:
    return {
        "sizes": ensemble.network.sizes,
        "activation": ensemble.network.activation,
        "head": ensemble.head,
        "has_variance": ensemble.has_variance,
        "variance_floor": VARIANCE_FLOOR,
        "recalibrated": ensemble.recalibration is not None,
    }


def _tensors(ensemble: Ensemble, prefix: str) -> dict[str, Tensor]:
    groups: dict[str, _Group] = {"inputs": ensemble.inputs, "targets": ensemble.targets}
    groups |= {f"layers.{i}": layer for i, layer in enumerate(ensemble.layers)}
    groups |= {"recalibration": ensemble.recalibration} if ensemble.recalibration else {}
    return {
        f"{prefix}{name}.{field}": tensor.cpu().clone(memory_format=torch.contiguous_format)
        for name, group in groups.items()
        for field, tensor in group._asdict().items()
    }


def _ensemble(shape: Mapping[str, Any], stored: Mapping[str, Tensor], prefix: str) -> Ensemble:
    def tensors(name: str, group: type[_Group]) -> list[Tensor]:
        return [stored[f"{prefix}{name}.{field}"] for field in group._fields]

    for kind, known in (("head", HEADS), ("activation", ACTIVATIONS)):
        if shape[kind] not in known:
            raise unknown(kind, shape[kind], known)
    network = Mlp(tuple(shape["sizes"]), shape["activation"])
    layers = [Layer(*tensors(f"layers.{i}", Layer)) for i in range(len(network.sizes) - 1)]
    if [layer.weight.shape[1:] for layer in layers] != list(pairwise(network.sizes)):
        raise ValueError("its weights are not those its header describes")
    inputs, targets = (Scaling(*tensors(name, Scaling)) for name in ("inputs", "targets"))
    recalibration = Recalibration(*tensors("recalibration", Recalibration)) if shape["recalibrated"] else None
    return Ensemble(
        network, shape["head"], network.pack(layers), inputs, targets, shape["has_variance"], recalibration
    )
