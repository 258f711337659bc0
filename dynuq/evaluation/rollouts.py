"""Scores of predictions many steps ahead, as a planner makes them, along held-out episodes' actions."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from dynuq._support.torch_defaults import cpu_by_default
from dynuq.errors import InputError
from dynuq.evaluation.coverage import LEVELS
from dynuq.evaluation.evaluating import scored_columns, varying_dimensions
from dynuq.evaluation.replay import HORIZON, Replay, Windows, replay
from dynuq.evaluation.scoring_rules import crps
from dynuq.models.interface import Model
from dynuq.models.simulator import Simulator
from dynuq.transitions import Transitions

FAN_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)

_PARTICLES = 32
_ROWS_A_START = 5  # rollouts that begin closer together than this tell much the same


@dataclass(frozen=True, eq=False)
class RolloutScores:
    """Scores after 1 to H steps, of the change since the start. Arrays are [H] unless stated.

    Attributes:
        n: How many rollouts reach each step. A rollout ends when its episode does.
        rmse: The RMSE of the median of the particles, which are the simulated trajectories.
        unchanged_rmse: The RMSE of predicting that nothing changes.
        coverage: For each level, how often the particles' central interval holds the truth.
        actual: [starts, H, D], what really happened. NaN after an episode's end.
        quantiles: [starts, H, D, 5], the particles' quantiles at 5, 25, 50, 75 and 95%.
        crps: The continuous ranked probability score of the particles.
        moving: The same scores where the Task's object has moved by that step. None if it never does.
    """

    target_names: list[str]
    n: np.ndarray
    rmse: np.ndarray
    unchanged_rmse: np.ndarray
    coverage: dict[float, np.ndarray]
    actual: np.ndarray = field(repr=False)
    quantiles: np.ndarray = field(repr=False)
    crps: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False)
    moving: "RolloutScores | None" = field(default=None, repr=False)

    def to_json(self) -> dict[str, Any]:
        plain = {name: getattr(self, name).tolist() for name in ("n", "rmse", "unchanged_rmse", "crps")}
        coverage = {str(level): shares.tolist() for level, shares in self.coverage.items()}
        return plain | {"coverage": coverage, "moving": self.moving and self.moving.to_json()}


@torch.no_grad()
@cpu_by_default()
def evaluate_rollouts(
    model: Model,
    data: Transitions,
    *,
    horizon: int = HORIZON,
    starts: int = 400,
    target: str | None = None,
    seed: int = 0,
) -> RolloutScores:
    """Replay recorded actions through the model with about 32 particles, drawn as by `model.simulate`.

    Args:
        starts: The most rollouts to draw, and at most one for every five rows. Half of them begin where the
            whole horizon lies ahead, and the others anywhere in an episode.
        target: As for `evaluate`.
    """
    features = model.features
    features.check(data)
    if horizon < 1 or starts < 1:
        raise InputError(f"horizon and starts must be at least 1; got {horizon} and {starts}.")
    simulator, generator = Simulator(model, features.task), torch.Generator(model.device)
    data, scored = data.with_known_next(), [*map(features.columns.index, scored_columns(model, target)[1])]
    dimensions = [scored[index] for index in varying_dimensions(model, data, scored)]
    most = min(starts, max(len(data) // _ROWS_A_START, len(data.episode_ends())))
    windows, parts = Windows.draw(data, horizon, most, np.random.default_rng(seed)), defaultdict(list)
    for part in replay(simulator, data, windows, _PARTICLES, dimensions, generator.manual_seed(seed % 2**64)):
        for name, values in _each_outcomes(part).items():
            parts[name].append(values)
    arrays = {name: np.concatenate(own, axis=1) for name, own in parts.items()}
    names = [model.target_names[d] for d in dimensions]
    moving = _pooled(names, arrays, arrays["moved"]) if arrays["moved"].any() else None
    return replace(_pooled(names, arrays, arrays["reached"]), moving=moving)


def _each_outcomes(part: Replay) -> dict[str, np.ndarray]:
    """All are [H, B, ...]."""
    return {
        "reached": part.reached,
        "moved": part.moved,
        "actual": part.actual,
        "quantiles": np.moveaxis(np.quantile(part.particles, FAN_QUANTILES, axis=0), 0, -1),
        "crps": crps(torch.from_numpy(part.particles), torch.from_numpy(part.actual)).numpy(),
        **{str(level): part.inside(level) for level in LEVELS},
    }


def _pooled(names: list[str], arrays: dict[str, np.ndarray], counted: np.ndarray) -> RolloutScores:
    """`counted` is [H, B]. A step at which none counts has NaN."""

    def mean(values: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return values.mean(2).sum(1, where=counted) / counted.sum(1)

    actual, quantiles = arrays["actual"], arrays["quantiles"]
    return RolloutScores(
        target_names=names,
        n=counted.sum(1),
        rmse=np.sqrt(mean((quantiles[..., 2] - actual) ** 2)),
        unchanged_rmse=np.sqrt(mean(actual**2)),
        coverage={level: mean(arrays[str(level)]) for level in LEVELS},
        actual=np.where(counted[..., None], actual, np.nan).swapaxes(0, 1),
        quantiles=quantiles.swapaxes(0, 1),
        crps=mean(arrays["crps"]),
    )
