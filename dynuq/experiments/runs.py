"""A run's folder: the model, `config.toml`, `history.csv` and `split.json`."""

import csv
import math
from collections.abc import Mapping
from pathlib import Path

from dynuq._files import reading, write_text
from dynuq.experiments.parts import Origin, read_origins, write_origins
from dynuq.model import DynamicsModel, model_path
from dynuq.report.records import to_csv
from dynuq.training.options import to_toml

_MODEL, _CONFIG, _HISTORY, _SPLIT = "model.safetensors", "config.toml", "history.csv", "split.json"
_SCORES = ("train_ll", "train_rmse", "val_ll", "val_rmse")


def save_run(folder: Path, model: DynamicsModel, origins: Mapping[str, Origin]) -> None:
    """The caller has checked that `folder` may be written."""
    model.save(folder / _MODEL, overwrite=True)
    write_text(folder / _CONFIG, to_toml(model.config))
    write_text(folder / _HISTORY, to_csv(model.history))
    write_origins(folder / _SPLIT, origins)


def load_run(path: Path) -> tuple[DynamicsModel, dict[str, Origin]]:
    """The model and the origins of its parts. A model file outside a run has neither origins nor history."""
    file = model_path(path)
    model, origins = DynamicsModel.load(file), {}
    if file.name == _MODEL:
        if (history := file.with_name(_HISTORY)).exists():
            model.history = _read_history(history)
        if (split := file.with_name(_SPLIT)).exists():
            origins = read_origins(split)
    return model, origins


def _read_history(path: Path) -> list[dict[str, float]]:
    damage = (ValueError, KeyError, TypeError, csv.Error)
    with reading(path, "history", damage), path.open(encoding="utf-8-sig", newline="") as file:
        return [
            {"epoch": int(row["epoch"]), "member": int(row["member"])}
            | {name: float(row[name] or math.nan) for name in _SCORES}
            for row in csv.DictReader(file)
        ]
