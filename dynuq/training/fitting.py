"""`fit`: from transitions to a `DynamicsModel`, or to several side by side."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from dynuq._files import PathLike
from dynuq._references import reference_to
from dynuq.distributions import HEADS
from dynuq.envs.tasks import complete_task, get_task
from dynuq.errors import DivergenceError, InputError
from dynuq.features import NO_TASK, Features
from dynuq.losses import NAMES, OBJECTIVES, LossFunction, Objective, objective_from
from dynuq.model import DynamicsModel
from dynuq.row_sample import RowSample
from dynuq.task import Task
from dynuq.training.calibrating import calibrate
from dynuq.training.checkpoint import Checkpoint
from dynuq.training.config import OWN_SETTINGS, SETTINGS, Config
from dynuq.training.data import as_table
from dynuq.training.hardware import check_training_fits, choose_device
from dynuq.training.loop import Training
from dynuq.training.member import Member, member_seed
from dynuq.training.options import resolve, size_of
from dynuq.training.outcome_fitting import fit_outcomes
from dynuq.training.schedule import with_lengths
from dynuq.training.survivors import Warn, survivors, warn_user
from dynuq.transitions import Transitions

_FIXED_BY_INIT = ("target", "members", "head", "layers", "width", "activation")


def fit(
    train: Transitions,
    val: Transitions | None = None,
    *,
    loss: str | LossFunction | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    task: str | Task | None = None,
    init: DynamicsModel | None = None,
    progress: bool = True,
    **settings: Any,
) -> DynamicsModel:
    """Train an ensemble. Each member keeps its weights with the best validation LL (RMSE for MSE).

    Args:
        val: Selects the weights. Without it, 15% of `train`'s episodes are held out.
        loss: "nll", "beta-nll" (the default), "beta-nll:0.25", "mm", "mse", "mm-unbiased", "faithful",
            "crps", or a function `(mean, variance, target) -> one value an element`,
            which sees whitened units.
        preset: "default", "best", "paper" or "paper-fetch".
        config: A TOML file of settings, such as a run's `config.toml`.
        task: Replaces the Task that came with the data.
        init: A model to train further. It is left as it is. The result has its shape, and starts from
            its predictions although the whitening follows the new data.
        settings: Any option of `dynuq train`, such as `beta`, `members`, `target`, `epochs`,
            `learning_rate`, `device` or `seed`. docs/training.md lists them.

    Raises:
        DivergenceError: If no member ever had usable weights. A lesser failure is a `DivergenceWarning`.
    """
    if not isinstance(train, Transitions) or not isinstance(val, Transitions | None):
        raise InputError("fit takes dynuq.Transitions. For a file, use dynuq.Transitions.load(path).")
    loss = next((name for function, name in NAMES.items() if loss is function), loss)
    inherited = {}
    if init:
        inherited = {name: init.config[name] for name in (*_FIXED_BY_INIT, "loss", "beta", "calibrate")}
        inherited["members"] = init.members  # fewer than configured, if some diverged
    options = settings | {"loss": loss, "preset": preset}
    chosen = resolve(options, config, inherited)
    for name in _FIXED_BY_INIT if inherited else ():
        if getattr(chosen, name) != inherited[name]:
            raise InputError(f"init has {name}={inherited[name]!r}, which training further cannot change.")
    if val is None:
        training, held_out, unused = chosen.split
        train, val = train.split((training + unused, held_out), chosen.seed)
    if not init:  # whose shape stays, however much data there is
        chosen = resolve(options, config, size=size_of(train))
    objective = objective_from(loss) if callable(loss) else None
    (model,) = fit_many(train, val, [chosen], task=task, init=init, objective=objective, progress=progress)
    if isinstance(model, DivergenceError):
        raise model
    if callable(loss):
        model.config["loss_function"] = reference_to(loss)
    return model


def fit_many(
    train: Transitions,
    val: Transitions,
    configs: Sequence[Config],
    *,
    task: str | Task | None = None,
    init: DynamicsModel | None = None,
    objective: Objective | None = None,
    progress: bool = False,
    checkpoint: Checkpoint | None = None,
    warn: Warn = warn_user,
) -> list[DynamicsModel | DivergenceError]:
    """One ensemble for each configuration, all in one batch. They may differ in loss, β, rate and seed."""
    shared = {*SETTINGS} - {*OWN_SETTINGS}
    assert all(getattr(each, name) == getattr(configs[0], name) for each in configs for name in shared)
    configs = [with_lengths(config, len(train), len(val)) for config in configs]
    device = choose_device(configs[0].device)
    features = init._features if init else choose_features(train, task, configs[0].target)
    features.check(train, "the training data")
    features.check(val, "the validation data")

    sizes = (
        features.input_size,
        HEADS[configs[0].head].outputs * len(features.columns),
    )
    check_training_fits(configs[0], len(configs) * configs[0].members, len(train), *sizes)

    objectives = [objective or OBJECTIVES[config.loss] for config in configs]
    members = [
        Member(member_seed(config.seed, index), own_objective, config.beta or 0.0, config.learning_rate)
        for config, own_objective in zip(configs, objectives, strict=True)
        for index in range(config.members)
    ]
    start = init._ensemble if init else None
    training = Training(
        members, as_table(features, train), as_table(features, val), configs[0], device, start
    )
    outcome = training.run(progress, checkpoint=checkpoint)

    outcomes = None
    if features.covers_state:
        known = complete_task(features.task, task)
        outcomes = fit_outcomes(features, known, train, val, configs[0], device, progress)

    seen = {"training": RowSample.of(train), "validation": RowSample.of(val)}
    for part in seen.keys() & (init._seen if init else {}):
        assert init
        seen[part] = RowSample.union([seen[part], init._seen[part]])
    fingerprint, models = train.fingerprint(), list[DynamicsModel | DivergenceError]()
    for index, (config, own_objective) in enumerate(zip(configs, objectives, strict=True)):
        own_members = range(index * config.members, (index + 1) * config.members)
        try:
            kept = survivors(outcome, own_members, config, warn)
        except DivergenceError as error:
            models.append(error)
            continue
        ensemble = replace(outcome.ensemble.select(kept), has_variance=own_objective.fits_variance)
        stored = asdict(config) | {"split": list(config.split)}
        model = DynamicsModel(features, ensemble, stored, fingerprint, outcomes, seen=seen)
        model.history = outcome.history.select(own_members).records()
        models.append(calibrate(model, val) if config.calibrate and ensemble.has_variance else model)
    return models


def choose_features(data: Transitions, task: str | Task | None, target: str) -> Features:
    if task is None:
        return Features.choose(data, data.task or NO_TASK, target)
    return Features.choose(data, get_task(task).with_spaces_of(data.task or NO_TASK), target)
