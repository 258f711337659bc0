"""The training loop: any number of members, side by side, on a regression problem."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from torch import Tensor

from dynuq._support.devices import for_training
from dynuq._support.progress import progress_bar
from dynuq.models.networks.ensemble import Ensemble
from dynuq.models.networks.mlp import Mlp
from dynuq.training.config.schedule import steps_an_epoch
from dynuq.training.config.settings import Config
from dynuq.training.data.examples import Examples
from dynuq.training.engine.best_weights import Selection
from dynuq.training.engine.checkpoint import Checkpoint
from dynuq.training.engine.ensembles import EnsemblePlan, TrainingResult
from dynuq.training.engine.fast.backend import FastBackend
from dynuq.training.engine.initial_state import starting_state
from dynuq.training.engine.learning_curve import LearningCurve
from dynuq.training.engine.members.epoch import Trainer
from dynuq.training.engine.members.hardware import check_training_fits, choose_device
from dynuq.training.engine.members.metrics import Scores
from dynuq.training.engine.members.state import TrainingState
from dynuq.training.engine.own_loss import loss_mistake

_STEPS_AT_ONCE = 200  # the workers' meeting costs about a step, so short epochs are given to them together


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
    watch: Callable[[int, list[TrainingResult]], None] | None = None,
) -> list[TrainingResult]:
    """Train all members as one batch. Plans may differ in `PER_MEMBER_SETTINGS`, in epochs and in rows."""
    config = max((plan.config for plan in plans), key=lambda each: each.epochs or 0)
    device = choose_device(config.device)
    check_training_fits(config, len(plans) * config.members, train, device)
    members = [member for plan in plans for member in plan.members()]

    def by_plan(result: TrainingResult) -> list[TrainingResult]:
        return [result.of_plan(index, plan.config) for index, plan in enumerate(plans)]

    result = train_members(
        starting_state(members, train, validation, config, device, init, whiten),
        config,
        progress=progress,
        label=label,
        checkpoint=checkpoint,
        watch=watch and (lambda epoch, so_far: watch(epoch, by_plan(so_far))),
    )
    batch = (config.members, min(config.batch_size, len(train)), train.targets.shape[1])
    return [
        replace(own, mistake=loss_mistake(plan.config, batch, device))
        for own, plan in zip(by_plan(result), plans, strict=True)
    ]


def train_members(
    state: TrainingState,
    config: Config,
    *,
    progress: bool = False,
    label: str = "epoch",
    checkpoint: Checkpoint | None = None,
    watch: Callable[[int, TrainingResult], None] | None = None,
) -> TrainingResult:
    """Each member ends with its best weights on the validation rows or, without any, with its last.

    Args:
        config: What all members share, with its lengths filled in.
        watch: Sees the present weights at each validation. They go on changing.
    """
    assert config.epochs
    selection = Selection(state, config)
    history: list[LearningCurve] = []
    epoch, stored = checkpoint.read() if checkpoint else (0, {})
    if stored:
        for name, tensor in (state.changing | selection.tensors).items():
            tensor.copy_(stored[name])
        history.append(LearningCurve(stored["history"]))
    backend, note = choose_backend(state, config, stored), ""
    at_once = math.ceil(_STEPS_AT_ONCE / steps_an_epoch(config, state.epoch_rows))

    def validate() -> str:
        due = selection.due(epoch)
        train, val = (Scores(*each) for each in backend.score(due))
        train, val = (each._replace(ll=each.ll.where(selection.has_ll, math.nan)) for each in (train, val))
        history.append(LearningCurve.of_epoch(epoch, due, train, val))
        selection.update(epoch, train, val)
        return _note(state, train if state.validation is None else val, selection.diverged_at == 0)

    def result(ensemble: Ensemble, epochs: list[int]) -> TrainingResult:
        ensemble = ensemble.with_constant_targets(state.train.constant_targets)
        return TrainingResult(ensemble, epochs, selection.diverged_at.tolist(), LearningCurve.joined(history))

    with progress_bar(label, config.epochs, progress) as report, backend.working():
        if state.is_pretrained and not stored:
            note = validate()
        while True:
            finished = epoch == config.epochs or not selection.active.any()
            if checkpoint and (finished or epoch == 0 or checkpoint.timer.due):
                tensors = {**backend.checkpoint_tensors(), **selection.tensors}
                checkpoint.write(epoch, tensors | {"history": LearningCurve.joined(history).table})
            if finished:
                return result(state.ensemble.with_weights(selection.best), selection.best_epoch.tolist())
            first, epoch = epoch + 1, min(selection.next_due(epoch), epoch + at_once)
            backend.train(range(first, epoch + 1), selection.active)
            if selection.due(epoch).any():
                note = validate()
                if watch:
                    watch(epoch, result(state.ensemble, [epoch] * len(state.members)))
            report(epoch, note)


def choose_backend(
    state: TrainingState, config: Config, stored: Mapping[str, Tensor]
) -> Trainer | FastBackend:
    if config.fast and isinstance(state.ensemble.network, Mlp):
        return FastBackend(state, config, stored)
    return Trainer(state, config)


def _note(state: TrainingState, scores: Scores, sound: Tensor) -> str:
    """What the progress bar shows."""
    ll, rmse = scores.ll[sound].nanmedian(), scores.rmse[sound].nanmedian()
    part, shown_ll = "val" if state.validation else "train", "–" if ll.isnan() else f"{ll:.2f}"
    note = f"{part} LL {shown_ll}, RMSE {rmse:.3g}"
    about = ["median member"] if len(sound) > 1 else []
    if (targets := len(state.train.constant_targets)) > 1:
        about.append(f"all {targets} targets")
    note += f" ({', '.join(about)})" if about else ""
    return note if sound.all() else f"{note}, {(~sound).sum()} diverged"
