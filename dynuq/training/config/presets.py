"""Named recipes: each gives the settings that differ from the defaults."""

from collections.abc import Callable
from typing import Any

Settings = dict[str, Any]

_PLENTY = 10_000_000
_DECAY_BY_SIZE = 2000


def _best(beta: float | None, size: int) -> Settings:
    """Little data rewards many steps of a small network, and plenty a large one with fewer steps."""
    small = {"head": "student-t", "effort": 3.0, "calibrate": True}
    large = {"layers": 4, "width": 256, "activation": "silu", "batch_size": 1024, "weight_decay": 0.03}
    return small if size < _PLENTY else small | large | {"effort": 0.8}


def _logs(beta: float | None, size: int) -> Settings:
    """A small, smooth network. A short recording needs much decay to keep it from learning the noise."""
    decay = min(_DECAY_BY_SIZE / max(size, 1), 1.0)
    return {"search": True, "layers": 2, "width": 48, "activation": "silu", "precision": "fp32"} | {
        "weight_decay": round(decay, 3)
    }


def _paper(beta: float | None, size: int) -> Settings:
    """The β-NLL paper's ObjectSlide recipe (appendices B and C), initialised as in its authors' code."""
    return {
        "target": "object",
        "members": 1,
        "layers": 3,
        "width": 128,
        "activation": "relu",
        "initialization": "lecun",
        "epochs": 5000,
        "batch_size": 256,
        "learning_rate": 1e-3,
        "schedule": "constant",
        "weight_decay": 0.0,
        "clip": 0.0,
        "robust": False,
        "physics": False,
        "calibrate": False,
        "validate_every": 1,
        "precision": "fp32",
    }


def _paper_fetch(beta: float | None, size: int) -> Settings:
    """Its Fetch recipe, whose grid search chose the lower rate for β up to 0.5."""
    slow = beta is not None and beta <= 0.5
    return _paper(beta, size) | {"layers": 4, "epochs": 500, "learning_rate": 3e-4 if slow else 1e-3}


PRESETS: dict[str, Callable[[float | None, int], Settings]] = {
    "default": lambda beta, size: {},
    "best": _best,
    "logs": _logs,
    "paper": _paper,
    "paper-fetch": _paper_fetch,
}
"""Each takes the loss's β, and the training data's size: its rows times its input columns."""

UNCALIBRATED: Settings = {"calibrate": False}
"""Beneath the preset wherever trainings are compared or repeated, so each shows what it does by itself."""
