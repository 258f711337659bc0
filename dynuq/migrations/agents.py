"""Agents that earlier releases stored."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

_MOVED_MODULES = {
    "dynuq.agents.exploration": "dynuq.agents.online.exploration",
    "dynuq.agents.objectives": "dynuq.agents.planning.objectives",
    "dynuq.agents.optimizers": "dynuq.agents.planning.optimizers",
    "dynuq.agents.refitting": "dynuq.agents.online.refits",
    "dynuq.agents.tracking": "dynuq.agents.planning.tracking",
}


@contextmanager
def former_modules() -> Iterator[None]:
    """Within this, the classes that a stored agent has pickled are found under their former paths."""
    sys.modules.update({former: import_module(present) for former, present in _MOVED_MODULES.items()})
    try:
        yield
    finally:
        for former in _MOVED_MODULES:
            sys.modules.pop(former, None)
