"""Models whose predictions come from elsewhere: from a user's function, or from another model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from dynuq._support.devices import checked_device
from dynuq._support.tracing import is_traced
from dynuq.distributions import Distribution, Gaussian, Point, Prediction
from dynuq.distributions.prediction import predict_by_rows
from dynuq.errors import InputError
from dynuq.models.arguments import Values
from dynuq.models.base import Model
from dynuq.models.components.features import Features
from dynuq.models.networks.recalibration import Recalibration

DynamicsFunction = Callable[[Tensor, Tensor], tuple[Any, Any]]
"""(obs [B, O], action [B, A]) -> the mean and the variance of the observation's change, [E, B, O] each."""


class FunctionModel(Model):
    """What `dynuq.from_function` returns. Its members are Gaussians."""

    def __init__(
        self,
        features: Features,
        function: DynamicsFunction,
        target_std: Tensor,
        dtype: torch.dtype,
        name: str,
    ) -> None:
        super().__init__(features, {"loss": name, "beta": None, "seed": None})
        self._function, self._target_std, self._dtype = function, target_std, dtype

    @property
    def members(self) -> int:
        return self.config["members"]

    @property
    def target_std(self) -> Tensor:
        return self._target_std

    def to(self, device: torch.device | str) -> Self:
        """Your function gets its arguments on this device. If it is a `torch.nn.Module`, it is moved too."""
        device = checked_device(device)
        if isinstance(self._function, torch.nn.Module):
            self._function.to(device)
        self._target_std = self._target_std.to(device)
        return super().to(device)

    def predict(self, obs: Values, action: Values) -> Prediction:
        return predict_by_rows(self._members, *self.as_batch(obs, action))

    def _members(self, obs: Tensor, action: Tensor) -> Distribution:
        result = self._function(obs.to(self._dtype, copy=True), action.to(self._dtype, copy=True))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise InputError(
                f"the function must return (mean, variance), and returned a {type(result).__name__}.\n"
                "If it has no variance, return (mean, None)."
            )
        mean = self._checked("mean", result[0], obs)
        if result[1] is None:
            return Point(mean)
        variance = self._checked("variance", result[1], obs)
        if variance.shape != mean.shape or (not is_traced() and (variance < 0).any()):
            raise InputError(
                "the function's variance must have the mean's shape, and cannot be negative.\n"
                "If it is a log-variance, return its exponential."
            )
        return Gaussian(mean, torch.maximum(variance, self.variance_floor.to(obs)))

    def _checked(self, name: str, values: Any, obs: Tensor) -> Tensor:
        """[E, B, D]. The function's values for the Task's derived columns are unused."""
        values = torch.as_tensor(values)
        if values.ndim not in (2, 3) or values.shape[-2:] != obs.shape:
            raise InputError(
                f"the function's {name} has shape {list(values.shape)} for observations {list(obs.shape)}.\n"
                "It must be [members, rows, observation columns], or lack the first for a single network."
            )
        return values.reshape(-1, *obs.shape)[..., list(self.features.columns)].to(obs)


@dataclass(eq=False, repr=False, kw_only=True)
class RecalibratedModel(Model):
    """Holds the recalibration of a model that has no `forward_pass`, and so no ensemble to hold it."""

    original: Model
    recalibration: Recalibration

    @property
    def members(self) -> int:
        return self.original.members

    @property
    def target_std(self) -> Tensor:
        return self.original.target_std

    @property
    def variance_floor(self) -> Tensor:
        return self.original.variance_floor

    def to(self, device: torch.device | str) -> Self:
        self.original.to(device)
        return super().to(device)

    def predict(self, obs: Values, action: Values) -> Prediction:
        return predict_by_rows(self._members, *self.as_batch(obs, action))

    def _members(self, obs: Tensor, action: Tensor) -> Distribution:
        return self.recalibration(self.original.predict(obs, action).members, self.variance_floor)
