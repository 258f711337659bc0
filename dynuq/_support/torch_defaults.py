"""Work that must not depend on what the caller has set for torch as a whole."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch


@contextmanager
def cpu_by_default() -> Iterator[None]:
    """dynuq names the device of whatever belongs on a GPU, and expects the rest on the CPU."""
    # Setting a default device slows every operation, so it is set only to undo another.
    with nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu"):
        yield


@contextmanager
def for_training() -> Iterator[None]:
    """Also leaves inference mode, whose tensors autograd refuses."""
    leaving = torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext()
    with cpu_by_default(), leaving:
        yield


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the device's global generator, which users' modules draw from, and put it back afterwards."""
    generator = torch.default_generator
    if device.type == "cuda":
        generator = torch.cuda.default_generators[device.index]
    before = generator.get_state()
    generator.manual_seed(seed)
    try:
        yield
    finally:
        generator.set_state(before)
