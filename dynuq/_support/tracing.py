"""Code that is traced for an export can look at no values, and must keep none of its tensors."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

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
