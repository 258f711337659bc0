"""`fit`: from transitions to a `DynamicsModel`, or to several side by side."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import ArrayLike

from dynuq._support.devices import for_training
from dynuq._support.files import PathLike
from dynuq.errors import DivergenceError, InputError, warn_of_data
from dynuq.losses import LossFunction
from dynuq.models.components.trend import PriorFunction
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.networks.torch_module import NetworkFactory
from dynuq.task import Task
from dynuq.training.config.further import for_init, inherited, with_inherited
from dynuq.training.config.resolve import for_data, resolve
from dynuq.training.config.settings import Config
from dynuq.training.data.checked import TrainingData, hold_out
from dynuq.training.dynamics import DynamicsProblem, completed
from dynuq.training.engine.checkpoint import Checkpoint
from dynuq.training.engine.ensembles import EnsemblePlan, Warn, warn_user
from dynuq.training.engine.loop import train_ensembles
from dynuq.training.engine.members.hardware import choose_device
from dynuq.training.search.choice import searched
from dynuq.training.search.trials import Trials
from dynuq.transitions import Transitions

Watch = Callable[[int, DynamicsModel], None]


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
        task: Replaces the Task that came with the data. `discover` adds what it leaves unstated, unless
            `physics=False`, the preset is a paper's, or there is an `init`.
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
    beside = [name for name, own in {"val": val, "init": init, "watch": watch}.items() if own is not None]
    chosen = resolve(options, config, inherited(init) if init else None, beside=beside)
    if init:
        chosen = for_init(chosen, init)
    choose_device(chosen.device)
    if weights is not None:
        train = train.replace(sample_weights=weights)
    if val is None:
        train, val = hold_out(train, chosen)
    data = TrainingData.check(train, val, task, init=init, robust=chosen.robust)
    return fit_one(data, chosen, init=init, progress=progress, watch=watch)


def refit(
    config: Config,
    train: Transitions,
    val: Transitions,
    task: Task,
    *,
    init: DynamicsModel | None = None,
    watch: Watch | None = None,
) -> DynamicsModel:
    """`fit` for an agent. It makes no remarks: it repeats itself, and its user cannot choose the rows."""

    def ignore(remark: str) -> None:
        pass

    if init:
        config = for_init(with_inherited(config, init), init)
    data = TrainingData.check(
        train, val, task, init=init, robust=config.robust, discovers=False, remark=ignore
    )
    return fit_one(data, config, init=init, watch=watch, remark=ignore)


@for_training()
def fit_one(
    data: TrainingData,
    config: Config,
    *,
    init: DynamicsModel | None = None,
    progress: bool = False,
    watch: Watch | None = None,
    remark: Callable[[str], None] = warn_of_data,
) -> DynamicsModel:
    """`fit`, once its data is checked and its settings are resolved."""
    config = for_data(config, data.train, data.val)
    if config.search:
        return searched(data, config, progress, Trials())
    problem = DynamicsProblem.of(data, config, init, remark)
    (result,) = train_ensembles(
        [EnsemblePlan(config)],
        *problem.examples(),
        init=problem.init,
        progress=progress,
        watch=watch and (lambda epoch, so_far: watch(epoch, problem.model(so_far[0], config))),
    )
    result = result.survivors(config)
    if problem.init and not any(result.best_epoch):
        remark(
            "training further did not improve init on the validation rows, so its weights stay.\n"
            "Give more rows or epochs, or a lower learning_rate."
        )
    return completed(problem.unrolled_model(result, config, progress), data, config, progress, init=init)


@for_training()
def fit_many(
    data: TrainingData,
    configs: Sequence[Config],
    *,
    progress: bool = False,
    checkpoint: Checkpoint | None = None,
    warn: Warn = warn_user,
) -> list[DynamicsModel | DivergenceError]:
    """One model for each configuration, all in one batch. They may differ in loss, β, rate and seed."""
    if checkpoint:
        configs = checkpoint.as_begun(configs)
        data = data.as_declared(configs[0].history) if checkpoint.header["declared_only"] else data
    configs = [for_data(config, data.train, data.val) for config in configs]
    shared = configs[0]
    if shared.search:
        return [searched(data, own, progress, Trials(checkpoint, run)) for run, own in enumerate(configs)]
    problem, plans = DynamicsProblem.of(data, shared), [EnsemblePlan(config) for config in configs]
    results = train_ensembles(plans, *problem.examples(), progress=progress, checkpoint=checkpoint)
    models: list[DynamicsModel | DivergenceError] = []
    latest = None
    for result, config in zip(results, configs, strict=True):
        try:
            sound = result.survivors(config, warn)
        except DivergenceError as error:
            models.append(error)
        else:
            latest = completed(
                problem.unrolled_model(sound, config, progress), data, shared, progress, latest
            )
            models.append(latest)
    return models
