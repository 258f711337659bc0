"""What a model with a history takes for the past before an episode's start."""

import math
from dataclasses import replace

import numpy as np
import torch

from dynuq.evaluation.cross_fit import as_doubles
from dynuq.models.components.features import Features
from dynuq.models.components.past import Rest
from dynuq.models.components.trend import LinearPath
from dynuq.stretches import steps_behind
from dynuq.transitions import Transitions

_MOST_VALUES = 5_000_000  # of the inputs that least squares sees
_MOST_STARTS = 2000  # rows
_LEAST_EPISODES = 4  # of which one may have begun at rest by chance
_WORSE = 2.0  # times the other rows' error, beyond which a made-up past is wrong
_NEGLIGIBLE = 1e-3  # of a target's standard deviation
_DOUBT = 1e-4  # draws an action without any effect to the middle of its range


def with_rest(features: Features, data: Transitions) -> Features:
    """With the action of a rest, and with `from_starts` if the data bears out that episodes begin at rest.

    That action is zero if the episodes' first steps agree, and otherwise the one that holds the system still.
    """
    known = features.past.usable(data)
    known = known[:: math.ceil(len(known) * features.input_size / _MOST_VALUES)]
    inputs, targets = _examples(features, data, known)
    path = LinearPath.fit(inputs, targets)
    allowed = _WORSE * _rms(path(inputs) - targets) + _NEGLIGIBLE * targets.std(0, correction=0)

    behind = steps_behind(data)
    first = np.isin(np.arange(len(data)) - behind, [0, *data.episode_ends()])
    starts = np.flatnonzero(first & (behind < features.history))[:_MOST_STARTS]

    def begin_so(rest: Rest) -> bool:
        inputs, targets = _examples(replace(features, rest=rest), data, starts)
        return bool((_rms(path(inputs) - targets) <= allowed).all())

    bounds = np.array([data.actions.min(0), data.actions.max(0)], np.float64)
    rests = [Rest(tuple(np.clip(features.past.rest.action, *bounds).tolist()))]
    if not features.discrete_actions and features.action_size:
        rests.append(_holding(features, data[known], path, targets.std(0, correction=0).numpy(), bounds))
    # Episodes that were cut from one recording begin in the middle of a motion.
    may_rest = data.moments is None and len(data.episode_ends()) >= _LEAST_EPISODES
    true = [rest for rest in rests if may_rest and begin_so(rest)]
    return replace(features, rest=true[0] if true else rests[-1], from_starts=bool(true))


def _holding(
    features: Features, data: Transitions, path: LinearPath, units: np.ndarray, bounds: np.ndarray
) -> Rest:
    """The action under which the linear model changes least, as a linear function of the observation."""
    obs, usual = data.observations.astype(np.float64), data.actions.mean(0, dtype=np.float64)
    spread, units = data.actions.std(0, dtype=np.float64), np.where(units > 0, units, math.inf)

    def changes(action: np.ndarray) -> np.ndarray:
        rest, observation = Rest(tuple(action.tolist())), torch.from_numpy(obs)
        state = replace(features.past, rest=rest).at_rest(observation)
        return path(features.inputs(state, rest(observation))).numpy() / units

    drift = changes(usual)
    effects = np.array([(changes(usual + step) - drift)[0] for step in np.diag(spread)])
    holding = (
        -np.linalg.solve(effects @ effects.T + _DOUBT * np.eye(len(usual)), effects @ drift.T).T * spread
    )
    centre, size = obs.mean(0), np.where(obs.std(0) > 0, obs.std(0), math.inf)
    slopes = np.linalg.lstsq((obs - centre) / size, holding - holding.mean(0), rcond=1e-6)[0] / size[:, None]
    rows = (tuple(map(tuple, each.tolist())) for each in (slopes, bounds))
    return Rest(tuple((usual + holding.mean(0)).tolist()), tuple(centre.tolist()), *rows)


def _examples(features: Features, data: Transitions, rows: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    arrays = (features.past.states(data, rows), data.actions[rows], data.next_observations[rows])
    states, actions, after = map(as_doubles, arrays)
    return features.inputs(states, actions), features.frames.local(states, features.targets(states, after))


def _rms(errors: torch.Tensor) -> torch.Tensor:
    return errors.square().mean(0).sqrt()
