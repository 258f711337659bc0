"""Other people's policies and environments often draw from the global generators.

Seeding those for each episode makes such code repeatable; restoring them hides that from the caller.
"""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

# ruff: noqa: NPY002


@contextmanager
def restored() -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        yield


def seed_from(rng: np.random.Generator) -> None:
    seed = int(rng.integers(2**63))
    random.seed(seed)
    np.random.seed(divmod(seed, 2**32))
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
