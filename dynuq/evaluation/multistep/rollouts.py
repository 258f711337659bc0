"""Scores of predictions many steps ahead, as a planner makes them, along held-out episodes' actions."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from dynuq._support.devices import cpu_by_default
from dynuq._support.validation import Count, checked
from dynuq.evaluation.baselines import NAMES, baseline_rmse, linear_errors
from dynuq.evaluation.coverage import LEVELS
from dynuq.evaluation.multistep.replay import HORIZON, Replay, Windows, replay
from dynuq.evaluation.one_step.evaluate import scored_dimensions, varying_dimensions
from dynuq.evaluation.scoring_rules import crps
from dynuq.models.base import Model
from dynuq.models.components.features import Features
from dynuq.models.components.rotations import degrees_apart
from dynuq.stretches import steps_ahead
from dynuq.transitions import Transitions

FAN_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)

_PARTICLES = 32
_ROWS_A_START = 5  # rollouts that begin closer together than this tell much the same
_MOST_STEPS, _LEAST_STARTS = 120_000, 16  # of all rollouts together, so that a long horizon gets fewer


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
        dimension_rmse, dimension_coverage: [H, D], each target's RMSE, and how often its 90% band holds.
        baselines: For "no_change", "linear" and "linear_history", each target's RMSE [H, D].
        usual_change: [D], each target's standard deviation over one step in the training data.
        degrees: For each quaternion and sine pair, by its columns' names, the mean angle [H] between the real
            rotation and that of the "model" and of each baseline.
    """

    target_names: list[str]
    n: np.ndarray
    rmse: np.ndarray
    unchanged_rmse: np.ndarray
    coverage: dict[float, np.ndarray]
    actual: np.ndarray = field(repr=False)
    quantiles: np.ndarray = field(repr=False)
    crps: np.ndarray = field(repr=False)
    dimension_rmse: np.ndarray = field(repr=False)
    dimension_coverage: np.ndarray = field(repr=False)
    baselines: dict[str, np.ndarray] = field(repr=False)
    usual_change: np.ndarray = field(repr=False)
    moving: "RolloutScores | None" = field(default=None, repr=False)
    degrees: dict[str, dict[str, np.ndarray]] = field(default_factory=dict, repr=False)

    @property
    def judged(self) -> "RolloutScores":
        """The scores that a report speaks of: those where the object has moved, if there is one that does."""
        return self.moving or self

    def baseline_rmse(self, name: str) -> np.ndarray:
        """[H], pooled as `rmse` is."""
        with np.errstate(over="ignore"):
            return np.sqrt(np.mean(self.baselines[name] ** 2, axis=1))

    def to_json(self) -> dict[str, Any]:
        plain = {name: getattr(self, name).tolist() for name in ("n", "rmse", "unchanged_rmse", "crps")}
        coverage = {str(level): shares.tolist() for level, shares in self.coverage.items()}
        each = zip(self.target_names, self.dimension_rmse.T, self.dimension_coverage.T, strict=False)
        return plain | {
            "coverage": coverage,
            "baselines": {name: {"rmse": self.baseline_rmse(name).tolist()} for name in self.baselines},
            "dimensions": {
                name: {"rmse": rmse.tolist(), "coverage": {"0.9": held.tolist()}} for name, rmse, held in each
            },
            "moving": self.moving and self.moving.to_json(),
            "degrees": {
                rotation: {name: own.tolist() for name, own in errors.items()}
                for rotation, errors in self.degrees.items()
            },
        }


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
    features, data = model.features, model.sound_rows(data)
    horizon, starts = checked("horizon", horizon, Count), checked("starts", starts, Count)
    stepper, generator = model.stepper(), torch.Generator(model.device)
    given, data, scored = data, features.past.attached(data), scored_dimensions(model, target)
    dimensions = [scored[index] for index in varying_dimensions(model, data, scored)]
    most = min(starts, max(len(data) // _ROWS_A_START, len(data.episode_ends())))
    longest = min(horizon, int(steps_ahead(data).max()))
    most = min(most, max(_MOST_STEPS // longest, _LEAST_STARTS))
    windows, parts = Windows.draw(data, longest, most, np.random.default_rng(seed)), defaultdict(list)
    turning = [features.columns.index(column) for column in features.task.rotation_columns]
    generator.manual_seed(seed % 2**64)
    for part in replay(stepper, data, windows, _PARTICLES, [*dimensions, *turning], generator):
        scored_part, of_rotations = part.split(len(dimensions))
        outcomes = {"turned": of_rotations.actual, "turned_by_model": of_rotations.particles.mean(0)}
        for name, values in (_each_outcomes(scored_part) | outcomes).items():
            parts[name].append(values)
    arrays = {name: np.concatenate(own, axis=1) for name, own in parts.items()}
    linear = linear_errors(features, given, windows.rows)
    arrays |= {"no_change": arrays["actual"]} | {name: own[..., dimensions] for name, own in linear.items()}
    names = [model.target_names[d] for d in dimensions]
    arrays["usual_change"] = model.target_std[dimensions].double().cpu().numpy()
    moving = _pooled(names, arrays, arrays["moved"]) if arrays["moved"].any() else None
    errors = {"model": arrays["turned_by_model"] - arrays["turned"], "no_change": -arrays["turned"]}
    errors |= {name: own[..., turning] for name, own in linear.items()}
    real = data.observations[windows.first][:, list(features.task.rotation_columns)] + arrays["turned"]
    degrees = _degrees(features, real, errors, arrays["reached"])
    return replace(_pooled(names, arrays, arrays["reached"]), moving=moving, degrees=degrees)


def _degrees(
    features: Features, real: np.ndarray, errors: dict[str, np.ndarray], reached: np.ndarray
) -> dict[str, dict[str, np.ndarray]]:
    """`real` and the `errors` are [H, B, the rotations' columns]."""
    task, degrees = features.task, {}
    for columns in (*task.quaternions, *task.sine_pairs):
        own = [*map(task.rotation_columns.index, columns)]
        means = {
            name: degrees_apart(real[..., own], real[..., own] + error[..., own]).mean(1, where=reached)
            for name, error in errors.items()
        }
        label = ", ".join(features.observation_names[column] for column in columns)
        degrees[label] = {"model": means["model"], **baseline_rmse(means)}
    return degrees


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

    def each(values: np.ndarray, power: int = 1) -> np.ndarray:
        """[H, B, D] -> [H, D], the mean or the root mean square."""
        with np.errstate(invalid="ignore", over="ignore"):
            return ((values**power).sum(1, where=counted[..., None]) / counted.sum(1)[:, None]) ** (1 / power)

    def mean(values: np.ndarray) -> np.ndarray:
        return each(values).mean(1)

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
        dimension_rmse=each(quantiles[..., 2] - actual, 2),
        dimension_coverage=each(arrays["0.9"]),
        baselines=baseline_rmse({name: each(arrays[name], 2) for name in NAMES}),
        usual_change=arrays["usual_change"],
    )
