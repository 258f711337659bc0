"""From examples to trained ensembles: all that fitting dynamics and fitting a regression have in common."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from torch import Tensor

from dynuq._support.torch_defaults import for_training
from dynuq.errors import DivergenceError
from dynuq.models.networks.ensemble import Ensemble
from dynuq.training.config.resolve import objective_of
from dynuq.training.config.settings import Config
from dynuq.training.data.examples import Examples
from dynuq.training.engine.checkpoint import Checkpoint
from dynuq.training.engine.initial_state import starting_state
from dynuq.training.engine.learning_curve import LearningCurve
from dynuq.training.engine.loop import TrainingResult, train_members
from dynuq.training.engine.members.hardware import check_training_fits, choose_device
from dynuq.training.engine.members.member import Member, member_seed
from dynuq.training.engine.survivors import Warn, survivors, warn_user
from dynuq.training.engine.user_code_checks import loss_mistake, network_mistake


@dataclass(frozen=True, eq=False)
class EnsemblePlan:
    """One ensemble's settings, with their lengths filled in. Rows that are None are all of the examples."""

    config: Config
    rows: Tensor | None = None
    validation_rows: Tensor | None = None
    seeds: Sequence[int] = ()  # of the members, if they are not to follow from the configuration's

    def members(self) -> list[Member]:
        config = self.config
        shared = (config.beta or 0.0, config.learning_rate, self.rows, self.validation_rows, config.epochs)
        objective = objective_of(config)
        seeds = self.seeds or [member_seed(config.seed, k) for k in range(config.members)]
        return [Member(seed, objective, *shared) for seed in seeds]


class TrainedEnsemble(NamedTuple):
    """`config` holds its settings as a model stores them, and `epochs` those of each member's weights."""

    ensemble: Ensemble
    config: dict[str, Any]
    epochs: list[int]
    history: LearningCurve


@for_training()
def train_ensembles(
    plans: Sequence[EnsemblePlan],
    train: Examples,
    validation: Examples | None,
    *,
    init: Ensemble | None = None,
    whiten: bool = True,
    progress: bool = False,
    label: str = "epoch",
    checkpoint: Checkpoint | None = None,
    watch: Callable[[int, list[TrainedEnsemble]], None] | None = None,
    warn: Warn = warn_user,
) -> list[TrainedEnsemble | DivergenceError]:
    """Train all members as one batch. Plans may differ in `PER_MEMBER_SETTINGS`, in epochs and in rows."""
    config = max((plan.config for plan in plans), key=lambda each: each.epochs or 0)
    check_training_fits(config, len(plans) * config.members, train)
    places = [range(k * config.members, (k + 1) * config.members) for k in range(len(plans))]

    def show(epoch: int, result: TrainingResult) -> None:
        assert watch
        watch(epoch, [_part(result, plan, own, [*own]) for plan, own in zip(plans, places, strict=True)])

    members = [member for plan in plans for member in plan.members()]
    state = starting_state(members, train, validation, config, choose_device(config.device), init, whiten)
    result = train_members(
        state, config, progress=progress, label=label, checkpoint=checkpoint, watch=show if watch else None
    )
    trained = list[TrainedEnsemble | DivergenceError]()
    batch = (config.members, min(config.batch_size, len(train)), train.targets.shape[1])
    in_the_network = network_mistake(state.ensemble)
    for plan, own in zip(plans, places, strict=True):
        mistake = loss_mistake(plan.config, batch, state.ensemble.parameters.device) or in_the_network
        try:
            trained.append(_part(result, plan, own, survivors(result, own, plan.config, warn, mistake)))
        except DivergenceError as error:
            trained.append(error)
    return trained


def _part(result: TrainingResult, plan: EnsemblePlan, members: range, kept: list[int]) -> TrainedEnsemble:
    ensemble = replace(result.ensemble.select(kept), has_variance=objective_of(plan.config).fits_variance)
    epochs = [result.best_epoch[member] for member in kept]
    return TrainedEnsemble(ensemble, plan.config.stored(), epochs, result.history.select(members))
