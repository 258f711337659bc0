"""Scores of several seeds of one recipe, as a mean and a standard deviation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dynuq.evaluation.scores import Evaluation


@dataclass(frozen=True)
class ScoredRun:
    name: str
    config: Mapping[str, Any]
    members: int
    history: Sequence[Mapping[str, float]]
    evaluation: Evaluation

    def to_json(self) -> dict[str, Any]:
        recipe = {"loss": self.config["loss"], "beta": self.config["beta"], "members": self.members}
        return {"run": self.name, **recipe, "seed": self.config["seed"], **self.evaluation.to_json()}


@dataclass(frozen=True)
class Summary:
    """One row of a table.

    Attributes:
        members: The size of each seed's ensemble, as configured.
        runs: One for each seed that gave a model.
        failed_seeds: Seeds that diverged without giving one.
    """

    loss: str
    beta: float | None
    members: int
    runs: Sequence[ScoredRun]
    failed_seeds: int = 0

    @property
    def rmse(self) -> tuple[float | None, float | None]:
        return _mean_and_std([run.evaluation.rmse for run in self.runs])

    @property
    def ll(self) -> tuple[float | None, float | None]:
        return _mean_and_std([run.evaluation.ll for run in self.runs if run.evaluation.ll is not None])

    @property
    def lost_members(self) -> int:
        """Members that diverged and are missing from the runs."""
        return sum(self.members - run.members for run in self.runs)

    def to_json(self) -> dict[str, Any]:
        return {
            "loss": self.loss,
            "beta": self.beta,
            "members": self.members,
            "seeds": len(self.runs),
            "failed_seeds": self.failed_seeds,
            **dict(zip(("rmse", "rmse_std", "ll", "ll_std"), (*self.rmse, *self.ll), strict=True)),
            "runs": [run.to_json() for run in self.runs],
        }


def _mean_and_std(values: Sequence[float]) -> tuple[float | None, float | None]:
    """The sample standard deviation, which one value does not have."""
    if not values:
        return None, None
    with np.errstate(invalid="ignore"):
        return float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None
