"""Dynamics as a regression problem: from checked transitions to examples, and from weights to a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dynuq._support.references import Reference
from dynuq.errors import InputError, warn_of_data
from dynuq.models.components.features import Features, target_columns
from dynuq.models.components.past import Rows
from dynuq.models.components.seen_rows import RowSample
from dynuq.models.components.trend import Trend
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.networks.ensemble import Ensemble
from dynuq.physics import Physics
from dynuq.training.calibration.calibrate import recalibrated
from dynuq.training.config.settings import Config
from dynuq.training.data.checked import TrainingData
from dynuq.training.data.examples import Examples, as_examples, with_whole_scales
from dynuq.training.engine.ensembles import TrainingResult
from dynuq.training.engine.initial_state import is_outgrown
from dynuq.training.multistep.unroll import check_unrolls, unrolled
from dynuq.training.rest import with_rest
from dynuq.training.reward import fit_reward_model
from dynuq.training.trend import fit_trend
from dynuq.transitions import Transitions


@dataclass(frozen=True, eq=False)
class DynamicsProblem:
    """All that models which train side by side have in common.

    Attributes:
        train, val: The rows that show the dynamics, with their past.
        init: The weights to start from, unless they are new.
    """

    features: Features
    trend: Trend | None
    train: Transitions
    val: Transitions
    init: Ensemble | None
    seen: dict[str, RowSample]
    fingerprint: str
    cautions: Sequence[str]

    @classmethod
    def of(
        cls,
        data: TrainingData,
        config: Config,
        init: DynamicsModel | None = None,
        remark: Callable[[str], None] = warn_of_data,
    ) -> Self:
        features = features_for(data, config, init)
        train, val = map(features.past.attached, data.for_dynamics(config.robust))
        if config.unroll:
            features.check_simulates()
            check_unrolls(train, val, config)
        if init and (reason := _why_not_further(init, features, train)):
            if not all(isinstance(code, Reference | None) for code in (config.network, config.prior)):
                raise InputError(f"init cannot be trained further, since {reason}.\nTrain a new model.")
            remark(f"init could not be trained further, since {reason}.\nThe result has new weights.")
            init = None
        trend = init.trend if init else fit_trend(features, train, config)
        earlier = init.seen if init else {}
        seen = {part: RowSample.union([own, earlier.get(part, own)]) for part, own in data.seen.items()}
        weights = init.ensemble if init else None
        return cls(features, trend, train, val, weights, seen, data.train.fingerprint(), data.cautions)

    def examples(self) -> tuple[Examples, Examples]:
        """To train on, and to validate on."""
        train = _training_examples(self.features, self.train, self.trend)
        return train, as_examples(self.features, self.val, trend=self.trend)

    def model(self, result: TrainingResult, config: Config) -> DynamicsModel:
        """Of these weights as they are."""
        return DynamicsModel(
            self.features,
            config.stored(),
            self.fingerprint,
            ensemble=result.ensemble,
            trend=self.trend and self.trend.to(result.ensemble.parameters.device),
            seen=dict(self.seen),
            sample_rows=Rows.sample(self.train),
            cautions=list(self.cautions),
            history=result.history.records(),
        )

    def unrolled_model(self, result: TrainingResult, config: Config, progress: bool) -> DynamicsModel:
        """After the training on free runs, if the settings ask for one."""
        model = self.model(result, config)
        return unrolled(model, self.train, self.val, config, progress) if config.unroll else model


def completed(
    model: DynamicsModel,
    data: TrainingData,
    config: Config,
    progress: bool,
    sibling: DynamicsModel | None = None,
    init: DynamicsModel | None = None,
) -> DynamicsModel:
    """With its learned reward, which it shares with a completed `sibling`, and its recalibration."""
    train, val = data.usable(config.robust)
    earlier = init.reward_model if init else None
    reward = (
        sibling.reward_model if sibling else fit_reward_model(model, train, val, config, progress, earlier)
    )
    model = replace(model, reward_model=reward)
    if config.calibrate and model.ensemble.has_variance:
        return recalibrated(model, val.with_known_next())
    return model


def features_for(
    data: TrainingData, config: Config, init: DynamicsModel | None = None, *, as_stated: bool = False
) -> Features:
    if init:
        own = init.features  # whose angles, derived columns and physics have shaped the network
        task = replace(data.task, derived=own.task.derived).with_circles(own.task.circles | data.task.circles)
        physics = data.physics if config.physics else own.physics.of_inputs
        features = replace(own, task=task, physics=physics, time_step=own.time_step or data.train.time_step)
        return _with_covered(features, data, own.physics) if own.physics.covered else features
    features = _with_covered(data.features_to_train(config, as_stated), data, Physics())
    features = replace(
        features, columns=target_columns(features.task, features.observation_size, config.target)
    )
    if not config.history:
        return features
    return with_rest(replace(features, history=config.history), data.for_dynamics(config.robust)[0])


def _why_not_further(init: DynamicsModel, features: Features, train: Transitions) -> str | None:
    """The reason that its weights are of no use for these rows, if there is one."""
    if features.physics.of_inputs != init.features.physics.of_inputs:
        return "its inputs rest on physics that the new data contradicts"
    if features.task.circles != init.features.task.circles:
        return "the new data shows that a column wraps around"
    if features.rotations != init.features.rotations:
        return "the new data contradicts one of its rotations"
    if is_outgrown(init.ensemble, _training_examples(features, train, init.trend)):
        return "the new data varies in a column that all but stood still in its own"
    return None


def _training_examples(features: Features, train: Transitions, trend: Trend | None) -> Examples:
    examples = as_examples(features, train, mirrored=True, trend=trend)
    only_kinematics = trend and not (trend.prior or trend.linear)
    return with_whole_scales(examples, features, train) if only_kinematics else examples


def _with_covered(features: Features, data: TrainingData, earlier: Physics) -> Features:
    """A column that was found to have no effect has shown that only within the range of the rows."""
    physics, covered = features.physics, {}
    for column in physics.ignored if "ignored" in physics.found or earlier.covered else ():
        ends = [float(end(part.observations[:, column])) for part in data.sound for end in (np.min, np.max)]
        ends += earlier.covered.get(column, ())
        if min(ends) < max(ends) and column not in features.task.circles:
            covered[column] = (min(ends), max(ends))
    return replace(features, physics=replace(physics, covered=covered))
