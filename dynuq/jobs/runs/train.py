"""Train from dataset files into run folders, in a way that can be stopped and resumed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dynuq._support.claims import Work, claim_work, nothing_to_resume
from dynuq._support.files import replacing
from dynuq._support.ownership import RUN, clear_outputs
from dynuq._support.recipes import check_same
from dynuq.errors import DivergenceError, InputError
from dynuq.evaluation import Evaluation
from dynuq.evaluation.one_step.evaluate import scores_of
from dynuq.jobs.runs.folder import (
    is_run,
    model_header,
    model_with,
    read_run,
    recorded_fingerprints,
    write_run,
)
from dynuq.jobs.runs.inputs import Inputs
from dynuq.jobs.runs.split import Origin
from dynuq.migrations.runs import recipe_of_model
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.storage.model_file import model_path
from dynuq.models.storage.user_functions import UserFunctions
from dynuq.task import Task
from dynuq.training.config.resolve import for_data, resolve
from dynuq.training.config.settings import RUNTIME_SETTINGS, SEARCHED, SETTINGS, Config
from dynuq.training.engine.checkpoint import CHECKPOINT, Checkpoint, started_recipe
from dynuq.training.engine.members.hardware import choose_device
from dynuq.training.fit import fit_many


@dataclass(frozen=True)
class Job:
    """What `train` and `compare` share. An `out` that ends in .safetensors is a model alone."""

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
    def started(self, config: Config, writes: Sequence[str] = RUN) -> Iterator[tuple[Work, Inputs]]:
        """Claim the output, and load the data. A checkpoint outlives the block only if it can be resumed."""
        if self.model_only and self.out == model_path(self.out.parent) and is_run(self.out.parent):
            raise InputError(
                f"'{self.out}' is one of a run's files.\nWrite --out {self.out.parent}, or name another file."
            )
        choose_device(config.device)
        marks, writes = (CHECKPOINT, "model.safetensors", "runs"), (*writes, CHECKPOINT)
        with claim_work(
            self.out, writes, marks, self.overwrite, self.resume, is_file=self.model_only
        ) as work:
            recorded = _started_from(work.folder) if work.resumes else ()
            try:
                yield work, Inputs.load((self.data, self.val, self.test), self.task, config, recorded)
            except DivergenceError:
                (work.folder / CHECKPOINT).unlink(missing_ok=True)
                raise
            (work.folder / CHECKPOINT).unlink(missing_ok=True)

    def fit(
        self, work: Work, inputs: Inputs, runs: Mapping[Path, Config]
    ) -> list[DynamicsModel | DivergenceError]:
        """Train a model for each run's path, and write it. If a resumed job has them all, it reads them."""
        runs = {path: for_data(config, inputs.data.train, inputs.data.val) for path, config in runs.items()}
        whole, recipes = _recipes(inputs, runs)
        checkpoint = Checkpoint(work.folder, whole)
        if not self.resume:
            checkpoint.path.unlink(missing_ok=True)
        elif checkpoint.path.exists():
            checkpoint.check()
        elif all(model_path(path).exists() for path in runs):
            return [_finished(path, config, recipes[path]) for path, config in runs.items()]
        elif work.resumes and not self.overwrite:
            raise nothing_to_resume(self.out)

        models = fit_many(inputs.data, list(runs.values()), progress=True, checkpoint=checkpoint)
        sound = {
            path: each for path, each in zip(runs, models, strict=True) if isinstance(each, DynamicsModel)
        }
        of_study = self.out not in runs
        if sound and of_study:
            clear_outputs(self.out, keep=[CHECKPOINT])
        for path, model in sound.items():
            if self.model_only:
                with replacing(path) as temporary:
                    temporary.write_bytes(model_with(model, recipes[path]))
            else:
                write_run(path, model, inputs.origins, recipes[path], of_study=of_study)
        return models


def train(job: Job) -> tuple[DynamicsModel, Evaluation]:
    """The model and its validation scores."""
    config = resolve(job.settings, job.config, beside=["val"] if job.val else [])
    with job.started(config) as (work, inputs):
        (model,) = job.fit(work, inputs, {job.out: config})
        if isinstance(model, DivergenceError):
            raise model
    return model, scores_of(model, inputs.data.usable(config.robust)[1])


def _started_from(folder: Path) -> set[str]:
    """The fingerprints of the files that the work in a folder was begun with."""
    recipe = started_recipe(folder)
    fingerprints = {recipe.get(f"{part} data") for part in ("training", "val", "test")}
    return {each for each in fingerprints if each} or recorded_fingerprints(folder)


def _finished(path: Path, config: Config, recipe: Mapping[str, Any]) -> DynamicsModel:
    """A model that is older, or was saved from Python, has no recipe, and is judged by what it shows."""
    started = model_header(path).get("recipe")
    check_same(started or {}, recipe)
    model, origins = read_run(path, UserFunctions(config.network, config.prior))
    if not started:
        settings = Config().stored() | model.config
        if config.search:  # it has chosen those that were left out
            settings |= {name: None for name in SEARCHED if getattr(config, name) is None}
        shown = _recipe([settings], model.features.task, model.data_fingerprint, origins)
        check_same(recipe_of_model(shown, model.config, config.given, recipe), recipe)
    return model


def _recipes(inputs: Inputs, runs: Mapping[Path, Config]) -> tuple[dict[str, Any], dict[Path, Any]]:
    """That of all the runs, for their checkpoint, and each one's, for its model."""
    data = (inputs.features.task, inputs.data.train.fingerprint(), inputs.origins)
    content = inputs.content_recipe()
    stored = [config.stored() for config in runs.values()]
    whole = _recipe(stored, *data) | content | {"orders of the losses": [each["loss"] for each in stored]}
    recipes = {}
    for number, (path, config) in enumerate(runs.items()):
        code = inputs.code_recipe(config)
        recipes[path] = _recipe([config.stored()], *data) | content | code
        suffix = f" (run {number})" if len(runs) > 1 else ""
        whole |= {name + suffix: value for name, value in code.items()}
    return whole, recipes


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
