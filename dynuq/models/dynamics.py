"""DynamicsModel: a `Model` whose predictions come from an ensemble that dynuq trained."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from dynuq._support.files import PathLike
from dynuq.distributions import Distribution, Prediction
from dynuq.distributions.base import VARIANCE_FLOOR
from dynuq.models.arguments import Values
from dynuq.models.base import Model
from dynuq.models.components.features import Features
from dynuq.models.components.trend import PriorFunction, Trend
from dynuq.models.member_predictor import MemberPredictor
from dynuq.models.networks.ensemble import Ensemble
from dynuq.models.networks.inference import FrozenEnsemble
from dynuq.models.networks.mlp import Mlp
from dynuq.models.networks.recalibration import Recalibration
from dynuq.models.networks.torch_module import NetworkFactory
from dynuq.models.storage.model_file import model_bytes, read_model
from dynuq.models.storage.onnx_file import export
from dynuq.models.storage.user_functions import UserFunctions
from dynuq.models.trained import TrainedModel, model_path


class DynamicsModel(TrainedModel, Model):
    """What `dynuq.fit` returns: a `Model` that can be saved, and trained further.

    Its predictions are differentiable in the observation and the action.
    """

    def __init__(
        self, features: Features, ensemble: Ensemble, *rest: Any, trend: Trend | None = None, **named: Any
    ) -> None:
        super().__init__(features, *rest, **named)
        self.ensemble, self.trend = ensemble, trend

    def predict(self, obs: Values, action: Values) -> Prediction:
        obs, action = self.as_batch(obs, action)
        prediction = self.ensemble.predict(inputs := self.features.inputs(obs, action))
        if self.trend is None:
            return prediction
        return Prediction(prediction.members.moved(self.trend(self.features, obs, action, inputs)))

    _own_predict = predict

    @property
    def predicts_by_ensemble(self) -> bool:
        """False if `predict` has been replaced, in a subclass or on this object."""
        return getattr(self.predict, "__func__", None) is DynamicsModel._own_predict

    @property
    def target_std(self) -> Tensor:
        return self.trend.target_std if self.trend else self.ensemble.targets.std.mean(0)[0]

    @property
    def variance_floor(self) -> Tensor:
        return VARIANCE_FLOOR * self.ensemble.targets.std.mean(0)[0].square()

    @property
    def device(self) -> torch.device:
        return self.ensemble.parameters.device

    def to(self, device: torch.device | str) -> Self:
        self.ensemble, self.trend = self.ensemble.to(device), self.trend and self.trend.to(device)
        return super().to(device)

    def hidden(self, obs: Values, action: Values) -> Tensor:
        """The features that each member's prediction is linear in: its last hidden layer, [E, ..., units]."""
        return self.ensemble.hidden(self.features.inputs(*self.as_batch(obs, action)))

    def member_predictor(self) -> MemberPredictor:
        if not self.predicts_by_ensemble:
            return super().member_predictor()
        raw = _EnsemblePredictor(self.features, replace(self.ensemble, recalibration=None), self.trend)
        if (recalibration := self.ensemble.recalibration) is None:
            return raw
        floor = self.ensemble.floor.float()
        return _RecalibratedPredictor(raw, recalibration, floor)

    def export(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the mean and the variance of `predict` as an ONNX file. docs/deploying.md describes it."""
        export(self, Path(path), overwrite)

    def to_bytes(self) -> bytes:
        return model_bytes(self, self.ensemble, self.trend)

    @classmethod
    def load(
        cls,
        path: PathLike,
        device: torch.device | str = "cpu",
        *,
        network: str | NetworkFactory | None = None,
        prior: str | PriorFunction | None = None,
    ) -> Self:
        """Read a model file, or the model of a run's folder.

        Args:
            network: The factory that it was trained with, if any. A file holds weights, and never code.
            prior: Likewise, its prior.
        """
        return cls(**read_model(model_path(path), UserFunctions.of(network, prior))).to(device)


class _EnsemblePredictor(MemberPredictor):
    """Shows each member its own rows alone."""

    def __init__(self, features: Features, ensemble: Ensemble, trend: Trend | None) -> None:
        self._features, self._trend = features, trend
        self._ensemble = FrozenEnsemble(ensemble) if isinstance(ensemble.network, Mlp) else ensemble

    def __call__(self, obs: Tensor, action: Tensor) -> Distribution:
        members = self._ensemble(inputs := self._features.inputs(obs, action))
        return members.moved(self._trend(self._features, obs, action, inputs)) if self._trend else members

    def means(self, obs: Tensor, action: Tensor) -> Tensor:
        means = self._ensemble.means(inputs := self._features.inputs(obs, action))
        return means + self._trend(self._features, obs, action, inputs) if self._trend else means


class _RecalibratedPredictor(MemberPredictor):
    """Recalibration draws the members' means together, which takes all of them for each row."""

    def __init__(self, raw: MemberPredictor, recalibration: Recalibration, floor: Tensor) -> None:
        self._raw, self._recalibration, self._floor = raw, recalibration, floor
        self.quick = _AlonePredictor(raw, recalibration, floor)

    def _of_all_members(self, obs: Tensor, action: Tensor) -> Distribution:
        return self._recalibration(self._raw(obs, action), self._floor)


class _AlonePredictor(MemberPredictor):
    """Recalibrates each member's noise, and leaves its mean."""

    def __init__(self, raw: MemberPredictor, recalibration: Recalibration, floor: Tensor) -> None:
        self._raw, self._recalibration, self._floor = raw, recalibration, floor

    def __call__(self, obs: Tensor, action: Tensor) -> Distribution:
        return self._recalibration.alone(self._raw(obs, action), self._floor)

    def means(self, obs: Tensor, action: Tensor) -> Tensor:
        return self._raw.means(obs, action)
