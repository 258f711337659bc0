"""Losses × seeds: their configurations before training, and their table's rows after it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from dynuq._support.files import PathLike
from dynuq.errors import DivergenceError, DivergenceWarning, InputError, warn_caller
from dynuq.evaluation.summary import ScoredRun, Summary
from dynuq.losses import LossFunction, beta_nll
from dynuq.models.dynamics import DynamicsModel
from dynuq.training.config.presets import UNCALIBRATED
from dynuq.training.config.resolve import resolve
from dynuq.training.config.settings import Config
from dynuq.transitions import Transitions


def loss_configs(
    losses: Sequence[str | LossFunction], settings: Mapping[str, Any], file: PathLike | None, size: int = 0
) -> list[Config]:
    """The setting `beta` is the β of a bare `beta-nll` among the losses."""
    if not losses or settings.get("loss") is not None:
        raise InputError('name what to compare as a list, such as losses=["nll", "mm"].')
    bare = [loss is beta_nll or str(loss).strip().lower() == "beta-nll" for loss in losses]
    beta = settings.get("beta")
    if beta is not None and not any(bare):
        raise InputError(
            "--beta applies to a bare beta-nll in --losses, and there is none. Write beta-nll:0.25."
        )
    configs = [
        resolve({**settings, "loss": loss, "beta": beta if takes_beta else None}, file, UNCALIBRATED, size)
        for loss, takes_beta in zip(losses, bare, strict=True)
    ]
    if len({*map(run_name, configs)}) < len(configs):
        spelled = ",".join(config.loss_spelling for config in configs)
        raise InputError(
            f"--losses {spelled} names one loss twice.\n"
            "Name each once. In Python, give each function a __name__ of its own."
        )
    return configs


def for_seeds(configs: Sequence[Config], seeds: int) -> list[Config]:
    if seeds < 1:
        raise InputError(f"seeds must be at least 1; got {seeds}.")
    return [replace(config, seed=config.seed + seed) for config in configs for seed in range(seeds)]


def run_name(config: Config) -> str:
    return f"{folder_spelling(config)}-seed{config.seed}"


def folder_spelling(config: Config) -> str:
    """The loss, in letters that any file system takes."""
    return re.sub(r"[:<>]+", "-", config.loss_spelling).strip("-")


def summarise(
    configs: Sequence[Config],
    models: Mapping[str, DynamicsModel | DivergenceError],
    test: Transitions,
    other: Transitions | None,
) -> list[Summary]:
    """`models` are by their runs' names, in the order of `for_seeds`."""
    left, seeds, summaries = iter(models.items()), len(models) // len(configs), []
    for config in configs:
        runs = []
        for name, model in islice(left, seeds):
            if isinstance(model, DivergenceError):
                warn_caller(DivergenceWarning(str(model)))
            else:
                runs.append(ScoredRun.measure(name, model, test, other))
        summaries.append(Summary(str(config.loss), config.beta, config.members, runs, seeds - len(runs)))
    if not any(summary.runs for summary in summaries):
        raise DivergenceError("every training diverged.\nLower --learning-rate.")
    return summaries
