"""Named recipes: each gives the settings that differ from the defaults."""

from typing import Any

Settings = dict[str, Any]

_PLENTY = 10_000_000
_DECAY_BY_SIZE = 2000

# The β-NLL paper's ObjectSlide recipe (appendices B and C), initialised as in its authors' code.
_PAPER = {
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

_LOGS = {
    "search": True,
    "layers": 2,
    "width": 48,
    "activation": "silu",
    "optimizer": "soap",
    "precision": "fp32",
}

PRESETS: dict[str, Settings] = {
    "default": {},
    "best": {"head": "student-t", "effort": 3.0, "calibrate": True},
    "logs": _LOGS,
    "paper": _PAPER,
    "paper-fetch": _PAPER | {"layers": 4, "epochs": 500},
}


def preset_settings(preset: str, beta: float | None) -> Settings:
    """The paper's grid search on Fetch chose a lower learning rate for β up to 0.5."""
    if preset == "paper-fetch" and beta is not None and beta <= 0.5:
        return PRESETS[preset] | {"learning_rate": 3e-4}
    return PRESETS[preset]


def settings_for_size(preset: str, size: int) -> Settings:
    """What a preset changes for training data of this size: its rows times its input columns."""
    if preset == "best" and size >= _PLENTY:  # plenty of data rewards a large network with fewer steps
        network = {"layers": 4, "width": 256, "activation": "silu"}
        return network | {"batch_size": 1024, "weight_decay": 0.03, "effort": 0.8}
    if preset == "logs":  # a short recording needs much decay, or the network learns its noise
        return {"weight_decay": round(min(_DECAY_BY_SIZE / size, 1.0), 3)}
    return {}
