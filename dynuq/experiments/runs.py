"""A run's folder: the model, `config.toml`, `history.csv` and `split.json`."""

import csv
import math
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from dynuq._support.files import reading, replacing
from dynuq._support.ownership import RUN, check_replaceable, is_signed
from dynuq.errors import InputError, warn_caller
from dynuq.experiments.parts import Origin, origins_text, read_origins
from dynuq.models.dynamics import DynamicsModel, model_path
from dynuq.report.records import to_csv
from dynuq.training.checkpoint import CHECKPOINT
from dynuq.training.options import to_toml

_MODEL, _CONFIG, _HISTORY, _SPLIT = "model.safetensors", "config.toml", "history.csv", "split.json"
_SCORES = ("train_ll", "train_rmse", "val_ll", "val_rmse")


def save_run(folder: Path, model: DynamicsModel, origins: Mapping[str, Origin]) -> None:
    """The caller has claimed `folder`. Whenever it holds a model, the other files belong to that model."""
    check_replaceable(folder, RUN)
    texts = {
        _CONFIG: to_toml(model.config),
        _HISTORY: to_csv(model.history),
        _SPLIT: origins_text(folder, origins),
    }
    with ExitStack() as files:  # all are written before any is renamed, and the model is renamed last
        files.enter_context(replacing(folder / _MODEL)).write_bytes(model._bytes())
        for name, text in texts.items():
            files.enter_context(replacing(folder / name)).write_text(text, encoding="utf-8", newline="")
        (folder / _MODEL).unlink(missing_ok=True)


def load_run(path: Path) -> tuple[DynamicsModel, dict[str, Origin]]:
    """The model and the origins of its parts. A model file outside a run has neither origins nor history."""
    file = model_path(path)
    if not file.exists() and file.with_name(CHECKPOINT).exists():
        raise InputError(f"the training in '{path}' has not finished.\nRepeat its command with --resume.")
    model, origins = DynamicsModel.load(file), {}
    if caution := stale_caution(path):
        warn_caller(UserWarning(f"{caution}\nRepeat that training's command with --resume."))
    if file.name == _MODEL:
        if (history := file.with_name(_HISTORY)).exists():
            model.history = _read_history(history)
        if (split := file.with_name(_SPLIT)).exists():
            origins = read_origins(split)
    return model, origins


def stale_caution(path: Path) -> str | None:
    """A sentence, if a training that was to replace this model has not finished."""
    file = model_path(path).absolute()
    folders = [file.with_name(f"{file.name}.partial"), *[file.parent] * (file.name == _MODEL)]
    folders += [file.parents[2]] if file.parent.parent.name == "runs" else []  # as `compare` has it
    if any(is_signed(folder / CHECKPOINT) for folder in folders):
        return f"'{path}' is the old model: a training that was to replace it has not finished."
    return None


def _read_history(path: Path) -> list[dict[str, float]]:
    damage = (ValueError, KeyError, TypeError, csv.Error)
    with reading(path, "history", damage), path.open(encoding="utf-8-sig", newline="") as file:
        return [
            {"epoch": int(row["epoch"]), "member": int(row["member"])}
            | {name: float(row[name] or math.nan) for name in _SCORES}
            for row in csv.DictReader(file)
        ]
