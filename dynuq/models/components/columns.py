"""Fixed columns of a tensor, in operations that can be traced."""

from functools import lru_cache

import torch
from torch import Tensor


def constant(values: tuple, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Made once, because a planner steps the model thousands of times a second."""
    if torch.compiler.is_compiling():  # a tracer's tensors hold no values, and must not be kept
        return torch.tensor(values, dtype=dtype, device=device)
    return _kept_constant(values, dtype, device)


@lru_cache(maxsize=256)
@torch.inference_mode(False)  # what is cached may later meet autograd
def _kept_constant(values: tuple, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device)


def take(values: Tensor, columns: tuple[int, ...]) -> Tensor:
    if columns == tuple(range(values.shape[-1])):
        return values
    return values.gather(-1, constant(columns, torch.long, values.device).expand(*values.shape[:-1], -1))


def take_apart(values: Tensor, columns: tuple[int, ...]) -> Tensor:
    """`take`, with each column's values together in memory, since work along a short last axis is slow."""
    index = constant(columns, torch.long, values.device)
    return values.movedim(-1, 0).index_select(0, index).movedim(0, -1)


def put(values: Tensor, columns: tuple[int, ...], parts: Tensor) -> Tensor:
    """A copy of `values` whose `columns` are the `parts`. Both have the same leading dimensions."""
    size, first, end = values.shape[-1], columns[0], columns[0] + len(columns)
    if columns == tuple(range(first, end)):
        return torch.cat(
            [own for own in (values[..., :first], parts, values[..., end:]) if own.shape[-1]], -1
        )
    places = {column: size + index for index, column in enumerate(columns)}
    return take(torch.cat([values, parts], dim=-1), tuple(places.get(k, k) for k in range(size)))


def squashed(values: Tensor) -> Tensor:
    """This is tanh, which torch computes four times as slowly on AMD's cores."""
    return 2 * (2 * values).sigmoid() - 1
