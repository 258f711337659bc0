"""`fit` and `fit_many`: from arrays to `RegressionModel`s."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dynuq._support.arrays import as_weights
from dynuq._support.claims import claim_folder
from dynuq._support.devices import for_training
from dynuq._support.files import PathLike
from dynuq.errors import DivergenceError, InputError
from dynuq.regression.model import RegressionModel, as_columns
from dynuq.regression.runs import holding_out, parse_run, sized
from dynuq.regression.sound_rows import on_sound_rows
from dynuq.training.calibration.one_step import fit_recalibration
from dynuq.training.config.settings import RUNTIME_SETTINGS, SETTINGS, Config
from dynuq.training.data.examples import Examples
from dynuq.training.engine.checkpoint import CHECKPOINT, Checkpoint
from dynuq.training.engine.ensembles import EnsemblePlan, TrainingResult
from dynuq.training.engine.loop import train_ensembles
from dynuq.training.recipes import code_recipe

Validation = float | tuple[ArrayLike | Tensor, ArrayLike | Tensor] | None


def fit(
    x: ArrayLike | Tensor,
    y: ArrayLike | Tensor,
    *,
    watch: Callable[[int, RegressionModel], None] | None = None,
    **options: Any,
) -> RegressionModel:
    """Train one ensemble on x [B, columns] and y [B, D]. A flat array is one column.

    The options are those of `fit_many`.

    Raises:
        DivergenceError: If no member ever had usable weights. A lesser failure is a `DivergenceWarning`.
    """
    (model,) = fit_many(x, y, [{}], watch=watch and (lambda epoch, models: watch(epoch, *models)), **options)
    if isinstance(model, DivergenceError):
        raise model
    return model


@for_training()
def fit_many(
    x: ArrayLike | Tensor,
    y: ArrayLike | Tensor,
    runs: Sequence[Mapping[str, Any]],
    *,
    validation: Validation = 0.15,
    weights: ArrayLike | Tensor | None = None,
    whiten: bool = True,
    watch: Callable[[int, list[RegressionModel]], None] | None = None,
    checkpoint: PathLike | None = None,
    progress: bool = True,
    **settings: Any,
) -> list[RegressionModel | DivergenceError]:
    """Train an ensemble for each run, all as one batch. One that diverges gives its error as the result.

    Args:
        runs: What is each one's own: `loss`, `beta`, `learning_rate`, `seed`, `epochs`, and the numbers of
            the `rows` that it trains on and of the `validation_rows` that select its weights.
        validation: For runs without `validation_rows`: a share of the rows to hold out at random, a pair
            (x, y), or None to keep the last weights.
        weights: [B], how much each row of x and y counts.
        whiten: False lets the networks see x and y in their own units.
        watch: Called at each validation, with the epoch and the models as they are then.
        checkpoint: A folder that keeps the training's state until it ends. The same call goes on from it.
        settings: Shared by all runs: `loss`, `network`, `preset` and the other settings of `dynuq.fit`.
    """
    if not runs or not all(isinstance(own, Mapping) for own in runs):
        raise InputError('runs must be a list of dictionaries, such as [{"loss": "nll"}, {"loss": "mm"}].')
    train = _examples(x, y, weights)
    validates = validation is not None or any(own.get("validation_rows") is not None for own in runs)
    beside = ["regression", "val" if validates else "no val"]
    plans = [parse_run(own, settings, train, beside) for own in runs]
    plans, held_out = _validating(plans, train, validation, settings)
    plans = sized(plans, train, held_out)
    with _checkpoint(checkpoint, plans, [train, *filter(None, [held_out])], whiten) as stored:
        if stored:
            configs = stored.as_begun([plan.config for plan in plans])
            plans = [replace(plan, config=config) for plan, config in zip(plans, configs, strict=True)]
        plans, train, held_out = on_sound_rows(plans, train, held_out)
        show = (lambda epoch, so_far: watch(epoch, [*map(_model, so_far, plans)])) if watch else None
        results = train_ensembles(
            plans, train, held_out, whiten=whiten, progress=progress, checkpoint=stored, watch=show
        )
    return [_finished(result, plan, held_out) for result, plan in zip(results, plans, strict=True)]


def _finished(
    result: TrainingResult, plan: EnsemblePlan, held_out: Examples | None
) -> RegressionModel | DivergenceError:
    """The model of the sound members, recalibrated if the plan asks for that."""
    try:
        model = _model(result.survivors(plan.config), plan)
    except DivergenceError as error:
        return error
    if plan.config.calibrate and held_out and model.ensemble.has_variance:
        rows = held_out.take(plan.validation_rows)
        fitted = fit_recalibration(model.ensemble, rows, model.ensemble.floor, effort=plan.config.effort)
        model.ensemble = replace(model.ensemble, recalibration=fitted)
    return model


def _examples(x: ArrayLike | Tensor, y: ArrayLike | Tensor, weights: ArrayLike | Tensor | None) -> Examples:
    inputs, targets = as_columns(x, y)
    if weights is None:
        return Examples(inputs, targets)
    if len(checked := as_weights(weights)) != len(inputs):
        raise InputError(f"weights has {len(checked)} values and x has {len(inputs)} rows. Give one a row.")
    return Examples(inputs, targets, torch.tensor(checked, dtype=torch.float64))


def _validating(
    runs: list[EnsemblePlan], train: Examples, validation: Validation, settings: Mapping[str, Any]
) -> tuple[list[EnsemblePlan], Examples | None]:
    """The runs, and the table that their validation rows are of."""
    own_rows = any(run.validation_rows is not None for run in runs)
    if isinstance(validation, tuple | list) and len(validation) == 2 and not own_rows:
        held_out = Examples(*as_columns(*validation))
        if [each.shape[1] for each in held_out.columns] != [each.shape[1] for each in train.columns]:
            raise InputError("the validation data's x and y need the same columns as the training data's.")
        return runs, held_out
    if not isinstance(validation, Real | None):
        raise InputError("validation is a share, None or, where no run has validation_rows, a pair (x, y).")
    if own_rows or validation is None:
        return runs, train if own_rows else None
    seed = Config(seed=settings.get("seed") or 0).seed  # runs with seeds of their own share the split
    return [holding_out(run, float(validation), len(train), seed) for run in runs], train


def _model(result: TrainingResult, plan: EnsemblePlan) -> RegressionModel:
    config = {name: value for name, value in plan.config.stored().items() if name not in ("target", "split")}
    return RegressionModel(result.ensemble, config, result.best_epoch, result.history)


@contextmanager
def _checkpoint(
    folder: PathLike | None, runs: Sequence[EnsemblePlan], parts: Sequence[Examples], whiten: bool
) -> Iterator[Checkpoint | None]:
    if folder is None:
        yield None
        return
    digest = hashlib.sha256()
    arrays: list[Any] = [each for part in parts for each in (*part.columns, part.weights)]
    for array in [*arrays, *(rows for run in runs for rows in (run.rows, run.validation_rows))]:
        digest.update(b"" if array is None else array.numpy().tobytes())
    recipe: dict[str, Any] = {
        f"values of {name}": [run.config.stored().get(name) for run in runs]
        for name in SETTINGS
        if name not in RUNTIME_SETTINGS
    }
    # The digest does not show where one array ends and the next begins.
    recipe["numbers of rows"] = [
        [len(rows) for rows in (*parts, run.rows, run.validation_rows) if rows is not None] for run in runs
    ]
    for number, run in enumerate(runs):
        code = code_recipe(run.config, *(each.shape[1] for each in parts[0].columns))
        recipe |= {f"{name} (run {number})": value for name, value in code.items()}
    with claim_folder(Path(folder), overwrite=True):
        yield Checkpoint(Path(folder), recipe | {"values of whiten": whiten, "data": digest.hexdigest()})
        (Path(folder) / CHECKPOINT).unlink()
