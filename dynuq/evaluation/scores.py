"""RMSE, LL and residuals on held-out transitions, in the data's units and in float64."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from dynuq.distributions.base import VARIANCE_FLOOR
from dynuq.errors import InputError, unknown
from dynuq.features import target_columns
from dynuq.model import DynamicsModel
from dynuq.transitions import Transitions

_CHUNK = 2048


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A model's scores on some transitions.

    Attributes:
        rmse: Of the predictive mean, over rows and dimensions.
        ll: The mean over rows of the mixture's joint log-density. None for an MSE model.
        n: Rows scored.
        target: What was scored: "object", "state" or "columns".
        target_names: The observation columns whose change was scored.
        target_std: The targets' standard deviation, pooled like `rmse`: the RMSE of the best constant.
        variance_floor: In whitened units. It bounds `ll`.
        residuals: [B, D], target minus predictive mean.
        variances: [B, D] predictive variances, or None for an MSE model.
    """

    rmse: float
    ll: float | None
    n: int
    target: str
    target_names: list[str]
    target_std: float
    variance_floor: float
    residuals: np.ndarray = field(repr=False)
    variances: np.ndarray | None = field(repr=False)

    def __str__(self) -> str:
        ll = "–" if self.ll is None else f"{self.ll:.2f}"
        return f"RMSE {self.rmse:.3g}, LL {ll} on {self.subject}, {self.n:,} transitions"

    @property
    def subject(self) -> str:
        """What was scored, in words."""
        words = {"object": "the object's displacement", "state": "the whole state's change"}
        return words.get(self.target, f"the change of {', '.join(self.target_names)}")

    @property
    def standardised_residuals(self) -> np.ndarray | None:
        """[B, D], residuals over predicted standard deviations."""
        return None if self.variances is None else self.residuals / np.sqrt(self.variances)

    def to_json(self) -> dict[str, Any]:
        names = ("n", "rmse", "ll", "target", "target_names", "target_std", "variance_floor")
        return {name: getattr(self, name) for name in names}


@torch.no_grad()
def evaluate(model: DynamicsModel, data: Transitions, *, target: str | None = None) -> Evaluation:
    """Score a model on transitions that neither training nor model selection saw.

    Args:
        target: "object" or "state". By default the object's displacement, where the Task has an
            object and the model predicts it, and otherwise all that the model predicts.
    """
    features = model._features
    features.check(data)
    target, columns = scored_columns(model, target)
    dimensions = [features.columns.index(column) for column in columns]

    targets, means, variances, log_probs = [], [], [], []
    for start in range(0, len(data), _CHUNK):
        obs, action, next_obs = (
            torch.from_numpy(np.array(array[start : start + _CHUNK], dtype=np.float64)).to(model.device)
            for array in (data.observations, data.actions, data.next_observations)
        )
        prediction = model.predict(obs, action).marginal(dimensions)
        targets.append(features.targets(obs, next_obs)[:, dimensions])
        means.append(prediction.mean)
        if prediction.members.has_density:
            variances.append(prediction.variance)
            log_probs.append(prediction.log_prob(targets[-1]))

    actual = torch.cat(targets).cpu().numpy()
    residuals = actual - torch.cat(means).cpu().numpy()
    return Evaluation(
        rmse=float(np.sqrt(np.mean(residuals**2))),
        ll=torch.cat(log_probs).mean().item() if log_probs else None,
        n=len(data),
        target=target,
        target_names=[model.target_names[dimension] for dimension in dimensions],
        target_std=float(np.sqrt(actual.var(axis=0).mean())),
        variance_floor=VARIANCE_FLOOR,
        residuals=residuals,
        variances=torch.cat(variances).cpu().numpy() if variances else None,
    )


def scored_columns(model: DynamicsModel, target: str | None) -> tuple[str, tuple[int, ...]]:
    """What `evaluate`'s `target` comes to for this model: its name, and its observation columns."""
    features = model._features
    if target is None:
        if features.task.object_position and {*features.task.object_position} <= {*features.columns}:
            target = "object"
        elif features.covers_state:
            target = "state"
        else:
            return "columns", features.columns
    if target not in ("object", "state"):
        raise unknown("target", target, ["object", "state"])
    if target == "object" and not features.task.object_position:
        raise InputError("this model's Task names no object.\nLeave --target out, or train with --task.")
    columns = target_columns(features.task, features.observation_size, target)
    if not {*columns} <= {*features.columns}:
        raise InputError(
            f"this model predicts only {', '.join(model.target_names)}, so it cannot be scored on "
            f"the {target}.\nLeave --target out, or train with --target {target}."
        )
    return target, columns
