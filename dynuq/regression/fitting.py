"""`fit` and `fit_many`: from arrays to `RegressionModel`s."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from numbers import Real
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike
from torch import Tensor

from dynuq._support.claims import claim_folder
from dynuq._support.files import PathLike
from dynuq._support.torch_defaults import for_training
from dynuq.distributions import HEADS
from dynuq.errors import DivergenceError, InputError
from dynuq.models.ensemble import Ensemble
from dynuq.regression.glitches import without_absurd_rows
from dynuq.regression.model import RegressionModel, as_columns
from dynuq.regression.runs import Run, shared_config
from dynuq.training.calibration import fit_recalibration
from dynuq.training.checkpoint import CHECKPOINT, Checkpoint
from dynuq.training.data import Examples
from dynuq.training.hardware import check_training_fits, choose_device
from dynuq.training.history import History
from dynuq.training.loop import Training
from dynuq.training.settings import SETTINGS, Config
from dynuq.training.survivors import survivors, warn_user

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
        whiten: False lets the networks see x and y in their own units.
        watch: Called at each validation, with the epoch and the models as they are then.
        checkpoint: A folder that keeps the training's state until it ends. The same call goes on from it.
        settings: Shared by all runs: `loss`, `preset` and the other settings of `dynuq.fit`.
    """
    if not runs or not all(isinstance(own, Mapping) for own in runs):
        raise InputError('runs must be a list of dictionaries, such as [{"loss": "nll"}, {"loss": "mm"}].')
    inputs, targets = as_columns(x, y)
    train, count = Examples(inputs, targets), len(inputs)
    parsed, held_out = _validating(
        [Run.parse(own, settings, inputs) for own in runs], train, validation, settings
    )
    parsed = [run.sized(count, len(held_out.inputs) if held_out else 0) for run in parsed]
    config = shared_config(parsed, count)
    if config.calibrate and not held_out:
        raise InputError("recalibration needs validation data. Give some, or calibrate=False.")
    outputs = HEADS[config.head].outputs * train.targets.shape[1]
    check_training_fits(config, len(parsed) * config.members, count, train.inputs.shape[1], outputs)
    places = [range(k * config.members, (k + 1) * config.members) for k in range(len(parsed))]

    def show(epoch: int, ensemble: Ensemble) -> None:
        assert watch
        epochs = [epoch] * len(ensemble.parameters)
        watch(
            epoch,
            [_model(run, ensemble, [*own], epochs) for run, own in zip(parsed, places, strict=True)],
        )

    device = choose_device(config.device)
    with _checkpoint(checkpoint, parsed, [*train, *(held_out or ())], whiten) as stored:
        if stored and not stored.allows_robust():
            config = replace(config, robust=False)
        if config.robust:
            parsed, train, held_out = without_absurd_rows(parsed, train, held_out)
        members = [member for run in parsed for member in run.members()]
        training = Training(members, train, held_out, config, device, whiten=whiten)
        outcome = training.run(progress, checkpoint=stored, watch=show if watch else None)

    models = list[RegressionModel | DivergenceError]()
    for run, own in zip(parsed, places, strict=True):
        try:
            kept = survivors(outcome, own, run.config, warn_user)
        except DivergenceError as error:
            models.append(error)
        else:
            history = outcome.history.select(own)
            models.append(_model(run, outcome.ensemble, kept, outcome.best_epoch, history, held_out))
    return models


def _validating(
    runs: list[Run], train: Examples, validation: Validation, settings: Mapping[str, Any]
) -> tuple[list[Run], Examples | None]:
    """The runs, and the table that their validation rows are of."""
    own_rows = any(run.validation_rows is not None for run in runs)
    if isinstance(validation, tuple | list) and len(validation) == 2 and not own_rows:
        held_out = Examples(*as_columns(*validation))
        if [each.shape[1] for each in held_out] != [each.shape[1] for each in train]:
            raise InputError("the validation data's x and y need the same columns as the training data's.")
        return runs, held_out
    if not isinstance(validation, Real | None):
        raise InputError("validation is a share, None or, where no run has validation_rows, a pair (x, y).")
    if own_rows or validation is None:
        return runs, train if own_rows else None
    seed = Config(seed=settings.get("seed") or 0).seed  # runs with seeds of their own share the split
    return [run.holding_out(float(validation), len(train.inputs), seed) for run in runs], train


def _model(
    run: Run,
    trained: Ensemble,
    members: list[int],
    epochs: Sequence[int],
    history: History | None = None,
    held_out: Examples | None = None,
) -> RegressionModel:
    ensemble = replace(trained.select(members), has_variance=run.objective.fits_variance)
    if held_out and run.config.calibrate and ensemble.has_variance:
        rows = slice(None) if run.validation_rows is None else run.validation_rows
        fitted = fit_recalibration(ensemble, Examples(*(values[rows] for values in held_out)))
        ensemble = replace(ensemble, recalibration=fitted)
    config = {name: value for name, value in asdict(run.config).items() if name not in ("target", "split")}
    return RegressionModel(ensemble, config, [epochs[member] for member in members], history)


@contextmanager
def _checkpoint(
    folder: PathLike | None, runs: Sequence[Run], arrays: Sequence[Any], whiten: bool
) -> Iterator[Checkpoint | None]:
    if folder is None:
        yield None
        return
    digest = hashlib.sha256()
    for array in [*arrays, *(rows for run in runs for rows in (run.rows, run.validation_rows))]:
        digest.update(b"" if array is None else array.numpy().tobytes())
    recipe = {
        f"values of {name}": [getattr(run.config, name) for run in runs]
        for name in SETTINGS
        if name not in ("device", "cuda_graph")
    }
    with claim_folder(Path(folder), overwrite=True):
        yield Checkpoint(Path(folder), recipe | {"values of whiten": whiten, "data": digest.hexdigest()})
        (Path(folder) / CHECKPOINT).unlink()
