"""Free runs, end to end along an episode in which much moves, for drawing over what was recorded."""

from typing import NamedTuple

import numpy as np
import torch

from dynuq.evaluation.cross_fit import as_doubles
from dynuq.evaluation.one_step.evaluate import scored_columns
from dynuq.models.base import Model
from dynuq.models.simulation.simulate import simulate
from dynuq.stretches import steps_ahead
from dynuq.transitions import Transitions

_MOST_RUNS, _PARTICLES = 5, 64


class Traces(NamedTuple):
    """Arrays are [runs, H, columns], with the scored columns first. The 90% band is `low` to `high`."""

    names: list[str]
    actual: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def trace(model: Model, data: Transitions, horizon: int, target: str | None, seed: int) -> Traces:
    """For rows that have been checked and screened."""
    features, columns = model.features, list(scored_columns(model, target)[1])
    data = features.past.attached(data)
    states, actions = as_doubles(data.observations), as_doubles(data.actions)
    after = as_doubles(features.past.present(data.next_observations))
    ahead = steps_ahead(data)
    changes = features.difference(after, features.past.present(states))[:, columns].numpy()
    rows = _liveliest(changes, ahead, min(horizon, ahead.max()))
    starts, actions, actual = (
        each.to(model.device) for each in (states[rows[:, 0]], actions[rows], after[rows])
    )
    generator = torch.Generator(model.device).manual_seed(seed % 2**64)
    run = simulate(model.stepper(), starts, actions, _PARTICLES, generator)
    actual = run.mean + features.difference(actual, run.mean)
    shown = list(dict.fromkeys([*columns, *range(features.observation_size)]))
    return Traces(
        [features.observation_names[column] for column in shown],
        *(each[..., shown].cpu().numpy() for each in (actual, run.mean, *run.interval(0.9))),
    )


def _liveliest(changes: np.ndarray, ahead: np.ndarray, horizon: int) -> np.ndarray:
    """[runs, H]: the consecutive rows that show the most motion, given each row's changes [B, columns].

    A change counts up to its column's usual size, so that neither a unit nor one jolt decides.
    """
    usual = np.sqrt(np.mean(changes**2, axis=0))
    motion = np.append(0, (np.abs(changes) / np.where(usual > 0, usual, 1)).clip(max=1).mean(1).cumsum())
    starts = np.flatnonzero(ahead >= horizon)
    lengths = np.minimum(ahead[starts] // horizon, _MOST_RUNS) * horizon
    best = (motion[starts + lengths] - motion[starts]).argmax()
    return starts[best] + np.arange(lengths[best]).reshape(-1, horizon)
