"""From checked transitions to models of the dynamics, as yet without a reward or a recalibration."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from dynuq.errors import DivergenceError, warn_of_data
from dynuq.models.components.features import Features
from dynuq.models.components.seen_rows import RowSample
from dynuq.models.dynamics import DynamicsModel
from dynuq.physics import Physics
from dynuq.training.config.settings import Config
from dynuq.training.data.checked import TrainingData
from dynuq.training.data.examples import as_examples
from dynuq.training.engine.checkpoint import Checkpoint
from dynuq.training.engine.ensembles import EnsemblePlan, TrainedEnsemble, train_ensembles
from dynuq.training.engine.initial_state import is_outgrown
from dynuq.training.engine.survivors import Warn, warn_user
from dynuq.training.multistep.unroll import check_unrolls, unrolled
from dynuq.training.rest import with_rest
from dynuq.training.trend import fit_trend
from dynuq.transitions import Transitions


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
    train, val = map(features.past.attached, data.for_dynamics(configs[0].robust))
    if configs[0].unroll:
        features.check_simulates()
        check_unrolls(train, val, configs[0])
    if init and (reason := _why_not_further(init, features, train)):
        warn_of_data(f"init could not be trained further, since {reason}.\nThe result has new weights.")
        init = None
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
    if init and any(isinstance(each, TrainedEnsemble) and not any(each.epochs) for each in results):
        warn_of_data(
            "training further did not improve init on the validation rows, so its weights stay.\n"
            "Give more rows or epochs, or a lower learning_rate."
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
    if init:
        own = init.features.task  # whose angles and derived columns have shaped the network
        task = replace(data.task, derived=own.derived).with_circles(own.circles | data.task.circles)
        return replace(
            init.features,
            task=task,
            physics=physics,
            time_step=init.features.time_step or data.train.time_step,
        )
    features = replace(Features.choose(data.train, data.task, config.target), physics=physics)
    if not config.history:
        return features
    return with_rest(replace(features, history=config.history), data.for_dynamics(config.robust)[0])


def _why_not_further(init: DynamicsModel, features: Features, train: Transitions) -> str | None:
    """The reason that its weights are of no use for these rows, if there is one."""
    if features.physics.of_inputs != init.features.physics.of_inputs:
        return "its inputs rest on physics that the new data contradicts"
    if features.task.circles != init.features.task.circles:
        return "the new data shows that a column wraps around"
    if is_outgrown(init.ensemble, as_examples(features, train, mirrored=True, trend=init.trend)):
        return "the new data varies in a column that all but stood still in its own"
    return None
