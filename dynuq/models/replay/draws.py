"""A program's random numbers. They all follow from the generator that it is called with."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

MANY = 256
"""So many numbers are drawn in a quicker way than the recorded code's. Fewer are the very same as its."""


class Draws:
    """NumPy's SFC64 gives uniform numbers in less than half of torch's time. Each call seeds it anew."""

    def __init__(self) -> None:
        self.generator: Any = None
        self._quick = np.random.Generator(np.random.SFC64(0))
        self._state: Any = self._quick.bit_generator.state
        self._seed = torch.zeros(4, dtype=torch.long, device="cpu")
        self._state["state"]["state"] = self._seed.numpy().view(np.uint64)
        self._is_seeded = False

    def __call__(self, name: str, args: tuple, out: Tensor) -> list[Callable[[], object]] | None:
        """The calls for one of torch's operations, or None if it is left to torch."""
        if out.numel() < MANY:
            return None
        flat = out.as_strided((out.numel(),), (1,))
        array = flat.numpy()
        if name == "randn":
            return [lambda: flat.normal_(generator=self.generator)]
        if name == "rand":
            calls: list[Any] = [partial(self._quick.random, None, array.dtype, array)]
        elif name == "randint" and len(args) == 2:
            shares = np.empty(len(array))
            scaled = partial(np.multiply, shares, args[0], array, casting="unsafe")
            calls = [partial(self._quick.random, out=shares), scaled]
        elif name == "randperm":
            calls = [partial(np.copyto, array, np.arange(len(array))), partial(self._quick.shuffle, array)]
        else:
            return None
        seeding, self._is_seeded = [] if self._is_seeded else [self._reseed], True
        return [*seeding, *calls]

    def _reseed(self) -> None:
        self._seed.random_(generator=self.generator)
        self._quick.bit_generator.state = self._state
