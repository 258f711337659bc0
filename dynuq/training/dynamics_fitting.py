"""From checked transitions to models of the dynamics, as yet without a reward or a recalibration."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from dynuq.errors import DivergenceError
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.features import Features
from dynuq.models.row_sample import RowSample
from dynuq.physics import Physics
from dynuq.stretches import steps_behind
from dynuq.training.checkpoint import Checkpoint
from dynuq.training.data import as_examples
from dynuq.training.ensembles import EnsemblePlan, TrainedEnsemble, train_ensembles
from dynuq.training.settings import Config
from dynuq.training.survivors import Warn, warn_user
from dynuq.training.training_data import TrainingData
from dynuq.training.trend_fitting import fit_trend
from dynuq.training.unrolling import check_unrolls, unrolled

_ENOUGH_STARTS = 10  # episodes, for a model with a history to learn how they begin


def fit_dynamics(
    data: TrainingData,
    configs: Sequence[Config],
    *,
    init: DynamicsModel | None = None,
    progress: bool = False,
    checkpoint: Checkpoint | None = None,
    watch: Callable[[int, DynamicsModel], None] | None = None,
    warn: Warn = warn_user,
) -> list[DynamicsModel | DivergenceError]:
    """The configurations have their lengths filled in."""
    features, fingerprint = features_for(data, configs[0], init), data.train.fingerprint()
    if init and features.physics.of_inputs != init.features.physics.of_inputs:
        init = None  # its inputs rest on physics that the new data contradicts
    train, val = map(features.past.attached, data.for_dynamics(configs[0].robust))
    if configs[0].unroll:
        features.check_simulates()
        check_unrolls(train, val, configs[0])
    trend = init.trend if init else fit_trend(features, train, configs[0])
    earlier = init.seen if init else {}
    seen = {part: RowSample.union([own, earlier.get(part, own)]) for part, own in data.seen.items()}

    def as_model(trained: TrainedEnsemble) -> DynamicsModel:
        own = trend and trend.to(trained.ensemble.parameters.device)
        model = DynamicsModel(features, trained.ensemble, trained.config, fingerprint, seen=seen, trend=own)
        model.history, model.cautions = trained.history.records(), list(data.cautions)
        return model

    results = train_ensembles(
        [EnsemblePlan(config) for config in configs],
        as_examples(features, train, mirrored=True, trend=trend),
        as_examples(features, val, trend=trend),
        init=init.ensemble if init else None,
        progress=progress,
        checkpoint=checkpoint,
        watch=watch and (lambda epoch, trained: watch(epoch, as_model(trained[0]))),
        warn=warn,
    )
    models = [each if isinstance(each, DivergenceError) else as_model(each) for each in results]
    return [
        unrolled(model, train, val, config, progress)
        if config.unroll and isinstance(model, DynamicsModel)
        else model
        for model, config in zip(models, configs, strict=True)
    ]


def features_for(data: TrainingData, config: Config, init: DynamicsModel | None = None) -> Features:
    physics = data.physics if config.physics else init.features.physics.of_inputs if init else Physics()
    if config.history:  # a past has no mirror images
        physics = replace(physics, mirrors=())
    if init:
        own = init.features.task  # whose angles and derived columns have shaped the network
        task = replace(data.task, angles=own.angles, derived=own.derived)
        return replace(init.features, task=task, physics=physics)
    features = replace(Features.choose(data.train, data.task, config.target), physics=physics)
    if not config.history:
        return features
    # Episodes that were cut from a recording begin in the middle of a motion.
    from_starts = data.train.moments is None and len(data.train.episode_ends()) >= _ENOUGH_STARTS
    from_starts &= bool(steps_behind(data.train).max() >= config.history)  # or else it is refused later
    return replace(features, history=config.history, from_starts=from_starts)
