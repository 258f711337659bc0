"""`sweep`: train a grid of configurations into one folder, skipping those that are there."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib

from dynuq._support.children import WorkerLostError
from dynuq._support.claims import claim_folder
from dynuq._support.files import PathLike, check_version, is_temporary, reading, write_text
from dynuq._support.ownership import clear_outputs, is_signed
from dynuq._support.progress import progress_bar
from dynuq._support.recipes import check_same
from dynuq._support.workers import Processes, Workers, workers
from dynuq.errors import InputError
from dynuq.evaluation.trial import Trial
from dynuq.jobs.runs.compare import folder_spelling
from dynuq.jobs.runs.folder import model_header, recorded_fingerprints, write_run
from dynuq.jobs.runs.job import code_recipe_for, content_recipe
from dynuq.jobs.runs.split import Part, checked, load_parts, origins_of
from dynuq.jobs.sweep.grid import Grid, GridPoint
from dynuq.jobs.sweep.packs import Pack, Problem, ScoredModel, packed, train_pack, validation_scores
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.trained import model_path
from dynuq.physics import Physics
from dynuq.report.records import to_json
from dynuq.report.sweep import write_sweep_report
from dynuq.task import Task
from dynuq.tasks.resolve import get_task
from dynuq.training.config.presets import UNCALIBRATED
from dynuq.training.config.resolve import resolve, size_of
from dynuq.training.config.schedule import with_lengths
from dynuq.training.config.settings import Config
from dynuq.training.data.checked import TrainingData, choose_features
from dynuq.training.engine.checkpoint import CHECKPOINT, Checkpoint
from dynuq.training.engine.members.hardware import choose_device

FORMAT_VERSION = 1

_RECIPE, _SCORES, _PARTIAL = "sweep.json", "validation.json", "partial"
_WRITES = (_RECIPE, "table.csv", "table.json", "table.md", "sensitivity.png", "sensitivity.pdf")
_DAMAGE = (ValueError, KeyError, TypeError, AttributeError)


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
    for name, value in (("jobs", 1 if jobs is None else jobs), ("threads", threads), ("pack", pack)):
        if not isinstance(value, int) or value < 1:
            raise InputError(f"{name} must be a whole number, at least 1; got {value!r}.")
    plan, out = Grid.read(grid), Path(out)
    first = next(point.config for point in plan.points if isinstance(point.config, Config))
    on_gpu = scheduler is None and choose_device(first.device).type == "cuda"
    jobs = jobs or (1 if on_gpu else max(joblib.cpu_count() // threads, 1))

    with (
        claim_folder(out, overwrite or (out / _RECIPE).exists(), writes=_WRITES),
        workers(jobs, scheduler) as spread,
    ):
        recorded = () if overwrite else recorded_fingerprints(out)
        parts = load_parts(plan.data, plan.val, plan.test, plan.split, plan.seed, recorded)
        recipe = _recipe(parts, get_task(task) if task else None, first.target)
        data = checked(parts, task, first.robust)
        physics = _adopt(out, recipe, content_recipe(parts, data), data.stated_physics, overwrite)
        data = replace(data, stated_physics=physics)
        problem = Problem(data, threads)

        names, configs = list[str | None](), {}
        for _, config, options in plan.points:
            if isinstance(config, Config):
                config = resolve(options, base=UNCALIBRATED, size=size_of(data.train))
                config = with_lengths(config, len(data.train), len(data.val))
                configs[name := _run_name(config, recipe, options)] = config
            names.append(name if isinstance(config, Config) else None)
        if any(config.physics for config in configs.values()):
            _ = data.physics  # tested here and once, so that a warning is seen
        wanted = {name for name in configs if overwrite or not model_path(out / "runs" / name).is_file()}
        recipes = {name: _own_recipe(config, data) for name, config in configs.items()}
        for name in sorted(configs.keys() - wanted):
            check_same(model_header(out / "runs" / name).get("recipe", {}), recipes[name])
        packs = [{k: v for k, v in each.items() if k in wanted} for each in packed(configs, pack)]

        failures = {}
        with progress_bar("configurations", len(configs), progress) as report:
            results = _train(spread, problem, [*filter(None, packs)], recipes, out / _PARTIAL)
            for done, (name, result) in enumerate(results, len(configs) - len(wanted) + 1):
                if isinstance(result, ScoredModel):
                    run, texts = out / "runs" / name, {_SCORES: to_json(result.scores)}
                    write_run(run, result.model, origins_of(parts), recipes[name], of_study=True, texts=texts)
                else:
                    failures[name] = result
                report(done, f"{len(failures)} failed" if failures else "")
        _clear_packs(out / _PARTIAL)
        for name in configs.keys() - wanted:
            _bring_up_to_date(out / "runs" / name, configs[name], data)
        trials = [_trial(point, name, out, failures) for point, name in zip(plan.points, names, strict=True)]
        write_sweep_report(out, trials)
    return trials


def _recipe(parts: Mapping[str, Part], task: Task | None, target: str) -> dict[str, Any]:
    """What all the runs in a folder have in common."""
    train, val = parts["train"].data, parts["val"].data
    features = choose_features(train, task, target)
    features.check(val, "the validation data")
    return {
        "training data": train.fingerprint(),
        "validation data": val.fingerprint(),
        "Task fields": features.task.identity(),
    }


def _own_recipe(config: Config, data: TrainingData) -> dict[str, Any]:
    """What a run's name does not settle."""
    settings = {f"values of {name}": getattr(config, name) for name in ("robust", "physics")}
    return settings | code_recipe_for(config, data)


