"""Free runs, end to end along the longest episode, for drawing over what was recorded."""

from typing import NamedTuple

import numpy as np
import torch

from dynuq.models.interface import Model
from dynuq.models.simulation import simulate
from dynuq.stretches import steps_ahead
from dynuq.transitions import Transitions

_MOST_RUNS, _PARTICLES = 5, 64


class Traces(NamedTuple):
    """Arrays are [runs, H, O]. `low` and `high` are the ends of the 90% band."""

    names: list[str]
    actual: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def trace(model: Model, data: Transitions, horizon: int, seed: int) -> Traces:
    features = model.features
    data = features.past.attached(data)
    ahead = steps_ahead(data)
    first, length = ahead.argmax(), ahead.max()
    horizon = min(horizon, length)
    rows = first + np.arange(min(length // horizon, _MOST_RUNS) * horizon).reshape(-1, horizon)
    starts, actions, actual = (
        torch.from_numpy(each.astype(np.float64)).to(model.device)
        for each in (
            data.observations[rows[:, 0]],
            data.actions[rows],
            features.past.present(data.next_observations[rows]),
        )
    )
    run = simulate(
        model, starts, actions, _PARTICLES, torch.Generator(model.device).manual_seed(seed % 2**64)
    )
    actual = run.mean + features.wrapped(actual - run.mean)
    return Traces(
        features.observation_names, *(x.cpu().numpy() for x in (actual, run.mean, *run.interval(0.9)))
    )
