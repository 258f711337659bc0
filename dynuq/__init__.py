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
    from dynuq.jobs.runs.folder import load_run, save_run
    from dynuq.jobs.runs.in_memory import compare, make_report
    from dynuq.jobs.sweep.run import sweep
    from dynuq.models.base import Model
    from dynuq.models.dynamics import DynamicsModel
    from dynuq.models.simulation.simulate import Simulation
    from dynuq.physics import Mirror, Physics, Scale
    from dynuq.report.report import Report
    from dynuq.task import Space, Task
    from dynuq.training.calibration.calibrate import calibrate
    from dynuq.training.fit import fit
    from dynuq.training.from_function import from_function
    from dynuq.transitions import Transitions

__all__ = [
    "DataWarning",
    "DivergenceError",
    "DivergenceWarning",
    "DynamicsModel",
    "InputError",
    "Mirror",
    "Model",
    "Physics",
    "Prediction",
    "Report",
    "Scale",
    "Simulation",
    "Space",
    "Task",
    "Transitions",
    "__version__",
    "calibrate",
    "collect",
    "compare",
    "evaluate",
    "fit",
    "from_function",
    "load_run",
    "make_report",
    "save_run",
    "sweep",
]

# Loaded on first use: collecting needs no torch, and training needs no simulator.
_HOMES = {
    "DynamicsModel": "models.dynamics",
    "Mirror": "physics",
    "Model": "models.base",
    "Physics": "physics",
    "Prediction": "distributions",
    "Report": "report.report",
    "Scale": "physics",
    "Simulation": "models.simulation.simulate",
    "Space": "task",
    "Task": "task",
    "Transitions": "transitions",
    "calibrate": "training.calibration.calibrate",
    "collect": "collectors",
    "compare": "jobs.runs.in_memory",
    "evaluate": "evaluation",
    "fit": "training.fit",
    "from_function": "training.from_function",
    "load_run": "jobs.runs.folder",
    "make_report": "jobs.runs.in_memory",
    "save_run": "jobs.runs.folder",
    "sweep": "jobs.sweep.run",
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
