"""How good a model's learned reward and termination are, each beside what a constant would score."""

import math
from typing import Any

import numpy as np

from dynuq.models.base import Model
from dynuq.transitions import Transitions

_CHUNK = 2**14


def learned_scores(model: Model, data: Transitions) -> dict[str, dict[str, Any]]:
    """Scores of "reward" and "terminated", each only if the model has learned it and the data records it."""
    scores: dict[str, dict[str, Any]] = {}
    if not model.reward_model or (model.reward_model.uses_goal and data.desired_goals is None):
        return scores
    if "reward" in model.learned and data.rewards is not None:
        errors = _predicted(model.predict_reward, data) - data.rewards
        scores["reward"] = {
            "rmse": math.sqrt(np.mean(errors**2)),
            "std": float(data.rewards.std(dtype=np.float64)),
        }
    if "terminated" in model.learned:
        chances = _predicted(model.predict_termination, data)
        predicted = chances > 0.5
        scores["terminated"] = {
            "terminals": int(data.terminals.sum()),
            "expected": float(chances.sum()),
            "found": int((predicted & data.terminals).sum()),
            "false_alarms": int((predicted & ~data.terminals).sum()),
        }
    return scores


def _predicted(function: Any, data: Transitions) -> np.ndarray:
    arrays = (data.observations, data.actions, data.next_observations, data.desired_goals)
    parts = []
    for start in range(0, len(data), _CHUNK):
        chunk = (None if each is None else each[start : start + _CHUNK] for each in arrays)
        parts.append(function(*chunk).numpy(force=True))
    return np.concatenate(parts, dtype=np.float64)
