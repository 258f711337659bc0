"""What `train` and `compare` share: their inputs, their claim on the output, and going on after a stop."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dynuq._support.claims import claim_file, claim_folder
from dynuq._support.files import replacing
from dynuq._support.ownership import RUN, clear_outputs
from dynuq._support.recipes import check_same
from dynuq.errors import DivergenceError, InputError
from dynuq.jobs.runs.folder import (
    is_run,
    model_header,
    model_with,
    read_run,
    recorded_fingerprints,
    write_run,
)
from dynuq.jobs.runs.split import Origin, Part, load_parts, origins_of
from dynuq.losses import OBJECTIVES
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.storage.user_functions import UserFunctions
from dynuq.models.trained import model_path
from dynuq.task import Task
from dynuq.training.config.schedule import with_lengths
from dynuq.training.config.settings import RUNTIME_SETTINGS, SEARCHED, SETTINGS, Config
from dynuq.training.data.checked import TrainingData, choose_features
from dynuq.training.dynamics import features_for
from dynuq.training.engine.checkpoint import CHECKPOINT, Checkpoint, started_recipe
from dynuq.training.engine.members.hardware import choose_device
from dynuq.training.fit import fit_many
from dynuq.training.recipes import data_recipe, dynamics_code_recipe


@dataclass(frozen=True)
class Job:
    """`settings` are `Config`'s, and the preset. An `out` that ends in .safetensors is a model alone."""

    data: Path
    out: Path
    settings: Mapping[str, Any]
    val: Path | None = None
    test: Path | None = None
    task: str | None = None
    config: Path | None = None
    overwrite: bool = False
    resume: bool = False

    @property
    def model_only(self) -> bool:
        return self.out.suffix == ".safetensors"

    @contextmanager
    def claim(self, writes: Sequence[str] = RUN) -> Iterator[Path]:
        """The checkpoint's folder. The checkpoint outlives the block only if there is work to go on with."""
        if self.model_only and self.out == model_path(self.out.parent) and is_run(self.out.parent):
            raise InputError(
                f"'{self.out}' is one of a run's files.\nWrite --out {self.out.parent}, or name another file."
            )
        claim = claim_file if self.model_only else claim_folder
        with claim(self.out, self.overwrite or self.resume, CHECKPOINT, [*writes, CHECKPOINT]) as folder:
            try:
                yield folder
            except DivergenceError:
                (folder / CHECKPOINT).unlink(missing_ok=True)
                raise
            (folder / CHECKPOINT).unlink(missing_ok=True)

    def load(self, folder: Path, config: Config) -> dict[str, Part]:
        """The parts, with everything checked that could otherwise fail after the training."""
        choose_device(config.device)
        if self.val and self.settings.get("split"):
            raise InputError(
                "with --val all of DATA trains, so --split has no effect. Leave one of them out."
            )
        recorded = set[str]()
        if self.resume:
            started = started_recipe(folder)
            recorded = {started.get(f"{part} data") or "" for part in ("training", "val", "test")} - {""}
            recorded = recorded or recorded_fingerprints(folder)
        parts = load_parts(self.data, self.val, self.test, config.split, config.seed, recorded)
        features = choose_features(parts["train"].data, self.task, config.target)
        for name, path in (("val", self.val), ("test", self.test)):
            if path:
                features.check(parts[name].data, f"'{path}'")
        return parts

    def fit(
        self, folder: Path, parts: Mapping[str, Part], data: TrainingData, runs: Mapping[Path, Config]
    ) -> list[DynamicsModel | DivergenceError]:
        """Train a model for each run's path, and write it. If a resumed job has them all, it reads them."""
        train, val = parts["train"].data, parts["val"].data
        configs = [with_lengths(config, len(train), len(val)) for config in runs.values()]
        task = choose_features(train, self.task, configs[0].target).task
        fingerprint, content = train.fingerprint(), content_recipe(parts, data)
        codes = [code_recipe_for(config, data) for config in configs]

        def recipe(configs: Sequence[Config]) -> dict[str, Any]:
            stored = [config.stored() for config in configs]
            return _recipe(stored, task, fingerprint, origins_of(parts)) | content

        recipes = {
            path: recipe([config]) | code for path, config, code in zip(runs, configs, codes, strict=True)
        }
        whole = recipe(configs) | {"orders of the losses": [config.stored()["loss"] for config in configs]}
        for number, code in enumerate(codes):
            whole |= {f"{name} (run {number})" if codes[1:] else name: value for name, value in code.items()}
        checkpoint = Checkpoint(folder, whole)
        if not self.resume:
            checkpoint.path.unlink(missing_ok=True)
        elif checkpoint.path.exists():
            checkpoint.check()
        elif all(model_path(path).exists() for path in runs):
            return [
                _finished(path, config, recipes[path], self.settings)
                for path, config in zip(runs, configs, strict=True)
            ]
        elif not self.overwrite and any(folder.glob("[!.]*")):
            raise InputError(
                f"'{self.out}' holds neither a checkpoint nor these runs, so there is nothing to resume.\n"
                "Repeat its data and options, or choose another --out."
            )
        models = fit_many(data, configs, progress=True, checkpoint=checkpoint)
        sound = {
            path: each for path, each in zip(runs, models, strict=True) if isinstance(each, DynamicsModel)
        }
        self._write(sound, origins_of(parts), recipes)
        return models

    def _write(
        self, models: Mapping[Path, DynamicsModel], origins: Mapping[str, Origin], recipes: Mapping[Path, Any]
    ) -> None:
        if of_study := bool(models and self.out not in models):
            clear_outputs(self.out, keep=[CHECKPOINT])
        for path, model in models.items():
            if self.model_only:
                with replacing(path) as temporary:
                    temporary.write_bytes(model_with(model, recipes[path]))
            else:
                write_run(path, model, origins, recipes[path], of_study=of_study)


