"""Functions of tensors that run as programs wherever that gives the same result."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from dynuq._support.blas import single_blas_thread
from dynuq._support.tracing import is_traced
from dynuq.models.replay.program import Program
from dynuq.models.replay.recording import NotReplayableError

_LEAST_ROWS = 16
_MOST_KEPT = 64  # sets of shapes


class Programs:
    """Calls functions as `Program` takes them, and keeps a program for each one and each set of shapes.

    What a function reads outside of torch is taken for constant. So it must be dynuq's own, and belong to the
    object that has these programs, which never changes. It is called as it is on a GPU, for gradients, and
    while anything else watches torch's operations.

    Attributes:
        replays: False calls every function as it is.
    """

    def __init__(self, replays: bool = True) -> None:
        self.replays = replays
        self._idle: dict[tuple, list[Program]] = {}  # a thread takes its program out while it runs

    def __reduce__(self) -> tuple:
        return type(self), (self.replays,)

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        program, idle = self._taken(function, arguments)
        if not program:
            return function(*arguments)
        with single_blas_thread, np.errstate(all="ignore"):
            program(*arguments)
        result = program.copy_of_result()
        idle.append(program)
        return result

    @contextmanager
    def prepared(self, function: Callable[..., Any], *example: Any) -> Iterator[Callable[..., Any]]:
        """The function, for a loop of calls like this example. Each call may overwrite the last result."""
        program, idle = self._taken(function, example)
        if not program:
            yield function
            return
        with single_blas_thread, np.errstate(all="ignore"):
            yield program
        idle.append(program)

    def _taken(self, function: Callable[..., Any], arguments: tuple) -> tuple[Program | None, list[Program]]:
        """A program if one can serve, and the list to which it returns."""
        if not self.replays or is_traced() or _is_watched():
            return None, []
        key: list[Any] = [function.__qualname__]
        learning = torch.is_grad_enabled()
        for each in arguments:
            if not isinstance(each, Tensor):
                key.append(torch.Generator if isinstance(each, torch.Generator) else each)
            elif type(each) is Tensor and each.is_cpu and not (learning and each.requires_grad):
                key += each.shape, each.dtype
            else:
                return None, []
        if (idle := self._idle.get(tuple(key))) is None:
            self._idle = dict([*self._idle.items()][-_MOST_KEPT:]) | {tuple(key): (idle := [])}
        try:
            program = idle.pop()
        except IndexError:
            program = None
        try:
            program = program if program and program.is_current() else Program(function, arguments)
        except NotReplayableError:
            self.replays = False
            return None, []
        if learning and program.has_weights_that_learn():
            idle.append(program)
            return None, []
        return program, idle


def in_blocks(function: Callable[..., tuple], dim: int, most: int, steady: bool, *arguments: Any) -> tuple:
    """Call a function on at most so many rows at a time, so that its work stays in a CPU's cache.

    All its tensors have their rows in `dim`. Unless their number is `steady` from call to call, copies of the
    last row fill the blocks up to a few sizes, since each size needs a program.
    """
    rows = arguments[0].shape[dim]
    if not arguments[0].is_cpu or not rows or (steady and rows <= most):
        return function(*arguments)
    results, size = [], math.ceil(rows / math.ceil(rows / most)) if steady else most
    for start in range(0, rows, size):
        count = min(size, rows - start)
        while not steady and size // 2 >= max(count, _LEAST_ROWS):
            size //= 2
        result = function(*(_block(x, dim, start, size) if isinstance(x, Tensor) else x for x in arguments))
        results.append(result if count == size else [each.narrow(dim, 0, count) for each in result])
    return tuple(torch.cat(each, dim) for each in zip(*results, strict=True))


def _block(values: Tensor, dim: int, start: int, size: int) -> Tensor:
    if start + size <= values.shape[dim]:
        return values.narrow(dim, start, size)
    rows = torch.arange(start, start + size, device="cpu").clamp(max=values.shape[dim] - 1)
    return values.index_select(dim, rows)


def _is_watched() -> bool:
    """By `torch.func`, forward-mode gradients, autocast, a tracer or a dispatch mode."""
    return bool(
        torch._C._are_functorch_transforms_active()  # noqa: SLF001
        or forward_ad._current_level >= 0  # noqa: SLF001
        or torch.is_autocast_enabled("cpu")
        or torch._C._is_tracing()  # noqa: SLF001
        or torch._C._len_torch_dispatch_stack()  # noqa: SLF001
    )
