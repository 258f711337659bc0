"""RegressionModel: an ensemble from x to a distribution of y, in their own units."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dynuq._support.arrays import as_matrix
from dynuq._support.files import PathLike
from dynuq.distributions import Prediction
from dynuq.errors import InputError
from dynuq.evaluation.one_step.decomposition import Decomposition, decompose_residuals
from dynuq.models.arguments import as_floats
from dynuq.models.networks.ensemble import Ensemble
from dynuq.models.networks.torch_module import NetworkFactory
from dynuq.models.storage.model_file import model_path, read_regression, regression_bytes, write_model
from dynuq.models.storage.user_functions import UserFunctions
from dynuq.training.engine.learning_curve import LearningCurve


@dataclass(frozen=True)
class RegressionScores:
    """As `dynuq.evaluate` defines them. `ll` is joint over y's columns, and None for an MSE model."""

    rmse: float
    ll: float | None
    decomposition: Decomposition


class RegressionModel:
    """Get one from `dynuq.regression.fit` or `RegressionModel.load`.

    Attributes:
        config: The settings it was trained with.
        best_epochs: The epoch whose weights each member kept.
    """

    def __init__(
        self,
        ensemble: Ensemble,
        config: Mapping[str, Any],
        best_epochs: list[int],
        history: LearningCurve | None = None,
    ) -> None:
        self.ensemble, self._history = ensemble, history
        self.config, self.best_epochs = dict(config), best_epochs

    def __repr__(self) -> str:
        return f"RegressionModel({self.config['loss']}, {self.members} members)"

    @property
    def members(self) -> int:
        """E, the size of the ensemble."""
        return len(self.ensemble.parameters)

    @cached_property
    def history(self) -> list[dict[str, float]]:
        """One record for each member and validated epoch. A model file does not hold it."""
        return self._history.records() if self._history else []

    def predict(self, x: ArrayLike | Tensor) -> Prediction:
        """The distribution of y [..., D] for x [..., columns]. If there is one column, x may be flat."""
        return self.ensemble.predict(self._inputs(x))

    def hidden(self, x: ArrayLike | Tensor) -> Tensor:
        """The features that each member's prediction is linear in: its last hidden layer, [E, ..., units]."""
        return self.ensemble.hidden(self._inputs(x))

    @torch.no_grad()
    def evaluate(self, x: ArrayLike | Tensor, y: ArrayLike | Tensor) -> RegressionScores:
        """Score the model, in float64."""
        inputs, targets = as_columns(x, y)
        prediction = self.predict(inputs)
        if targets.shape != prediction.mean.shape:
            raise InputError(f"y has {targets.shape[1]} columns, and the model {prediction.mean.shape[1]}.")
        residuals, variances, ll = (targets - prediction.mean.cpu()).numpy(), None, None
        if self.ensemble.has_variance:
            variances, ll = prediction.variance.cpu().numpy(), prediction.log_prob(targets).mean().item()
        floors = self.ensemble.floor.amin(0)[0].cpu().numpy()
        terms = decompose_residuals(residuals, variances, targets.numpy(), ll, floors)
        return RegressionScores(float((residuals**2).mean() ** 0.5), ll, terms)

    def monte_carlo_dropout(self, samples: int, generator: torch.Generator | None = None) -> Self:
        """An ensemble of so many copies of each member, each without its own random units."""
        if not self.config["dropout"] or self.ensemble.recalibration or samples < 1:
            raise InputError("this takes a model trained with dropout and not recalibrated, and samples ≥ 1.")
        copies = self.ensemble.select([*range(self.members)] * samples)
        with_dropout_mask = copies.with_dropout_mask(self.config["dropout"], generator)
        return type(self)(with_dropout_mask, self.config, self.best_epochs * samples)

    def to(self, device: torch.device | str) -> Self:
        """Move the model, in place."""
        self.ensemble = self.ensemble.to(device)
        return self

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write one safetensors file. Given a folder, write `model.safetensors` in it."""
        write_model(path, self.to_bytes(), overwrite)

    def to_bytes(self) -> bytes:
        return regression_bytes(self.ensemble, self.config, self.best_epochs)

    @classmethod
    def load(
        cls,
        path: PathLike,
        device: torch.device | str = "cpu",
        *,
        network: str | NetworkFactory | None = None,
    ) -> Self:
        """`network` is the factory that it was trained with, if any."""
        return cls(*read_regression(model_path(path), UserFunctions(network))).to(device)

    def _inputs(self, x: ArrayLike | Tensor) -> Tensor:
        x, columns = as_floats(x, self.ensemble.parameters.device), self.ensemble.network.sizes[0]
        x = x[..., None] if columns == 1 and x.ndim < 2 else x
        if x.shape[-1:] != (columns,):
            raise InputError(f"the model takes x [..., {columns}]; got {list(x.shape)}.")
        return x


def as_columns(x: ArrayLike | Tensor, y: ArrayLike | Tensor) -> tuple[Tensor, Tensor]:
    """Both checked, as [B, columns] in float64 on the CPU."""
    arrays = (each.double().numpy(force=True) if isinstance(each, Tensor) else each for each in (x, y))
    inputs, targets = (as_floats(as_matrix(*each), "cpu").double() for each in zip("xy", arrays, strict=True))
    if len(inputs) != len(targets):
        raise InputError(f"x has {len(inputs)} rows and y has {len(targets)}. They need one for each sample.")
    return inputs, targets
