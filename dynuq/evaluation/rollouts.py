"""Scores of predictions many steps ahead, as a planner makes them, along held-out episodes' actions."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from dynuq._support.torch_defaults import cpu_by_default
from dynuq.errors import InputError
from dynuq.evaluation.coverage import LEVELS
from dynuq.evaluation.evaluating import scored_columns, varying_dimensions
from dynuq.models.interface import Model
from dynuq.models.simulator import Simulator
from dynuq.transitions import Transitions

FAN_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)

_PARTICLES = 64
_STARTS_AT_ONCE = 8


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
    """

    target_names: list[str]
    n: np.ndarray
    rmse: np.ndarray
    unchanged_rmse: np.ndarray
    coverage: dict[float, np.ndarray]
    actual: np.ndarray = field(repr=False)
    quantiles: np.ndarray = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        plain = {name: getattr(self, name).tolist() for name in ("n", "rmse", "unchanged_rmse")}
        return plain | {"coverage": {str(level): shares.tolist() for level, shares in self.coverage.items()}}


@torch.no_grad()
@cpu_by_default()
def evaluate_rollouts(
    model: Model,
    data: Transitions,
    *,
    horizon: int = 30,
    starts: int = 200,
    target: str | None = None,
    seed: int = 0,
) -> RolloutScores:
    """Replay recorded actions through the model with about 64 particles, each of which keeps one member.

    Args:
        starts: The most rollouts to draw. They begin at an episode's first row, or a multiple of
            `horizon` rows after it.
        target: As for `evaluate`.
    """
    features = model.features
    features.check(data)
    if horizon < 1 or starts < 1:
        raise InputError(f"horizon and starts must be at least 1; got {horizon} and {starts}.")
    simulator, generator = (
        Simulator(model, features.task),
        torch.Generator(model.device).manual_seed(seed % 2**64),
    )
    data, scored = data.with_known_next(), [*map(features.columns.index, scored_columns(model, target)[1])]
    dimensions = [scored[index] for index in varying_dimensions(model, data, scored)]
    first, lengths = _windows(data, horizon, starts, np.random.default_rng(seed))
    steps, copies = np.arange(lengths.max())[:, None], math.ceil(_PARTICLES / model.members)
    rows = torch.from_numpy(first + np.minimum(steps, lengths - 1))  # [H, starts]

    actual, quantiles, ranks = [], [], []
    for part in rows.split(_STARTS_AT_ONCE, dim=1):
        obs, actions, after = (
            torch.from_numpy(array[part.numpy()].astype(np.float64)).to(model.device)
            for array in (data.observations, data.actions, data.next_observations)
        )
        states = simulator.rollout(obs[0].repeat(copies, 1), actions.repeat(1, copies, 1), generator)
        # Summed step by step, so that an angle may pass half a turn.
        moved = features.targets(states[:-1], states[1:])[..., dimensions].cumsum(0).nan_to_num()
        particles = moved.reshape(len(steps), -1, part.shape[1], len(dimensions)).cpu().numpy()
        actual.append(features.targets(obs, after)[..., dimensions].cumsum(0).cpu().numpy())
        quantiles.append(np.quantile(particles, FAN_QUANTILES, axis=1))
        ranks.append((particles < actual[-1][:, None]).sum(1))

    truth = np.where((steps < lengths)[..., None], np.concatenate(actual, 1), np.nan)  # [H, starts, D]
    fans, rank = np.concatenate(quantiles, 2), np.concatenate(ranks, 1) + 0 * truth
    return RolloutScores(
        target_names=[model.target_names[d] for d in dimensions],
        n=(steps < lengths).sum(1),
        rmse=np.sqrt(np.nanmean((fans[2] - truth) ** 2, axis=(1, 2))),
        unchanged_rmse=np.sqrt(np.nanmean(truth**2, axis=(1, 2))),
        coverage={
            level: np.nanmean(_inside(rank, copies * model.members, level), axis=(1, 2)) for level in LEVELS
        },
        actual=truth.swapaxes(0, 1),
        quantiles=fans.transpose(2, 1, 3, 0),
    )


def _inside(rank: np.ndarray, particles: int, level: float) -> np.ndarray:
    """Coverage from the truth's rank among the particles, without bias even if they are few.

    The ranks divide [0, 1] into equal cells. The result is the share of a cell inside the central interval.
    """
    low, high = (particles + 1) * (1 - level) / 2, (particles + 1) * (1 + level) / 2
    return (np.minimum(rank + 1, high) - np.maximum(rank, low)).clip(0, 1)


def _windows(
    data: Transitions, horizon: int, most: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """First rows and lengths of stretches in which each row goes on from the one before."""
    ends = np.union1d(data.episode_ends(), np.flatnonzero(~data.continues()) + 1)
    sizes = np.diff(ends, prepend=0)
    end_of_row = np.repeat(ends, sizes)
    left = end_of_row - np.arange(len(data))
    offset = np.repeat(sizes, sizes) - left
    # Without the short remainders, every step is scored on the same rollouts, as far as episodes last.
    first = np.flatnonzero((offset == 0) | ((offset % horizon == 0) & (left >= horizon)))
    first = np.sort(rng.permutation(first)[:most])
    return first, np.minimum(end_of_row[first] - first, horizon)
