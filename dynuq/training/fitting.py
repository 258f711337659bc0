"""`fit`: from transitions to a `DynamicsModel`, or to several side by side."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from dynuq._support.files import PathLike
from dynuq._support.references import reference_to
from dynuq._support.torch_defaults import for_training
from dynuq.distributions import HEADS
from dynuq.errors import DivergenceError, InputError
from dynuq.losses import NAMES, OBJECTIVES, LossFunction, Objective, objective_from
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.features import Features
from dynuq.models.row_sample import RowSample
from dynuq.task import Task
from dynuq.training.calibration import recalibrated
from dynuq.training.checkpoint import Checkpoint
from dynuq.training.data import as_examples
from dynuq.training.hardware import check_training_fits, choose_device
from dynuq.training.loop import Training
from dynuq.training.member import Member, member_seed
from dynuq.training.options import resolve, size_of
from dynuq.training.reward_fitting import fit_reward_model, with_imagined_next
from dynuq.training.schedule import with_lengths
from dynuq.training.settings import OWN_SETTINGS, SETTINGS, Config
from dynuq.training.survivors import Warn, survivors, warn_user
from dynuq.training.training_data import PARTS, Source, TrainingData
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
            its predictions, unless the new data varies in a column that all but stood still in its own.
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
    sources: Sequence[Source] = PARTS
    if val is None:
        training, held_out, unused = chosen.split
        rows = train.split_rows((training + unused, held_out), chosen.seed)
        (train, val), sources = (train[own] for own in rows), tuple(Source("the data", own) for own in rows)
    if not init:  # whose shape stays, however much data there is
        chosen = resolve(options, config, size=size_of(train))
    choose_device(chosen.device)
    data = TrainingData.check(
        train, val, task, features=init.features if init else None, sources=sources, robust=chosen.robust
    )
    objective = objective_from(loss) if callable(loss) else None
    (model,) = fit_many(data, [chosen], init=init, objective=objective, progress=progress)
    if isinstance(model, DivergenceError):
        raise model
    if callable(loss):
        model.config["loss_function"] = reference_to(loss)
    return model


@for_training()
def fit_many(
    data: TrainingData,
    configs: Sequence[Config],
    *,
    init: DynamicsModel | None = None,
    objective: Objective | None = None,
    progress: bool = False,
    checkpoint: Checkpoint | None = None,
    warn: Warn = warn_user,
) -> list[DynamicsModel | DivergenceError]:
    """One ensemble for each configuration, all in one batch. They may differ in loss, β, rate and seed."""
    shared = {*SETTINGS} - {*OWN_SETTINGS}
    assert all(getattr(each, name) == getattr(configs[0], name) for each in configs for name in shared)
    configs = [with_lengths(config, len(data.train), len(data.val)) for config in configs]
    if checkpoint and not checkpoint.allows_robust():
        configs = [replace(config, robust=False) for config in configs]
    device = choose_device(configs[0].device)
    features = _features(data, configs[0].target, init)
    train, val = data.for_dynamics(configs[0].robust)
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
    start = init.ensemble if init else None
    training = Training(
        members, as_examples(features, train), as_examples(features, val), configs[0], device, start
    )
    outcome = training.run(progress, checkpoint=checkpoint)

    outcomes = None
    if features.covers_state:
        completed = [
            with_imagined_next(part, features, outcome, objectives[0].fits_variance)
            for part in data.usable(configs[0].robust)
        ]
        outcomes = fit_reward_model(
            features, data.complete_task, completed[0], completed[1], configs[0], device, progress
        )
    earlier = init.seen if init else {}
    seen = {part: RowSample.union([own, earlier.get(part, own)]) for part, own in data.seen.items()}
    fingerprint, models = data.train.fingerprint(), list[DynamicsModel | DivergenceError]()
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
        models.append(recalibrated(model, val) if config.calibrate and ensemble.has_variance else model)
    return models


def _features(data: TrainingData, target: str, init: DynamicsModel | None) -> Features:
    if init is None:
        return Features.choose(data.train, data.task, target)
    own = init.features.task  # whose angles and derived columns have shaped the network
    return replace(init.features, task=replace(data.task, angles=own.angles, derived=own.derived))
