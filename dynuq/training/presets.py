"""Named recipes: each gives the settings that differ from the defaults, for a loss and its β."""

from collections.abc import Callable
from typing import Any

Settings = dict[str, Any]


def _paper(loss: str, beta: float | None) -> Settings:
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
        "validate_every": 1,
        "precision": "fp32",
    }


def _paper_fetch(loss: str, beta: float | None) -> Settings:
    """Its Fetch recipe, whose grid search chose the lower rate for β up to 0.5."""
    slow = beta is not None and beta <= 0.5
    return _paper(loss, beta) | {"layers": 4, "epochs": 500, "learning_rate": 3e-4 if slow else 1e-3}


PRESETS: dict[str, Callable[[str, float | None], Settings]] = {
    "default": lambda loss, beta: {},
    "best": lambda loss, beta: {"head": "student-t", "effort": 3.0, "calibrate": True},
    "paper": _paper,
    "paper-fetch": _paper_fetch,
}
