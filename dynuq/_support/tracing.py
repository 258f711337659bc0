"""Code that is traced, for an export or the fast step, can look at no values and must keep no tensors."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

READ_NO_VALUES = {"empty_like", "full_like", "ones_like", "zeros_like"}
READ_NO_VALUES |= {"new_empty", "new_empty_strided", "new_full", "new_ones", "new_zeros"}
"""The operations of torch that take only a tensor's shape or dtype."""

_TRACING = ContextVar("tracing", default=False)


def is_traced() -> bool:
    """By torch's exporter or compiler, or within `tracing`."""
    return torch.compiler.is_compiling() or _TRACING.get()


@contextmanager
def tracing() -> Iterator[None]:
    token = _TRACING.set(True)
    try:
        yield
    finally:
        _TRACING.reset(token)
