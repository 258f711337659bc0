"""Train from dataset files into run folders: one ensemble, or losses × seeds side by side."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

from dynuq import formats
from dynuq._support.ownership import REPORT
from dynuq.errors import DivergenceError, DivergenceWarning, InputError
from dynuq.evaluation import Evaluation
from dynuq.evaluation.evaluating import scores_of
from dynuq.evaluation.summary import ScoredRun, Summary
from dynuq.experiments.job import Job
from dynuq.experiments.parts import Part, checked, origins_of
from dynuq.experiments.runs import save_run
from dynuq.models.dynamics import DynamicsModel
from dynuq.training.options import resolve, size_of
from dynuq.training.settings import Config
from dynuq.training.training_data import choose_features


def train(job: Job) -> tuple[DynamicsModel, Evaluation]:
    """The model and its validation scores."""
    config = resolve(job.settings, job.config)
    with job.claim() as folder:
        parts = job.load(config)
        config = resolve(job.settings, job.config, size=size_of(parts["train"].data))
        data = checked(parts, job.task, config.robust)
        (model,) = job.fit(folder, parts, data, {job.out: config})
        if isinstance(model, DivergenceError):
            raise model
        if job.model_only:
            model.save(job.out, overwrite=True)
        else:
            save_run(job.out, model, origins_of(parts))
    return model, scores_of(model, data.usable(config.robust)[1])


@contextmanager
def comparing(
    job: Job, losses: Sequence[str], seeds: int, other: Path | None = None
) -> Iterator[tuple[str, list[Summary]]]:
    """The data's name and each loss's test scores, while the folder is still claimed for their report.

    Every seed is an ensemble, and all share one split.
    """
    first, *_ = _recipes(job, losses)
    if seeds < 1:
        raise InputError(f"seeds must be at least 1; got {seeds}.")
    if job.model_only:
        raise InputError("compare writes several models. Name a folder as --out.")
    with job.claim(REPORT):
        yield _compare(job, job.load(first), losses, seeds, other)


def _compare(
    job: Job, parts: Mapping[str, Part], losses: Sequence[str], seeds: int, other: Path | None
) -> tuple[str, list[Summary]]:
    recipes = _recipes(job, losses, size_of(parts["train"].data))
    if "test" not in parts:
        raise InputError(
            "compare scores a test part, and there is none.\nPass --test FILE, or --split 70,15,15."
        )
    features = choose_features(parts["train"].data, job.task, recipes[0].target)
    if unfamiliar := formats.read(other) if other else None:
        features.check(unfamiliar, f"'{other}'")

    configs = [replace(recipe, seed=recipe.seed + seed) for recipe in recipes for seed in range(seeds)]
    folders = {
        job.out / "runs" / f"{each.loss_spelling.replace(':', '-')}-seed{each.seed}": each for each in configs
    }
    data = checked(parts, job.task, recipes[0].robust)
    models, summaries = zip(folders, job.fit(job.out, parts, data, folders), strict=True), []
    for recipe in recipes:
        runs = []
        for folder, model in islice(models, seeds):
            if isinstance(model, DivergenceError):
                warnings.warn(str(model), DivergenceWarning, stacklevel=2)
                continue
            save_run(folder, model, origins_of(parts))
            runs.append(ScoredRun.measure(str(folder), model, parts["test"].data, unfamiliar))
        summaries.append(Summary(recipe.loss, recipe.beta, recipe.members, runs, seeds - len(runs)))
    if not any(summary.runs for summary in summaries):
        raise DivergenceError("every training diverged.\nLower --learning-rate.")
    return features.task.name or job.data.stem, summaries


def _recipes(job: Job, losses: Sequence[str], size: int = 0) -> list[Config]:
    """`--beta` is the β of a bare `beta-nll` among the losses."""
    bare = [loss.strip().lower() == "beta-nll" for loss in losses]
    beta = job.settings.get("beta")
    if beta is not None and not any(bare):
        raise InputError(
            "--beta applies to a bare beta-nll in --losses, and there is none. Write beta-nll:0.25."
        )
    recipes = [
        resolve({**job.settings, "loss": loss, "beta": beta if takes_beta else None}, job.config, size=size)
        for loss, takes_beta in zip(losses, bare, strict=True)
    ]
    if len({recipe.loss_spelling for recipe in recipes}) < len(recipes):
        raise InputError(f"--losses {','.join(losses)} names one loss twice. Name each once.")
    return recipes
