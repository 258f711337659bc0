"""Losses × seeds, trained side by side on one split and scored: in memory, or from files into a folder."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from dynuq import formats
from dynuq._support.files import PathLike
from dynuq._support.ownership import REPORT
from dynuq._support.validation import Count, checked
from dynuq.errors import DivergenceError, DivergenceWarning, InputError, warn_caller
from dynuq.evaluation.summary import ScoredRun, Summary
from dynuq.jobs.runs.folder import folder_spelling
from dynuq.jobs.runs.train import Job
from dynuq.losses import LossFunction
from dynuq.models.components.matching import check_data
from dynuq.models.dynamics import DynamicsModel
from dynuq.report.report import Report
from dynuq.task import Task
from dynuq.training.config.resolve import resolve_uncalibrated, with_losses
from dynuq.training.config.settings import Config
from dynuq.training.data.checked import TrainingData, choose_features
from dynuq.training.fit import fit_many
from dynuq.transitions import Transitions


class Comparison(NamedTuple):
    """The data's name, and for each loss its row and its models."""

    name: str
    summaries: list[Summary]
    models: dict[str, list[DynamicsModel]]

    def report(self) -> Report:
        records = [summary.to_json() for summary in self.summaries]
        return Report({self.name: self.summaries}, records, models=self.models)


def compare(
    train: Transitions,
    val: Transitions,
    test: Transitions,
    *,
    losses: Sequence[str | LossFunction] = ("nll", "beta-nll", "mm", "mse"),
    seeds: int = 5,
    other: Transitions | None = None,
    task: str | Task | None = None,
    config: PathLike | None = None,
    progress: bool = True,
    **settings: Any,
) -> Report:
    """Train each loss with each seed, all side by side, and score them on `test`, as `dynuq compare` does.

    Args:
        losses: As `dynuq.fit` takes them. A function's row has the function's name.
        seeds: Ensembles for each loss, from the setting `seed` upward.
        other: As for `make_report`.
        settings: Those of `dynuq.fit`, including `network` and `preset`.
    """
    if not all(isinstance(part, Transitions) for part in (train, val, test)):
        raise InputError("compare takes three Transitions. For one dataset, write compare(*data.split()).")
    configs = _configs(losses.split(",") if isinstance(losses, str) else losses, seeds, settings, config)
    first = configs[0]
    data = TrainingData.check(train, val, task, robust=first.robust)
    features = choose_features(train, task, first.target)
    for role, part in (("the test data", test), ("the other data", other)):
        if part:
            check_data(features, part.sound(first.robust), role)

    def fit(runs: Mapping[Path, Config]) -> list[DynamicsModel | DivergenceError]:
        return fit_many(data, list(runs.values()), progress=progress)

    return _compared(features.task.name or "Data", configs, Path(), fit, test, other).report()


@contextmanager
def compare_files(
    job: Job, losses: Sequence[str], seeds: int, other: Path | None = None
) -> Iterator[Comparison]:
    """The result, while the folder is still claimed for its report."""
    configs = _configs(losses, seeds, job.settings, job.config, beside=["val"] if job.val else [])
    if job.model_only:
        raise InputError("compare writes several models. Name a folder as --out.")
    if not job.test and (job.val or not configs[0].split[2]):
        raise InputError(
            "compare scores a test part, and there is none.\nPass --test FILE, or --split 70,15,15."
        )
    with job.started(configs[0], REPORT) as (work, inputs):
        if unfamiliar := formats.read(other) if other else None:
            check_data(inputs.features, unfamiliar, f"'{other}'")
        name, fit = inputs.features.task.name or job.data.stem, partial(job.fit, work, inputs)
        yield _compared(name, configs, job.out / "runs", fit, inputs.parts["test"].data, unfamiliar)


def _configs(
    losses: Sequence[str | LossFunction],
    seeds: int,
    settings: Mapping[str, Any],
    file: PathLike | None,
    beside: Sequence[str] = (),
) -> list[Config]:
    """One for each loss and seed."""
    if not losses or settings.get("loss") is not None:
        raise InputError('name what to compare as a list, such as losses=["nll", "mm"].')
    configs = [resolve_uncalibrated(each, file, beside=beside) for each in with_losses(settings, losses)]
    if len({*map(folder_spelling, configs)}) < len(configs):
        spelled = ",".join(config.loss_spelling for config in configs)
        raise InputError(
            f"--losses {spelled} names one loss twice.\n"
            "Name each once. In Python, give each function a __name__ of its own."
        )
    offsets = range(checked("seeds", seeds, Count))
    return [replace(config, seed=config.seed + offset) for config in configs for offset in offsets]


def _compared(
    name: str,
    configs: Sequence[Config],
    folder: Path,
    fit: Callable[[Mapping[Path, Config]], list[DynamicsModel | DivergenceError]],
    test: Transitions,
    other: Transitions | None,
) -> Comparison:
    """Train with `fit`, and give each loss a row. `name` is the data's. Runs are named within `folder`."""
    runs = {folder / f"{folder_spelling(config)}-seed{config.seed}": config for config in configs}
    trained = dict(zip(runs, fit(runs), strict=True))
    summaries, models = [], {}
    for loss, config in {config.loss_spelling: config for config in configs}.items():
        paths = [path for path in runs if runs[path].loss_spelling == loss]
        sound = {}
        for path in paths:
            if isinstance(model := trained[path], DivergenceError):
                warn_caller(DivergenceWarning(str(model)))
            else:
                sound[str(path)] = model
        scored = [ScoredRun.measure(run, model, test, other) for run, model in sound.items()]
        summaries.append(
            Summary(str(config.loss), config.beta, config.members, scored, len(paths) - len(sound))
        )
        models[loss] = list(sound.values())
    if not any(models.values()):
        raise DivergenceError("every training diverged.\nLower --learning-rate.")
    return Comparison(name, summaries, models)
