"""Batched matrix products, by whichever library is quicker at them.

Torch multiplies float32 with MKL, which does not use AVX-512 on AMD's cores. NumPy's OpenBLAS does, and is
then twice as fast. Without AVX-512, OpenBLAS may be half as fast. Its threads would compete with torch's, so
it is used only when torch has a single thread, and threadpoolctl can limit OpenBLAS to one as well.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

_AVX_512 = ["SkylakeX", "Cooperlake", "SapphireRapids"]  # OpenBLAS's names for its kernels, on AMD too


def product(left: Tensor, right: Tensor, out: Tensor) -> Callable[[], object]:
    """A function that writes [E, i, k] × [E, k, j] to `out`. Call it within `single_blas_thread`.

    It multiplies in `right`'s dtype.
    """
    if left.dtype != right.dtype:
        rest = product(cast := left.to(right.dtype), right, out)
        return lambda: (cast.copy_(left), rest())
    if out.dtype != right.dtype:
        first = product(left, right, result := right.new_empty(out.shape))
        return lambda: (first(), out.copy_(result))
    if out.dtype == torch.float32 and out.is_cpu and torch.get_num_threads() == 1 and quick_blas():
        quietly = np.errstate(all="ignore")(np.matmul)  # a member may have diverged
        return partial(quietly, left.numpy(), right.numpy(), out.numpy())
    if out.shape[2] < 16 <= out.shape[1]:  # a product with few columns is slow, and its transpose is not
        return lambda: out.copy_(torch.bmm(right.mT, left.mT).mT)
    return partial(torch.bmm, left, right, out=out)


def single_blas_thread() -> AbstractContextManager[object]:
    return quick_blas().limit(limits=1) if quick_blas() else nullcontext()


@cache
def quick_blas() -> Any:
    """The controller of NumPy's BLAS. None if torch is quicker, or the optional threadpoolctl is missing."""
    if not find_spec("threadpoolctl"):
        return None
    from threadpoolctl import ThreadpoolController

    blas = ThreadpoolController().select(user_api="blas")
    return blas if any(each.get("architecture") in _AVX_512 for each in blas.info()) else None
