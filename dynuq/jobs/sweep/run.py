"""`sweep`: train a grid of configurations into one folder, skipping those that are there."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from dynuq._support.children import WorkerLostError
from dynuq._support.claims import Work, claim_work
from dynuq._support.files import PathLike, is_temporary, reading_json, write_text
from dynuq._support.ownership import SWEEP, is_signed
from dynuq._support.progress import progress_bar
from dynuq._support.recipes import check_same
from dynuq._support.validation import Count, checked
from dynuq._support.workers import Processes, Workers, usual_jobs, workers
from dynuq.errors import InputError
from dynuq.evaluation.trial import Trial
from dynuq.jobs.runs.folder import folder_spelling, model_header, recorded_fingerprints, write_run
from dynuq.jobs.runs.inputs import Inputs
from dynuq.jobs.sweep.grid import Grid, GridPoint
from dynuq.jobs.sweep.packs import Pack, Problem, ScoredModel, packed, train_pack, validation_scores
from dynuq.migrations.runs import (
    ALWAYS_HASHED,
    is_cross_fitted,
    recipe_of_sweep,
    sweep_discovers,
    sweep_has_physics,
)
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.storage.model_file import model_path
from dynuq.physics import Physics
from dynuq.report.records import to_json
from dynuq.report.sweep import write_sweep_report
from dynuq.task import Task
from dynuq.training.config.resolve import for_data, resolve
from dynuq.training.config.settings import RUNTIME_SETTINGS, Config
from dynuq.training.data.checked import TrainingData
from dynuq.training.engine.checkpoint import CHECKPOINT, Checkpoint
from dynuq.training.engine.members.hardware import choose_device

FORMAT_VERSION = 1

_RECIPE, _SCORES, _PARTIAL = "sweep.json", "validation.json", "partial"


def sweep(
    grid: PathLike | Mapping[str, Any],
    out: PathLike,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    threads: int = 1,
    pack: int = 8,
    task: str | Task | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> list[Trial]:
    """Train every configuration of a grid, and score it on the validation data. docs/sweeps.md has the rest.

    Args:
        grid: A TOML file, or a dictionary with the same keys.
        out: Gets the runs, a table and the sensitivity figure. Runs that it holds are not repeated.
        jobs: Local processes. By default they fill the CPU's cores, and a GPU gets one.
        scheduler: The address of a Dask scheduler, whose workers replace the local processes.
        threads: Of each process or worker.
        pack: Networks that train as one batch. With the same `pack` and `threads`, and the same kind of
            processor, results do not depend on `jobs` or `scheduler`.
        overwrite: Train the finished runs again.
    """
    jobs = checked("jobs", jobs, Count | None)
    threads, pack = checked("threads", threads, Count), checked("pack", pack, Count)
    plan, out = Grid.read(grid), Path(out)
    on_gpu = scheduler is None and choose_device(plan.shared.device).type == "cuda"
    with (
        claim_work(out, SWEEP, [_RECIPE], overwrite, resume=not overwrite) as work,
        workers(jobs or usual_jobs(on_gpu, threads), scheduler) as spread,
    ):
        inputs = Inputs.load(
            plan.files, task, plan.shared, recorded_fingerprints(out) if work.resumes else ()
        )
        recipe = {
            "training data": inputs.data.train.fingerprint(),
            "validation data": inputs.data.val.fingerprint(),
            "Task fields": inputs.features.task.identity(),
        }
        inputs = _begin(work, inputs, recipe)
        data = inputs.data

        names, configs = {}, {}
        for index, point in enumerate(plan.points):
            if isinstance(point.config, Config):
                config = for_data(point.config, data.train, data.val)
                names[index] = _run_name(config, recipe)
                configs[names[index]] = config
        for config in configs.values():
            data.features_to_train(config)  # tested and found here and once, so that a warning is seen
        recipes = {
            name: _later_settings(config) | inputs.code_recipe(config) for name, config in configs.items()
        }
        finished = {name for name in configs if work.resumes and model_path(out / "runs" / name).is_file()}
        for name in sorted(finished):
            check_same(model_header(out / "runs" / name).get("recipe", {}), recipes[name])
        packs = [
            {name: each[name] for name in each if name not in finished} for each in packed(configs, pack)
        ]

        failures = {}
        with progress_bar("configurations", len(configs), progress) as report:
            results = _train(spread, Problem(data, threads), [*filter(None, packs)], recipes, out / _PARTIAL)
            for done, (name, result) in enumerate(results, len(finished) + 1):
                if isinstance(result, ScoredModel):
                    run, texts = out / "runs" / name, {_SCORES: to_json(result.scores)}
                    write_run(run, result.model, inputs.origins, recipes[name], of_study=True, texts=texts)
                else:
                    failures[name] = result
                report(done, f"{len(failures)} failed" if failures else "")
        _clear_packs(out / _PARTIAL)
        for name in finished:
            _bring_up_to_date(out / "runs" / name, configs[name], data)
        trials = [_trial(point, names.get(index), out, failures) for index, point in enumerate(plan.points)]
        write_sweep_report(out, trials)
    return trials


def _begin(work: Work, inputs: Inputs, recipe: Mapping[str, Any]) -> Inputs:
    """Write `sweep.json`, if the sweep is new or the same, and give the inputs to go on with.

    `recipe` is what the names of the runs are made of, so what was added to it later is kept apart.
    """
    path, content = work.folder / _RECIPE, inputs.content_recipe()
    header = {
        "format_version": FORMAT_VERSION,
        "recipe": recipe,
        "content": content,
        "physics": content["physics"],
        "discovers": True,
    }
    if work.resumes:
        with reading_json(path, "sweep", FORMAT_VERSION) as stored:
            started = recipe_of_sweep(stored)
        check_same(started, recipe_of_sweep(header))
        if not sweep_discovers(stored):
            inputs = replace(inputs, data=replace(inputs.data, discovers=False))
            del header["discovers"]
        if not sweep_has_physics(stored):
            inputs = replace(inputs, data=replace(inputs.data, stated_physics=Physics()))
            del header["physics"]
    else:
        _clear_packs(work.folder / _PARTIAL)
    work.make_room()
    write_text(path, to_json(header))
    return inputs


def _later_settings(config: Config) -> dict[str, Any]:
    """What a run's name does not settle, since it has these only where they differ from the preset's."""
    settled = (*ALWAYS_HASHED, *RUNTIME_SETTINGS)
    return {f"values of {name}": value for name, value in config.stored().items() if name not in settled}


def _run_name(config: Config, recipe: Mapping[str, Any]) -> str:
    """It depends neither on the rest of the grid, which may therefore grow, nor on how the run is computed.

    A setting that `Config` gains changes no name, as long as it is left as the preset has it.
    """
    usual = resolve({"preset": config.preset}).stored()
    settings = config.stored() | {name: usual[name] for name in RUNTIME_SETTINGS}
    hashed = {
        name: value for name, value in settings.items() if name in ALWAYS_HASHED or value != usual.get(name)
    }
    shape = f"{config.layers}x{config.width}-{config.activation}"
    if config.network:
        shape = config.network.rpartition(":")[2]
    digest = _digest([hashed, recipe])
    return f"{folder_spelling(config)}-{shape}-lr{config.learning_rate:g}-seed{config.seed}-{digest}"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def _train(
    spread: Workers,
    problem: Problem,
    configs: list[dict[str, Config]],
    recipes: Mapping[str, Mapping[str, Any]],
    partial: Path,
) -> Iterator[tuple[str, ScoredModel | str]]:
    local = isinstance(spread, Processes)
    packs = [Pack(each) for each in configs]
    for index, each in enumerate(configs if local else ()):
        recipe = {f"{key} of {name}": value for name in each for key, value in recipes[name].items()}
        checkpoint = Checkpoint(folder := partial / _digest([*each]), {"runs": [*each]} | recipe)
        try:
            checkpoint.check()
        except InputError:  # its code has been edited, and none of these runs has finished
            _clear_pack(folder)
        packs[index] = Pack(each, checkpoint)
    for index, results in spread.map(train_pack, problem, packs):
        if isinstance(results, WorkerLostError):
            results = dict.fromkeys(configs[index], str(results))
        yield from results.items()
        if saved := packs[index].checkpoint:
            _clear_pack(saved.path.parent)


def _clear_packs(partial: Path) -> None:
    """The folder may be the user's too, so only checkpoints go, and the folders that they leave empty."""
    packs = [folder for folder in partial.glob("*") if re.fullmatch(r"[0-9a-f]{10}", folder.name)]
    for folder in filter(Path.is_dir, packs):
        _clear_pack(folder)


def _clear_pack(folder: Path) -> None:
    for path in (folder / CHECKPOINT, *folder.glob(f".{CHECKPOINT}.*")):
        if is_signed(path) or is_temporary(path):
            path.unlink()
    with suppress(OSError):
        folder.rmdir()
        folder.parent.rmdir()


def _bring_up_to_date(run: Path, config: Config, data: TrainingData) -> None:
    scores = _stored_scores(run)
    if config.calibrate and not is_cross_fitted(scores):
        model = DynamicsModel.load(run, network=config.network, prior=config.prior)
        write_text(run / _SCORES, to_json(scores | validation_scores(model, data, config)))


def _trial(point: GridPoint, name: str | None, out: Path, failures: Mapping[str, str]) -> Trial:
    if name is None or name in failures:
        return Trial(point.settings, error=failures[name] if name else str(point.config))
    scores = _stored_scores(run := out / "runs" / name)
    return Trial(point.settings, run, scores["rmse"], scores["ll"], scores["warning"])


def _stored_scores(run: Path) -> dict[str, Any]:
    with reading_json(run / _SCORES, "scores") as scores:
        return scores | {name: scores[name] for name in ("rmse", "ll", "warning")}
