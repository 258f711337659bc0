"""Probabilistic dynamics models for model-based reinforcement learning.

Shapes, everywhere: E members, B batch, O observation, A action, D target, H horizon.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dynuq._version import __version__
from dynuq.errors import DataWarning, DivergenceError, DivergenceWarning, InputError

if TYPE_CHECKING:
    from dynuq.collectors import collect
    from dynuq.distributions import Prediction
    from dynuq.evaluation import evaluate
    from dynuq.experiments.sweeping import sweep
    from dynuq.models.dynamics import DynamicsModel
    from dynuq.task import Space, Task
    from dynuq.training.calibration import calibrate
    from dynuq.training.fitting import fit
    from dynuq.transitions import Transitions

__all__ = [
    "DataWarning",
    "DivergenceError",
    "DivergenceWarning",
    "DynamicsModel",
    "InputError",
    "Prediction",
    "Space",
    "Task",
    "Transitions",
    "__version__",
    "calibrate",
    "collect",
    "evaluate",
    "fit",
    "sweep",
]

# Loaded on first use: collecting needs no torch, and training needs no simulator.
_HOMES = {
    "DynamicsModel": "models.dynamics",
    "Prediction": "distributions",
    "Space": "task",
    "Task": "task",
    "Transitions": "transitions",
    "calibrate": "training.calibration",
    "collect": "collectors",
    "evaluate": "evaluation",
    "fit": "training.fitting",
    "sweep": "experiments.sweeping",
}
_MODULES = ("agents", "distributions", "envs", "evaluation", "formats", "losses", "regression")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"dynuq.{_HOMES[name]}"), name)
    if name in _MODULES:
        return import_module(f"dynuq.{name}")
    raise AttributeError(f"module 'dynuq' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
