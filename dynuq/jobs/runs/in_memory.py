"""What `dynuq evaluate` and `dynuq compare` do, for models and data that are already in Python."""

from collections.abc import Mapping, Sequence
from typing import Any

from dynuq._support.files import PathLike
from dynuq.errors import InputError
from dynuq.evaluation.multistep.replay import HORIZON
from dynuq.evaluation.summary import ScoredRun, Summary
from dynuq.jobs.runs.compare import for_seeds, loss_configs, run_name, summarise
from dynuq.losses import LossFunction
from dynuq.models.base import Model
from dynuq.report.report import Report
from dynuq.task import Task
from dynuq.training.config.resolve import size_of
from dynuq.training.data.checked import TrainingData, choose_features
from dynuq.training.fit import fit_many
from dynuq.transitions import Transitions


def make_report(
    models: Model | Mapping[str, Model | Sequence[Model]],
    data: Transitions,
    *,
    other: Transitions | None = None,
    target: str | None = None,
    seed: int = 0,
    horizon: int = HORIZON,
) -> Report:
    """Score models on held-out data, as `dynuq evaluate` does.

    Args:
        models: One model, or several by name. A list under one name holds the seeds of one row.
        other: Data from another policy, to see whether the members' disagreement detects it.
        target: As for `dynuq.evaluate`.
        horizon: Steps that each free run looks ahead.
    """
    named = models if isinstance(models, Mapping) else {"model": models}
    rows = {name: list(own) if isinstance(own, Sequence) else [own] for name, own in named.items()}
    every = [model for own in rows.values() for model in own]
    if not (rows and all(rows.values()) and all(isinstance(model, Model) for model in every)) or isinstance(
        models, Sequence
    ):
        raise InputError('make_report takes a model, or a dictionary such as {"small": a, "large": [b, c]}.')
    summaries = [
        Summary.of(
            [ScoredRun.measure(str(name), model, data, other, target, seed, horizon) for model in own],
            str(name) if named is models else "",
        )
        for name, own in rows.items()
    ]
    records = [run.to_json() for summary in summaries for run in summary.runs]
    return Report({_name(every[0].task): summaries}, records, isinstance(models, Mapping), rows)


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
    recipes = loss_configs(
        losses.split(",") if isinstance(losses, str) else losses, settings, config, size_of(train)
    )
    configs, data = for_seeds(recipes, seeds), TrainingData.check(train, val, task, robust=recipes[0].robust)
    features = choose_features(train, task, recipes[0].target)
    for role, part in (("the test data", test), ("the other data", other)):
        if part:
            features.check(part.sound(recipes[0].robust), role)
    trained = dict(zip(map(run_name, configs), fit_many(data, configs, progress=progress), strict=True))
    summaries = summarise(recipes, trained, test, other)
    models: Any = {
        recipe.loss_spelling: [trained[run.name] for run in summary.runs]
        for recipe, summary in zip(recipes, summaries, strict=True)
    }
    return Report({_name(data.task): summaries}, [each.to_json() for each in summaries], models=models)


def _name(task: Task | None) -> str:
    return (task and task.name) or "Data"
