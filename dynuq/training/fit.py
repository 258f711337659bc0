"""`fit`: from transitions to a `DynamicsModel`, or to several side by side."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeGuard

from numpy.typing import ArrayLike

from dynuq._support.files import PathLike
from dynuq._support.torch_defaults import for_training
from dynuq.errors import DivergenceError, InputError
from dynuq.losses import LossFunction
from dynuq.models.components.features import NO_TASK
from dynuq.models.components.trend import PriorFunction
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.networks.torch_module import NetworkFactory
from dynuq.task import Task
from dynuq.training.calibration.calibrate import recalibrated
from dynuq.training.config.resolve import resolve, size_of
from dynuq.training.config.schedule import with_lengths
from dynuq.training.config.settings import Config
from dynuq.training.data.checked import TrainingData, hold_out
from dynuq.training.dynamics import fit_dynamics
from dynuq.training.engine.checkpoint import Checkpoint
from dynuq.training.engine.members.hardware import choose_device
from dynuq.training.engine.survivors import Warn, warn_user
from dynuq.training.reward import fit_reward_model
from dynuq.training.search.choice import searched
from dynuq.transitions import Transitions

_FIXED_BY_INIT = ("target", "members", "head", "layers", "width", "activation")
_KEPT_BY_INIT = ("network", "prior", "history", "linear", "cubic")


def fit(
    train: Transitions,
    val: Transitions | None = None,
    *,
    loss: str | LossFunction | None = None,
    network: str | NetworkFactory | None = None,
    prior: str | PriorFunction | None = None,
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
        prior: Known physics: a function `(obs [B, O], action [B, A]) -> the change [B, O]`, on tensors.
            The network learns what it leaves.
        preset: "default", "best", "logs", "paper" or "paper-fetch".
        config: A TOML file of settings, such as a run's `config.toml`.
        task: Replaces the Task that came with the data.
        init: A model to train further. It is left as it is. The result has its shape, and starts from
            its predictions. A warning says if it had to start from new weights, or if it is no better.
        weights: [B], how much each row of `train` counts, in place of its `sample_weights`.
        watch: Called at each validation, with the epoch and a copy of the model as it is then. That has its
            `history` so far, and neither a learned reward nor a recalibration yet. An exception that it
            raises ends the training.
        settings: Any option of `dynuq train`, such as `beta`, `members`, `target`, `epochs`,
            `history`, `unroll`, `device` or `seed`. docs/training.md lists them.

    Raises:
        DivergenceError: If no member ever had usable weights. A lesser failure is a `DivergenceWarning`.
    """
    if not isinstance(train, Transitions) or not isinstance(val, Transitions | None):
        raise InputError("fit takes dynuq.Transitions. For a file, use dynuq.Transitions.load(path).")
    options = settings | {"loss": loss, "network": network, "prior": prior, "preset": preset}
    chosen = _resolve_for(init, options, config) if init else resolve(options, config)
    choose_device(chosen.device)
    if watch and chosen.search:
        raise InputError(
            "a search trains many models, so there is none to watch. Give the settings it chose."
        )
    if val is not None and settings.get("split"):
        raise InputError("with val, all of train trains, so split has no effect. Leave one of them out.")
    train = train if weights is None else train.replace(sample_weights=weights)
    if val is None:
        train, val = hold_out(train, chosen)
    if not init:  # whose shape stays, however much data there is
        chosen = resolve(options, config, size=size_of(train))
    features = init.features if init else None
    data = TrainingData.check(train, val, task, features=features, robust=chosen.robust)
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
    if checkpoint and checkpoint.version() < 3:
        data, configs = _as_it_began(data, configs, checkpoint.version())
    if configs[0].search:
        return [
            searched(data, config, progress, partial(_completed, data, config, progress))
            for config in configs
        ]
    models = fit_dynamics(
        data, configs, init=init, progress=progress, checkpoint=checkpoint, watch=watch, warn=warn
    )
    return _completed(data, configs[0], progress, models)


def _as_it_began(
    data: TrainingData, configs: Sequence[Config], version: int
) -> tuple[TrainingData, Sequence[Config]]:
    """Version 2 found no angles, and had no mirrors with a history. Version 1 had no screen or physics."""
    declared = (data.given or data.train.task or NO_TASK).circles
    task = data.task.with_circles({k: own for k, own in data.task.circles.items() if k in declared})
    physics = replace(data.stated_physics, mirrors=()) if configs[0].history else data.stated_physics
    if version == 1:
        configs = [replace(config, robust=False, physics=False) for config in configs]
    return replace(data, task=task, stated_physics=physics), configs


def _completed(
    data: TrainingData, config: Config, progress: bool, models: Sequence[DynamicsModel | DivergenceError]
) -> list[DynamicsModel | DivergenceError]:
    """With the reward that they share, and each one's recalibration."""
    if sound := [model for model in models if isinstance(model, DynamicsModel)]:
        parts = data.usable(config.robust)
        reward_model = fit_reward_model(sound[0], data.complete_task, *parts, config, progress)
        for model in sound:
            model.reward_model = reward_model
    val = data.usable(config.robust)[1].with_known_next()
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
    inherited |= {name: init.config.get(name) for name in (*_KEPT_BY_INIT, "unroll")}
    if options.get("initialization"):
        raise InputError("training further starts from init's weights. Leave initialization out.")
    chosen = resolve(options, file, inherited)
    for name in _FIXED_BY_INIT:
        if getattr(chosen, name) != inherited[name]:
            raise InputError(f"init has {name}={inherited[name]!r}, which training further cannot change.")
    for name in _KEPT_BY_INIT:
        if (getattr(chosen, name) or None) != (inherited[name] or None):
            raise InputError(f"training further keeps init's {name}. Leave {name} out.")
    chosen = replace(chosen, search=None)
    return chosen
