"""A run's folder: the model, `config.toml`, `history.csv` and `split.json`."""

import csv
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from dynuq import formats
from dynuq._support.claims import claim_folder
from dynuq._support.files import PathLike, reading, replacing
from dynuq._support.ownership import RUN, check_replaceable, clear_outputs, is_signed, remove_signed
from dynuq._support.tensor_files import opened, with_entries
from dynuq.errors import InputError, warn_caller
from dynuq.jobs.runs.split import PARTS, Origin, origins_text, read_origins
from dynuq.models.components.past import Rows
from dynuq.models.components.trend import PriorFunction
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.networks.torch_module import NetworkFactory
from dynuq.models.storage.model_file import FORMAT_VERSION, model_path, read_model
from dynuq.models.storage.user_functions import NO_CODE, UserFunctions
from dynuq.report.records import to_csv
from dynuq.training.config.resolve import to_toml
from dynuq.training.config.settings import Config
from dynuq.training.engine.checkpoint import CHECKPOINT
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
    folder = Path(folder)
    parts = {name: data for name, data in zip(PARTS, (train, val, test), strict=True) if data}
    origins = {
        name: Origin(str(folder.resolve() / f"{name}.npz"), data.fingerprint(), [[0, len(data)]], stored=True)
        for name, data in parts.items()
    }
    with claim_folder(folder, overwrite, writes=RUN), ExitStack() as files:
        earlier = _stored_parts(folder)
        for path in (folder / f"{name}.npz" for name in parts):
            if path.exists() and not (path.name in earlier and is_signed(path)):
                raise InputError(
                    f"'{path}' would be replaced, and is no part of a run.\nMove it, or name another folder."
                )
        # They take their places after the run has, and nothing is removed until all is written.
        for name, data in parts.items():
            data.save(files.enter_context(replacing(folder / f"{name}.npz")))
        write_run(folder, model, origins, replaced=[name for name, stored in earlier.items() if stored])


def _stored_parts(folder: Path) -> dict[str, bool | None]:
    """The files that may be the parts that `save_run` has written there, and whether they surely are."""
    origins = read_origins(folder / _SPLIT) if is_signed(folder / _SPLIT) else {}
    return {
        f"{name}.npz": origin.stored
        for name, origin in origins.items()
        if Path(origin.path) == folder.resolve() / f"{name}.npz" and origin.stored is not False
    }


def load_run(
    folder: PathLike, *, network: str | NetworkFactory | None = None, prior: str | PriorFunction | None = None
) -> DynamicsModel:
    """A run's model, with its `history`. `network` and `prior` are as for `DynamicsModel.load`."""
    return read_run(Path(folder), UserFunctions(network, prior))[0]


def write_run(
    folder: Path,
    model: DynamicsModel,
    origins: Mapping[str, Origin],
    recipe: Mapping[str, Any] | None = None,
    *,
    of_study: bool = False,
    texts: Mapping[str, str] | None = None,
    replaced: Sequence[str] = (),
) -> None:
    """Replace whatever was in `folder`, which the caller has claimed. Beside a model, the run is whole.

    Args:
        recipe: Of the command that trained it. Its checkpoint stays, for that command to remove.
        texts: More files, by name.
        replaced: More files that go with the earlier run.
    """
    check_replaceable(folder, RUN)
    texts = {
        **(texts or {}),
        _CONFIG: to_toml(model.config),
        _HISTORY: to_csv(model.history),
        _SPLIT: origins_text(folder, origins, of_study),
    }
    with ExitStack() as files:  # all are written before any is renamed, from the last to the first
        files.enter_context(replacing(folder / _MODEL)).write_bytes(model_with(model, recipe))
        for name, text in texts.items():
            files.enter_context(replacing(folder / name)).write_text(text, encoding="utf-8", newline="")
        remove_signed(folder, [_MODEL, *replaced])
        clear_outputs(folder, keep=[CHECKPOINT] if recipe else [])


def model_with(model: DynamicsModel, recipe: Mapping[str, Any] | None) -> bytes:
    """The content of its file."""
    return with_entries(model.to_bytes(), {"recipe": recipe}) if recipe else model.to_bytes()


def model_header(path: Path) -> dict[str, Any]:
    with opened(finished_model(path), "model", FORMAT_VERSION) as (header, _):
        return header


def folder_spelling(config: Config) -> str:
    """The loss, in letters that any file system takes."""
    return re.sub(r"[:<>]+", "-", config.loss_spelling).strip("-")


def is_run(folder: Path) -> bool:
    """Whether a model there would have other files that belong to it."""
    return is_signed(folder / _SPLIT) or is_signed(folder / "agent.zip")


def read_run(path: Path, code: UserFunctions = NO_CODE) -> tuple[DynamicsModel, dict[str, Origin]]:
    """The model and the origins of its parts. A model file outside a run has neither origins nor history."""
    file = finished_model(path)
    model = DynamicsModel(**read_model(file, code))
    if caution := stale_caution(path):
        warn_caller(UserWarning(f"{caution}\nRepeat that training's command with --resume."))
    if file.name == _MODEL and (history := file.with_name(_HISTORY)).exists():
        model.history = _read_history(history)
    return model, run_origins(file)


def read_with_rows(path: Path, code: UserFunctions) -> DynamicsModel:
    """The model, with its `sample_rows` if it is a run's and that run's data is still there."""
    model, origins = read_run(path, code)
    if origin := origins.get("train"):
        with suppress(InputError):
            rows = model.sound_rows(origin.take(origin.find(formats.read), formats.read)).with_known_next()
            model.sample_rows = Rows.sample(model.features.past.attached(rows))
    return model


def finished_model(path: Path) -> Path:
    file = model_path(path)
    if not file.exists() and file.with_name(CHECKPOINT).exists():
        raise InputError(f"the training in '{path}' has not finished.\nRepeat its command with --resume.")
    return file


def run_origins(file: Path) -> dict[str, Origin]:
    split = file.with_name(_SPLIT)
    return read_origins(split) if file.name == _MODEL and split.exists() else {}


def recorded_fingerprints(folder: Path) -> set[str]:
    """Those of the files that a run, or the first of a study's runs, was trained from."""
    splits = filter(is_signed, chain([folder / _SPLIT], folder.glob(f"runs/*/{_SPLIT}")))
    return {origin.fingerprint for split in islice(splits, 1) for origin in read_origins(split).values()}


def stale_caution(path: Path) -> str | None:
    """A sentence, if a training that was to replace this model has not finished."""
    file = model_path(path).absolute()
    folders = [file.with_name(f"{file.name}.partial")]
    if file.name == _MODEL:
        folders.append(file.parent)
    if file.parent.parent.name == "runs":  # as `compare` has it
        folders.append(file.parents[2])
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