def content_recipe(parts: Mapping[str, Part], data: TrainingData) -> dict[str, Any]:
    """What decides a model, and is neither a setting nor among the fields that make two Tasks equal."""
    recipe: dict[str, Any] = {}
    for name, role in (("train", "training"), ("val", "validation"), ("test", "held-out")):
        recipe |= data_recipe(role, parts[name].data if name in parts else None)
    task = data.complete_task
    known = [name for name in ("reward", "terminated") if getattr(task, name) and name not in task.overruled]
    return recipe | {"physics": data.stated_physics.to_json(), "functions in the Task": known}


def code_recipe_for(config: Config, data: TrainingData) -> dict[str, Any]:
    if config.loss in OBJECTIVES and not (config.network or config.prior):
        return {}
    return dynamics_code_recipe(config, features_for(data, config), data.train)


def _finished(
    path: Path, config: Config, recipe: Mapping[str, Any], given: Mapping[str, Any]
) -> DynamicsModel:
    started = model_header(path).get("recipe")
    check_same(started or {}, recipe)
    model, origins = read_run(path, UserFunctions.of(config.network, config.prior))
    if not started:
        _check_what_it_shows(model, origins, config, recipe, given)
    return model


def _check_what_it_shows(
    model: DynamicsModel,
    origins: Mapping[str, Origin],
    config: Config,
    recipe: Mapping[str, Any],
    given: Mapping[str, Any],
) -> None:
    """For a model that has no recipe, because it is older or was saved from Python."""
    started = _recipe(
        [Config().stored() | model.config], model.features.task, model.data_fingerprint, origins
    )
    if older := {"robust", "physics"} - model.config.keys():  # it was trained without them
        started |= {f"values of {name}": "False" for name in older}
        for name in (*older, "calibrate"):  # their defaults have changed since
            if given.get(name) is None:
                del started[f"values of {name}"]
    for name in SEARCHED if config.search else ():
        if getattr(config, name) is None:
            del started[f"values of {name}"]
    # The model's Task has followed the data, and the recipe's is as declared.
    followed = ("overruled", "derived", "angles", "time_limit")
    own, now = (
        {name: value for name, value in each["Task fields"].items() if name not in followed}
        for each in (started, recipe)
    )
    check_same(started | {"Task fields": own}, {**recipe, "Task fields": now})


def _recipe(
    configs: Sequence[Mapping[str, Any]], task: Task, fingerprint: str, origins: Mapping[str, Origin]
) -> dict[str, Any]:
    """A run may go on elsewhere, so the device is not part of it."""
    settings = {
        f"values of {name}": ", ".join(
            dict.fromkeys(str(config.get(name)).strip("()[]") for config in configs)
        )
        for name in SETTINGS
        if name not in RUNTIME_SETTINGS
    }
    held_out = {f"{name} data": origins[name].fingerprint for name in ("val", "test") if name in origins}
    data = {"training data": fingerprint} | held_out
    return {"numbers of runs": len(configs), **settings, **data, "Task fields": task.identity()}
