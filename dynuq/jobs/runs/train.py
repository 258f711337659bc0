"""Train from dataset files into run folders: one ensemble, or losses × seeds side by side."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from dynuq import formats
from dynuq._support.ownership import REPORT
from dynuq.errors import DivergenceError, InputError
from dynuq.evaluation import Evaluation
from dynuq.evaluation.one_step.evaluate import scores_of
from dynuq.evaluation.summary import Summary
from dynuq.jobs.runs.compare import for_seeds, loss_configs, run_name, summarise
from dynuq.jobs.runs.job import Job
from dynuq.jobs.runs.split import Part, checked
from dynuq.models.dynamics import DynamicsModel
from dynuq.training.config.resolve import resolve, size_of
from dynuq.training.data.checked import choose_features


def train(job: Job) -> tuple[DynamicsModel, Evaluation]:
    """The model and its validation scores."""
    config = resolve(job.settings, job.config)
    with job.claim() as folder:
        parts = job.load(folder, config)
        config = resolve(job.settings, job.config, size=size_of(parts["train"].data))
        data = checked(parts, job.task, config.robust)
        (model,) = job.fit(folder, parts, data, {job.out: config})
        if isinstance(model, DivergenceError):
            raise model
    return model, scores_of(model, data.usable(config.robust)[1])


@contextmanager
def comparing(
    job: Job, losses: Sequence[str], seeds: int, other: Path | None = None
) -> Iterator[tuple[str, list[Summary]]]:
    """The data's name and each loss's test scores, while the folder is still claimed for their report.

    Every seed is an ensemble, and all share one split.
    """
    first, *_ = for_seeds(loss_configs(losses, job.settings, job.config), seeds)
    if job.model_only:
        raise InputError("compare writes several models. Name a folder as --out.")
    with job.claim(REPORT):
        yield _compare(job, job.load(job.out, first), losses, seeds, other)


def _compare(
    job: Job, parts: Mapping[str, Part], losses: Sequence[str], seeds: int, other: Path | None
) -> tuple[str, list[Summary]]:
    recipes = loss_configs(losses, job.settings, job.config, size_of(parts["train"].data))
    if "test" not in parts:
        raise InputError(
            "compare scores a test part, and there is none.\nPass --test FILE, or --split 70,15,15."
        )
    features = choose_features(parts["train"].data, job.task, recipes[0].target)
    if unfamiliar := formats.read(other) if other else None:
        features.check(unfamiliar, f"'{other}'")

    folders = {job.out / "runs" / run_name(config): config for config in for_seeds(recipes, seeds)}
    data = checked(parts, job.task, recipes[0].robust)
    models = dict(zip(map(str, folders), job.fit(job.out, parts, data, folders), strict=True))
    return features.task.name or job.data.stem, summarise(recipes, models, parts["test"].data, unfamiliar)
