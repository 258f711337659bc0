"""DynamicsModel: a `Model` whose predictions come from an ensemble that dynuq trained."""

from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from dynuq._support.files import PathLike
from dynuq.distributions import Distribution, Prediction
from dynuq.models.ensemble import Ensemble
from dynuq.models.features import Features
from dynuq.models.frozen import FrozenEnsemble
from dynuq.models.interface import Model, Values
from dynuq.models.member_predictor import MemberPredictor
from dynuq.models.mlp import Mlp
from dynuq.models.model_file import model_bytes, read_model
from dynuq.models.module_network import NetworkFactory
from dynuq.models.recalibration import Recalibration
from dynuq.models.trained import TrainedModel, model_path


class DynamicsModel(TrainedModel, Model):
    """What `dynuq.fit` returns: a `Model` that can be saved, and trained further.

    Its predictions are differentiable in the observation and the action.
    """

    def __init__(self, features: Features, ensemble: Ensemble, *rest: Any, **named: Any) -> None:
        super().__init__(features, *rest, **named)
        self.ensemble = ensemble

    def predict(self, obs: Values, action: Values) -> Prediction:
        return self.ensemble.predict(self.features.inputs(*self.as_batch(obs, action)))

    _own_predict = predict

    @property
    def predicts_by_ensemble(self) -> bool:
        """False if `predict` has been replaced, in a subclass or on this object."""
        return getattr(self.predict, "__func__", None) is DynamicsModel._own_predict

    @property
    def target_std(self) -> Tensor:
        return self.ensemble.targets.std.mean(0)[0]

    @property
    def device(self) -> torch.device:
        return self.ensemble.parameters.device

    def to(self, device: torch.device | str) -> Self:
        self.ensemble = self.ensemble.to(device)
        return super().to(device)

    def hidden(self, obs: Values, action: Values) -> Tensor:
        """The features that each member's prediction is linear in: its last hidden layer, [E, ..., units]."""
        return self.ensemble.hidden(self.features.inputs(*self.as_batch(obs, action)))

    def member_predictor(self) -> MemberPredictor:
        if not self.predicts_by_ensemble:
            return super().member_predictor()
        raw = _EnsemblePredictor(self.features, replace(self.ensemble, recalibration=None))
        if (recalibration := self.ensemble.recalibration) is None:
            return raw
        # Recalibration draws the members' means together, which takes all of them for each row.
        floor = self.ensemble.floor.float()
        exact = MemberPredictor(lambda obs, action: Prediction(recalibration(raw(obs, action), floor)))
        exact.quick = _AlonePredictor(raw, recalibration, floor)
        return exact

    def to_bytes(self) -> bytes:
        return model_bytes(self, self.ensemble)

    @classmethod
    def load(
        cls,
        path: PathLike,
        device: torch.device | str = "cpu",
        *,
        network: str | NetworkFactory | None = None,
    ) -> Self:
        """Read a model file, or the model of a run's folder.

        Args:
            network: The factory that it was trained with, if any. A file holds weights, and never code.
        """
        return cls(**read_model(model_path(path), [network] if network is not None else [])).to(device)


class _EnsemblePredictor(MemberPredictor):
    """Shows each member its own rows alone."""

    def __init__(self, features: Features, ensemble: Ensemble) -> None:
        self._inputs = features.inputs
        self._ensemble = FrozenEnsemble(ensemble) if isinstance(ensemble.network, Mlp) else ensemble

    def __call__(self, obs: Tensor, action: Tensor) -> Distribution:
        return self._ensemble(self._inputs(obs, action))

    def means(self, obs: Tensor, action: Tensor) -> Tensor:
        return self._ensemble.means(self._inputs(obs, action))


class _AlonePredictor(MemberPredictor):
    """Recalibrates each member's noise, and leaves its mean."""

    def __init__(self, raw: MemberPredictor, recalibration: Recalibration, floor: Tensor) -> None:
        self._raw, self._recalibration, self._floor = raw, recalibration, floor

    def __call__(self, obs: Tensor, action: Tensor) -> Distribution:
        return self._recalibration.alone(self._raw(obs, action), self._floor)

    def means(self, obs: Tensor, action: Tensor) -> Tensor:
        return self._raw.means(obs, action)