def _adopt(
    out: Path, recipe: Mapping[str, Any], content: Mapping[str, Any], physics: Physics, overwrite: bool
) -> Physics:
    """Returns the physics to train with. A sweep from before Tasks had any goes on without.

    `content` is kept apart from `recipe`, which the names of stored runs are made of.
    """
    header = {
        "format_version": FORMAT_VERSION,
        "recipe": recipe,
        "content": content,
        "physics": physics.to_json(),
    }
    if overwrite:
        _clear_packs(out / _PARTIAL)
        clear_outputs(out)
    elif (path := out / _RECIPE).exists():
        with reading(path, "sweep", _DAMAGE):
            stored = json.loads(path.read_text(encoding="utf-8-sig"))
            check_version(stored["format_version"], FORMAT_VERSION)
            started, started_content = dict(stored["recipe"]), dict(stored.get("content", {}))
        check_same(started, recipe)
        check_same(started_content, content)
        if "physics" in stored:
            check_same({"physics": stored["physics"]}, header)
        else:
            physics = Physics()
            del header["physics"]
    write_text(out / _RECIPE, to_json(header))
    return physics


def _run_name(config: Config, recipe: Mapping[str, Any], options: Mapping[str, Any]) -> str:
    """It does not depend on the rest of the grid, which may therefore grow, nor on the device.

    Stored sweeps are recognised by it, so a setting that `Config` gains must be left out where it is
    as the preset has it.
    """
    settings = config.stored() | {"device": "auto", "cuda_graph": False}
    usual = resolve({"preset": options.get("preset")}).stored() | {"fast": config.fast}
    for name in ("robust", "physics", "network", "fast"):
        if settings[name] == usual[name]:
            del settings[name]
    loss, digest = folder_spelling(config), _digest([settings, recipe])
    shape = (
        config.network.rpartition(":")[2]
        if config.network
        else f"{config.layers}x{config.width}-{config.activation}"
    )
    return f"{loss}-{shape}-lr{config.learning_rate:g}-seed{config.seed}-{digest}"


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
    """Earlier releases scored a recalibrated run on the rows that it was recalibrated on."""
    if config.calibrate and not (stored := _stored_scores(run)).get("cross_fitted"):
        write_text(
            run / _SCORES,
            to_json(
                stored
                | validation_scores(
                    DynamicsModel.load(run, network=config.network, prior=config.prior), data, config
                )
            ),
        )


def _trial(point: GridPoint, name: str | None, out: Path, failures: Mapping[str, str]) -> Trial:
    if name is None or name in failures:
        return Trial(point.settings, error=failures[name] if name else str(point.config))
    scores = _stored_scores(run := out / "runs" / name)
    return Trial(point.settings, run, scores["rmse"], scores["ll"], scores["warning"])


def _stored_scores(run: Path) -> dict[str, Any]:
    with reading(path := run / _SCORES, "scores", _DAMAGE):
        scores = json.loads(path.read_text(encoding="utf-8-sig"))
        return scores | {name: scores[name] for name in ("rmse", "ll", "warning")}
