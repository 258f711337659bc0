"""Packs: configurations of one shape, which a worker trains as one batch."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from dynuq._support.devices import threads
from dynuq.errors import DivergenceError, InputError
from dynuq.evaluation.bootstrap import episode_numbers
from dynuq.evaluation.one_step.evaluate import scores_of
from dynuq.models.dynamics import DynamicsModel
from dynuq.training.calibration.calibrate import recalibrated_one_step
from dynuq.training.config.settings import PER_MEMBER_SETTINGS, Config
from dynuq.training.data.checked import TrainingData
from dynuq.training.engine.checkpoint import Checkpoint
from dynuq.training.fit import fit_many

_FOLDS = 4


class Pack(NamedTuple):
    """Configurations by their runs' names, and a checkpoint if the worker can reach its folder."""

    configs: dict[str, Config]
    checkpoint: Checkpoint | None = None


class ScoredModel(NamedTuple):
    model: DynamicsModel
    scores: dict[str, Any]


@dataclass(frozen=True)
class Problem:
    """All that the packs share."""

    data: TrainingData
    threads: int


def packed(configs: Mapping[str, Config], networks: int) -> list[dict[str, Config]]:
    """Even packs of about so many networks. The costliest come first, so that workers finish together."""
    shapes = defaultdict(list)
    for name, config in configs.items():
        shapes[replace(config, **{own: getattr(Config, own) for own in PER_MEMBER_SETTINGS})].append(name)
    packs = []
    for shape in sorted(shapes, key=_cost, reverse=True):
        names = shapes[shape]
        count = math.ceil(len(names) / max(networks // shape.members, 1))
        packs += [names[len(names) * k // count : len(names) * (k + 1) // count] for k in range(count)]
    return [{name: configs[name] for name in pack} for pack in packs]


def train_pack(problem: Problem, pack: Pack) -> dict[str, ScoredModel | str]:
    """Each configuration's model and validation scores, or what went wrong."""
    try:
        with threads(problem.threads):
            return _train(problem, pack)
    except Exception as error:  # whatever it is, the sweep goes on
        if len(pack.configs) == 1:
            cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            return dict.fromkeys(pack.configs, cause)
    return {name: train_pack(problem, Pack({name: config}))[name] for name, config in pack.configs.items()}


def _train(problem: Problem, pack: Pack) -> dict[str, ScoredModel | str]:
    warned: dict[Config, str] = {}
    models = fit_many(
        problem.data,
        list(pack.configs.values()),
        checkpoint=pack.checkpoint,
        warn=warned.__setitem__,
    )
    results: dict[str, ScoredModel | str] = {}
    for (name, config), model in zip(pack.configs.items(), models, strict=True):
        if isinstance(model, DivergenceError):
            results[name] = str(model)
        else:
            record = validation_scores(model, problem.data, config) | {"warning": warned.get(config)}
            results[name] = ScoredModel(model.to("cpu"), record)
    return results


def validation_scores(model: DynamicsModel, data: TrainingData, config: Config) -> dict[str, Any]:
    """A recalibration is flattered by its own rows, so each fold is scored by one fitted to the others."""
    val = data.usable(config.robust)[1].with_known_next()
    scores = scores_of(model, val)
    if model.calibration_fingerprint is None or len(val) < _FOLDS:
        return {"rmse": scores.rmse, "ll": scores.ll}
    folds, total, rows = episode_numbers(val) % _FOLDS, 0.0, 0
    for fold in range(_FOLDS):
        own = scores_of(recalibrated_one_step(model, val[folds != fold]), val[folds == fold])
        total, rows = total + own.n * (own.ll or 0.0), rows + own.n
    return {"rmse": scores.rmse, "ll": total / rows, "cross_fitted": True}


def _cost(config: Config) -> int:
    return (config.epochs or 1) * config.layers * config.width**2
