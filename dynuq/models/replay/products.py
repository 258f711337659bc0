"""Matrix products, each in the way that is quickest on this machine.

Only ways that give the first one's result to the last bit compete, so a clock never changes a number.
Without AVX-512, OpenBLAS rounds in a way of its own, and would shut out torch and its threads. So torch's way
then comes first.
"""

import math
import time
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from dynuq._support.blas import quick_blas, single_blas_thread

_Calls = list[Callable[[], object]]
_Way = Callable[[Tensor, Tensor, Tensor], _Calls]
_Layout = tuple[tuple[int, ...], tuple[int, ...], int]

_SMALL = 1_000_000  # multiplications; with AVX-512, OpenBLAS does so many without first copying the matrices
_ROUNDS = 3


def quickest_product(left: Tensor, right: Tensor, out: Tensor) -> _Calls:
    """Calls that write [..., i, k] × [..., k, j] to `out`. Make them within `single_blas_thread`."""
    if out.numel() * left.shape[-1] <= _SMALL:
        return _by_numpy(left, right, out)
    layouts = [(tuple(x.shape), x.stride(), x.data_ptr() % 64 // x.itemsize) for x in (left, right, out)]
    return _quickest(*layouts, out.dtype, torch.get_num_threads())(left, right, out)


def _by_numpy(left: Tensor, right: Tensor, out: Tensor) -> _Calls:
    return [partial(np.matmul, left.numpy(), right.numpy(), out.numpy())]


def _by_numpy_in_blocks(left: Tensor, right: Tensor, out: Tensor) -> _Calls:
    rows = max(_SMALL // math.prod(right.shape[-2:]) // 12, 1) * 12  # its kernels take 6 or 4 rows at a time
    blocks = zip(left.split(rows, -2), out.split(rows, -2), strict=True)
    return [call for part, result in blocks for call in _by_numpy(part, right, result)]


def _by_torch(left: Tensor, right: Tensor, out: Tensor) -> _Calls:
    return [partial(torch.bmm if out.ndim == 3 else torch.mm, left, right, out=out)]


@cache
def _quickest(left: _Layout, right: _Layout, out: _Layout, dtype: torch.dtype, threads: int) -> _Way:
    operands = [_random(*layout, dtype) for layout in (left, right, out)]
    seconds: dict[_Way, float] = {}
    results: list[Tensor] = []
    ways = (_by_numpy, _by_numpy_in_blocks, _by_torch)
    with single_blas_thread:
        for way in ways if quick_blas() else reversed(ways):
            calls = way(*operands)
            _seconds_of(calls)
            results.append(operands[2].clone())
            if torch.equal(results[0], results[-1]):
                seconds[way] = sorted(_seconds_of(calls) for _ in range(_ROUNDS))[_ROUNDS // 2]
    return min(seconds, key=seconds.__getitem__)


def _random(shape: tuple[int, ...], strides: tuple[int, ...], offset: int, dtype: torch.dtype) -> Tensor:
    size = offset + 1 + sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True))
    values = torch.rand(size, generator=torch.Generator().manual_seed(size), dtype=dtype, device="cpu")
    return values.sub_(0.5).as_strided(shape, strides, offset)


def _seconds_of(calls: _Calls) -> float:
    start = time.perf_counter()
    for call in calls:
        call()
    return time.perf_counter() - start
