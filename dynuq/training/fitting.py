"""`fit`: from transitions to a `DynamicsModel`, or to several side by side."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeGuard

from numpy.typing import ArrayLike

from dynuq._support.files import PathLike
from dynuq._support.torch_defaults import for_training
from dynuq.errors import DivergenceError, InputError
from dynuq.losses import LossFunction
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.features import Features
from dynuq.models.module_network import NetworkFactory
from dynuq.models.row_sample import RowSample
from dynuq.physics import Physics
from dynuq.task import Task
from dynuq.training.calibration import recalibrated
from dynuq.training.checkpoint import Checkpoint
from dynuq.training.data import as_examples
from dynuq.training.ensembles import EnsemblePlan, TrainedEnsemble, train_ensembles
from dynuq.training.hardware import choose_device
from dynuq.training.options import resolve, size_of
from dynuq.training.reward_fitting import fit_reward_model
from dynuq.training.schedule import with_lengths
from dynuq.training.settings import Config
from dynuq.training.survivors import Warn, warn_user
from dynuq.training.training_data import TrainingData, hold_out
from dynuq.transitions import Transitions

_FIXED_BY_INIT = ("target", "members", "head", "layers", "width", "activation")


def fit(
    train: Transitions,
    val: Transitions | None = None,
    *,
    loss: str | LossFunction | None = None,
    network: str | NetworkFactory | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    task: str | Task | None = None,
    init: DynamicsModel | None = None,
    weights: ArrayLike | None = None,
    watch: Callable[[int, DynamicsModel], None] | None = None,
    progress: bool = True,
    **settings: Any,
) -> DynamicsModel:
    """Train an ensemble. Each member keeps its weights with the best validation LL (RMSE for MSE).

    The uncertainty is then recalibrated on the validation data, unless `calibrate=False`.

    Args:
        val: Selects the weights, and recalibrates. Without it, 15% of `train`'s episodes are held out.
        loss: "nll", "beta-nll" (the default), "beta-nll:0.25", "mm", "mse", "mm-unbiased", "faithful",
            "crps", or a function `(mean, variance, target) -> one value an element`,
            which sees whitened units.
        network: A function `(inputs, outputs) -> torch.nn.Module`, which is called once for each member.
            The module sees whitened inputs.
        preset: "default", "best", "paper" or "paper-fetch".
        config: A TOML file of settings, such as a run's `config.toml`.
        task: Replaces the Task that came with the data.
        init: A model to train further. It is left as it is. The result has its shape, and starts from
            its predictions, unless the new data varies in a column that all but stood still in its own.
        weights: [B], how much each row of `train` counts, in place of its `sample_weights`.
        watch: Called at each validation, with the epoch and a copy of the model as it is then. That has its
            `history` so far, and neither a learned reward nor a recalibration yet. An exception that it
            raises ends the training.
        settings: Any option of `dynuq train`, such as `beta`, `members`, `target`, `epochs`,
            `learning_rate`, `device` or `seed`. docs/training.md lists them.

    Raises:
        DivergenceError: If no member ever had usable weights. A lesser failure is a `DivergenceWarning`.
    """
    if not isinstance(train, Transitions) or not isinstance(val, Transitions | None):
        raise InputError("fit takes dynuq.Transitions. For a file, use dynuq.Transitions.load(path).")
    options = settings | {"loss": loss, "network": network, "preset": preset}
    chosen = _resolve_for(init, options, config) if init else resolve(options, config)
    choose_device(chosen.device)
    train, val, sources = hold_out(
        train if weights is None else train.replace(sample_weights=weights), val, chosen
    )
    if not init:  # whose shape stays, however much data there is
        chosen = resolve(options, config, size=size_of(train))
    features = init.features if init else None
    data = TrainingData.check(train, val, task, features=features, sources=sources, robust=chosen.robust)
    (model,) = fit_many(data, [chosen], init=init, progress=progress, watch=watch)
    if isinstance(model, DivergenceError):
        raise model
    return model


@for_training()
def fit_many(
    data: TrainingData,
    configs: Sequence[Config],
    *,
    init: DynamicsModel | None = None,
    progress: bool = False,
    checkpoint: Checkpoint | None = None,
    watch: Callable[[int, DynamicsModel], None] | None = None,
    warn: Warn = warn_user,
) -> list[DynamicsModel | DivergenceError]:
    """One model for each configuration, all in one batch. They may differ in loss, β, rate and seed."""
    configs = [with_lengths(config, len(data.train), len(data.val)) for config in configs]
    if checkpoint and not checkpoint.allows_robust():
        configs = [replace(config, robust=False, physics=False) for config in configs]
    features, fingerprint = _features(data, configs[0], init), data.train.fingerprint()
    if init and features.physics.of_inputs != init.features.physics.of_inputs:
        init = None  # its inputs rest on physics that the new data contradicts
    train, val = data.for_dynamics(configs[0].robust)
    earlier = init.seen if init else {}
    seen = {part: RowSample.union([own, earlier.get(part, own)]) for part, own in data.seen.items()}

    def as_model(trained: TrainedEnsemble) -> DynamicsModel:
        model = DynamicsModel(features, trained.ensemble, trained.config, fingerprint, seen=seen)
        model.history = trained.history.records()
        return model

    results = train_ensembles(
        [EnsemblePlan(config) for config in configs],
        as_examples(features, train, mirrored=True),
        as_examples(features, val),
        init=init.ensemble if init else None,
        progress=progress,
        checkpoint=checkpoint,
        watch=watch and (lambda epoch, trained: watch(epoch, as_model(trained[0]))),
        warn=warn,
    )
    models = [each if isinstance(each, DivergenceError) else as_model(each) for each in results]
    if sound := [model for model in models if isinstance(model, DynamicsModel)]:
        parts = data.usable(configs[0].robust)
        reward_model = fit_reward_model(sound[0], data.complete_task, *parts, configs[0], progress)
        for model in sound:
            model.reward_model = reward_model
    return [recalibrated(each, val) if _is_to_be_recalibrated(each) else each for each in models]


def _is_to_be_recalibrated(model: object) -> TypeGuard[DynamicsModel]:
    return isinstance(model, DynamicsModel) and model.config["calibrate"] and model.ensemble.has_variance


def _resolve_for(init: DynamicsModel, options: dict[str, Any], file: PathLike | None) -> Config:
    """Training further keeps the model's shape, and by default its loss."""
    if not isinstance(init, DynamicsModel):
        raise InputError("init must be a model that dynuq trained. One from elsewhere has no weights here.")
    inherited = {name: init.config[name] for name in (*_FIXED_BY_INIT, "loss", "beta", "calibrate")}
    inherited["physics"] = init.config.get("physics", True)
    inherited["members"] = init.members  # fewer than configured, if some diverged
    chosen = resolve(options, file, inherited | {"network": init.config.get("network")})
    for name in _FIXED_BY_INIT:
        if getattr(chosen, name) != inherited[name]:
            raise InputError(f"init has {name}={inherited[name]!r}, which training further cannot change.")
    if chosen.network != init.config.get("network"):
        raise InputError("training further keeps init's network. Leave network out.")
    return chosen


def _features(data: TrainingData, config: Config, init: DynamicsModel | None) -> Features:
    physics = data.physics if config.physics else init.features.physics.of_inputs if init else Physics()
    if init is None:
        return replace(Features.choose(data.train, data.task, config.target), physics=physics)
    own = init.features.task  # whose angles and derived columns have shaped the network
    task = replace(data.task, angles=own.angles, derived=own.derived)
    return replace(init.features, task=task, physics=physics)
