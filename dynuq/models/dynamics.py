"""DynamicsModel: a `Model` whose predictions come from an ensemble that dynuq trained."""

from dataclasses import dataclass, field
from operator import is_
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from dynuq._support.files import PathLike
from dynuq.distributions import Prediction
from dynuq.distributions.base import VARIANCE_FLOOR
from dynuq.models.arguments import Values
from dynuq.models.base import Model
from dynuq.models.components.correction import Correction
from dynuq.models.components.trend import PriorFunction, Trend
from dynuq.models.export.file import write_export
from dynuq.models.forward import ForwardPass
from dynuq.models.networks.ensemble import Ensemble
from dynuq.models.networks.torch_module import NetworkFactory
from dynuq.models.storage.model_file import model_bytes, model_path, read_model, write_model
from dynuq.models.storage.user_functions import UserFunctions


@dataclass(eq=False, repr=False, kw_only=True)
class DynamicsModel(Model):
    """What `dynuq.fit` returns: a `Model` that can be saved, and trained further.

    Its predictions are differentiable in the observation and the action.
    """

    ensemble: Ensemble
    trend: Trend | None = None
    correction: Correction | None = None
    _last_forward: ForwardPass | None = field(default=None, init=False)

    def predict(self, obs: Values, action: Values) -> Prediction:
        return self._forward.predict(*self.as_batch(obs, action))

    _own_predict = predict  # which tells if it is replaced: in a subclass, on an object or on this class

    def forward_pass(self) -> ForwardPass | None:
        replaced = getattr(self.predict, "__func__", None) is not DynamicsModel._own_predict
        return None if replaced else self._forward

    @property
    def _forward(self) -> ForwardPass:
        """The same object, with its programs, for as long as the model has the same parts."""
        kept, parts = self._last_forward, (self.features, self.ensemble, self.trend, self.correction)
        if kept is None or not all(
            map(is_, parts, (kept.features, kept.ensemble, kept.trend, kept.correction))
        ):
            kept = self._last_forward = ForwardPass(*parts)
        return kept

    @property
    def members(self) -> int:
        return len(self.ensemble.parameters)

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
        self.correction, self._last_forward = self.correction and self.correction.to(device), None
        return super().to(device)

    def hidden(self, obs: Values, action: Values) -> Tensor:
        """The features that each member's prediction is linear in: its last hidden layer, [E, ..., units]."""
        return self.ensemble.hidden(self.features.inputs(*self.as_batch(obs, action)))

    def export(self, path: PathLike, *, overwrite: bool = False) -> torch.dtype:
        """Write the model's step as C if the path ends in .c, and else as an ONNX file.

        It returns the dtype of the file's inputs. docs/deploying.md describes both files.
        """
        return write_export(self, Path(path), overwrite)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write one safetensors file. Given a folder, write `model.safetensors` in it."""
        write_model(path, self.to_bytes(), overwrite)

    def to_bytes(self) -> bytes:
        return model_bytes(self, self.ensemble, self.trend, self.correction)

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
        return cls(**read_model(model_path(path), UserFunctions(network, prior))).to(device)
