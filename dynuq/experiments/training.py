"""Train from dataset files into run folders: one ensemble, or losses × seeds side by side."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from dynuq._files import check_output_file, check_output_folder
from dynuq.errors import DivergenceError, DivergenceWarning, InputError
from dynuq.evaluation import Evaluation, evaluate
from dynuq.evaluation.summary import ScoredRun, Summary
from dynuq.experiments.parts import Part, load_parts, origins_of
from dynuq.experiments.runs import save_run
from dynuq.model import DynamicsModel
from dynuq.training.config import Config
from dynuq.training.fitting import choose_features, fit_many
from dynuq.training.hardware import choose_device
from dynuq.training.options import resolve
from dynuq.transitions import Transitions


@dataclass(frozen=True)
class Job:
    """The options that `train` and `compare` share. `settings` are `Config`'s, and the preset."""

    data: Path
    out: Path
    settings: Mapping[str, Any]
    val: Path | None = None
    test: Path | None = None
    task: str | None = None
    config: Path | None = None
    overwrite: bool = False

    def load(self, config: Config) -> dict[str, Part]:
        """The parts, with everything checked that could otherwise fail after the training."""
        choose_device(config.device)
        if self.val and self.settings.get("split"):
            raise InputError(
                "with --val all of DATA trains, so --split has no effect. Leave one of them out."
            )
        parts = load_parts(self.data, self.val, self.test, config.split, config.seed)
        features = choose_features(parts["train"].data, self.task, config.target)
        for name, path in (("val", self.val), ("test", self.test)):
            if path:
                features.check(parts[name].data, f"'{path}'")
        return parts


def train(job: Job) -> tuple[DynamicsModel, Evaluation]:
    """The model and its validation scores. An `out` that ends in .safetensors gets the model alone."""
    config = resolve(job.settings, job.config)
    model_only = job.out.suffix == ".safetensors"
    (check_output_file if model_only else check_output_folder)(job.out, job.overwrite)
    parts = job.load(config)

    (model,) = fit_many(parts["train"].data, parts["val"].data, [config], task=job.task, progress=True)
    if isinstance(model, DivergenceError):
        raise model
    if model_only:
        model.save(job.out, overwrite=job.overwrite)
    else:
        save_run(job.out, model, origins_of(parts))
    return model, evaluate(model, parts["val"].data)


def compare(
    job: Job, losses: Sequence[str], seeds: int, other: Path | None = None
) -> tuple[str, list[Summary]]:
    """The data's name, and each loss's test scores. Every seed is an ensemble, and all share one split."""
    recipes = _recipes(job, losses)
    if seeds < 1:
        raise InputError(f"seeds must be at least 1; got {seeds}.")
    check_output_folder(job.out, job.overwrite)
    parts = job.load(recipes[0])
    if "test" not in parts:
        raise InputError(
            "compare scores a test part, and there is none.\nPass --test FILE, or --split 70,15,15."
        )

    unfamiliar = Transitions.load(other) if other else None
    if unfamiliar:
        choose_features(parts["train"].data, job.task, recipes[0].target).check(unfamiliar, f"'{other}'")

    configs = [replace(recipe, seed=recipe.seed + seed) for recipe in recipes for seed in range(seeds)]
    models = iter(fit_many(parts["train"].data, parts["val"].data, configs, task=job.task, progress=True))
    summaries, name = [], job.data.stem
    for recipe in recipes:
        runs = []
        for model in islice(models, seeds):
            if isinstance(model, DivergenceError):
                warnings.warn(str(model), DivergenceWarning, stacklevel=2)
                continue
            folder = job.out / "runs" / f"{recipe.loss_spelling.replace(':', '-')}-seed{model.config['seed']}"
            save_run(folder, model, origins_of(parts))
            runs.append(ScoredRun.measure(str(folder), model, parts["test"].data, unfamiliar))
            name = model.task.name if model.task else name
        summaries.append(Summary(recipe.loss, recipe.beta, recipe.members, runs, seeds - len(runs)))
    if not any(summary.runs for summary in summaries):
        raise DivergenceError("every training diverged.\nLower --learning-rate.")
    return name, summaries


def _recipes(job: Job, losses: Sequence[str]) -> list[Config]:
    """`--beta` is the β of a bare `beta-nll` among the losses."""
    bare = [loss.strip().lower() == "beta-nll" for loss in losses]
    beta = job.settings.get("beta")
    if beta is not None and not any(bare):
        raise InputError(
            "--beta applies to a bare beta-nll in --losses, and there is none. Write beta-nll:0.25."
        )
    recipes = [
        resolve({**job.settings, "loss": loss, "beta": beta if takes_beta else None}, job.config)
        for loss, takes_beta in zip(losses, bare, strict=True)
    ]
    if len({recipe.loss_spelling for recipe in recipes}) < len(recipes):
        raise InputError(f"--losses {','.join(losses)} names one loss twice. Name each once.")
    return recipes
