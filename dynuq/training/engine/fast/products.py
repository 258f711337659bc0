"""Batched matrix products, by whichever library is quicker at them.

Torch multiplies float32 with MKL, which does not use AVX-512 on AMD's cores. NumPy's OpenBLAS does, and is
then twice as fast. Without AVX-512, OpenBLAS may be half as fast. Its threads would compete with torch's, so
it is used only when torch has a single thread, and threadpoolctl can limit OpenBLAS to one as well.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from dynuq._support.blas import quick_blas
from dynuq.models.replay.products import quickest_product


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
        calls = quickest_product(left, right, out)
        return np.errstate(all="ignore")(lambda: [call() for call in calls])  # a member may have diverged
    if out.shape[2] < 16 <= out.shape[1]:  # a product with few columns is slow, and its transpose is not
        return lambda: out.copy_(torch.bmm(right.mT, left.mT).mT)
    return partial(torch.bmm, left, right, out=out)
