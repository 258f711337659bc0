"""A run's folder: the model, `config.toml`, `history.csv` and `split.json`."""

import csv
import math
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from dynuq._support.claims import claim_folder
from dynuq._support.files import PathLike, reading, replacing
from dynuq._support.ownership import RUN, check_replaceable, is_signed
from dynuq.errors import InputError, warn_caller
from dynuq.experiments.parts import PARTS, Origin, origins_text, read_origins
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.model_file import read_model
from dynuq.models.module_network import NetworkFactory
from dynuq.models.own_code import NO_CODE, OwnCode
from dynuq.models.trained import model_path
from dynuq.models.trend import PriorFunction
from dynuq.report.records import to_csv
from dynuq.training.checkpoint import CHECKPOINT
from dynuq.training.options import to_toml
from dynuq.transitions import Transitions

_MODEL, _CONFIG, _HISTORY, _SPLIT = "model.safetensors", "config.toml", "history.csv", "split.json"
_SCORES = ("train_ll", "train_rmse", "val_ll", "val_rmse")


def save_run(
    folder: PathLike,
    model: DynamicsModel,
    *,
    train: Transitions | None = None,
    val: Transitions | None = None,
    test: Transitions | None = None,
    overwrite: bool = False,
) -> None:
    """Write a run's folder, as `dynuq train` does: the model, its settings and its learning curves.

    The parts that you give are stored in it too. `dynuq evaluate` needs `test`, and `dynuq calibrate` `val`.
    """
    if not isinstance(model, DynamicsModel):
        raise InputError("only a model that dynuq trained can be saved. Save yours in your own way.")
    folder, origins = Path(folder), {}
    parts = {name: data for name, data in zip(PARTS, (train, val, test), strict=True) if data}
    with claim_folder(folder, overwrite, writes=RUN):
        for name, data in parts.items():
            check_replaceable(folder, [f"{name}.npz"])
            data.save(path := folder / f"{name}.npz", overwrite=True)
            origins[name] = Origin(str(path.resolve()), data.fingerprint(), [[0, len(data)]])
        write_run(folder, model, origins)


def load_run(
    folder: PathLike, *, network: str | NetworkFactory | None = None, prior: str | PriorFunction | None = None
) -> DynamicsModel:
    """A run's model, with its `history`. `network` and `prior` are as for `DynamicsModel.load`."""
    return read_run(Path(folder), OwnCode.of(network, prior))[0]


def write_run(folder: Path, model: DynamicsModel, origins: Mapping[str, Origin]) -> None:
    """The caller has claimed `folder`. Whenever it holds a model, the other files belong to that model."""
    check_replaceable(folder, RUN)
    texts = {
        _CONFIG: to_toml(model.config),
        _HISTORY: to_csv(model.history),
        _SPLIT: origins_text(folder, origins),
    }
    with ExitStack() as files:  # all are written before any is renamed, and the model is renamed last
        files.enter_context(replacing(folder / _MODEL)).write_bytes(model.to_bytes())
        for name, text in texts.items():
            files.enter_context(replacing(folder / name)).write_text(text, encoding="utf-8", newline="")
        (folder / _MODEL).unlink(missing_ok=True)


def read_run(path: Path, code: OwnCode = NO_CODE) -> tuple[DynamicsModel, dict[str, Origin]]:
    """The model and the origins of its parts. A model file outside a run has neither origins nor history."""
    file = finished_model(path)
    model = DynamicsModel(**read_model(file, code))
    if caution := stale_caution(path):
        warn_caller(UserWarning(f"{caution}\nRepeat that training's command with --resume."))
    if file.name == _MODEL and (history := file.with_name(_HISTORY)).exists():
        model.history = _read_history(history)
    return model, run_origins(file)


def finished_model(path: Path) -> Path:
    file = model_path(path)
    if not file.exists() and file.with_name(CHECKPOINT).exists():
        raise InputError(f"the training in '{path}' has not finished.\nRepeat its command with --resume.")
    return file


def run_origins(file: Path) -> dict[str, Origin]:
    split = file.with_name(_SPLIT)
    return read_origins(split) if file.name == _MODEL and split.exists() else {}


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
