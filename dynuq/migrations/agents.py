"""Agents that earlier releases stored."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

# Settings are pickled, and so is what a user's function among them refers to. Each module that is gone is
# given with the package that exports its public names.
_FORMER_MODULES = {
    "dynuq.agents.exploration": "dynuq.agents",
    "dynuq.agents.objectives": "dynuq.agents",
    "dynuq.agents.optimizers": "dynuq.agents",
    "dynuq.agents.planner": "dynuq.agents",
    "dynuq.agents.rollout_settings": "dynuq.agents",
    "dynuq.agents.tracking": "dynuq.agents",
    "dynuq.envs.tasks": "dynuq.envs",
    "dynuq.models.interface": "dynuq",
}
# The record of a run is read from the file by the job itself, and a loaded agent imagines anew.
_UNUSED = {"recipe", "inputs", "curve", "evaluations", "best_policy", "latest_policy"}
_UNUSED |= {"_imagined_at", "_looked_at"}
# Version 1's MBPO had no such settings, and did this. Its other missing ones are as in SAC.
_MBPO_OF_VERSION_1 = {"return_steps": 1, "refit_growth": 0.1}


@contextmanager
def former_modules() -> Iterator[None]:
    """Within this, the classes that a stored agent has pickled are found under their former paths."""
    sys.modules.update({former: import_module(present) for former, present in _FORMER_MODULES.items()})
    try:
        yield
    finally:
        for former in _FORMER_MODULES:
            sys.modules.pop(former, None)


def upgrade(stored: Mapping[str, Any]) -> dict[str, Any]:
    """An agent's attributes, as today's file would hold them."""
    attributes = {name: value for name, value in stored.items() if name not in _UNUSED}
    if stored["format_version"] == 1 and "rollouts" in stored:
        return _MBPO_OF_VERSION_1 | attributes
    return attributes


def add_turning(extractor: Any, weights: dict[str, Any], prefix: str, *others: Any) -> None:
    """A hook of `load_state_dict`. Before version 3, a policy knew of no angles that count whole turns."""
    weights.setdefault(f"{prefix}turning", 0 * extractor.turning)
