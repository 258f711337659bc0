"""Operations of torch in terms of simpler ones, which NumPy has. Each may decline with `NotImplemented`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_aten = torch.ops.aten


def _affine(bias: Tensor, left: Tensor, right: Tensor, **factors: Any) -> Any:
    return NotImplemented if factors else torch.bmm(left, right).add_(bias)


def _addcmul(start: Tensor, left: Tensor, right: Tensor, value: float = 1) -> Tensor:
    return start + left * (right if value == 1 else right * value)


def _clamp(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    x = x if low is None else x.clamp_min(low)
    return x if high is None else x.clamp_max(high)


def _softplus(x: Tensor, *how: float) -> Any:
    return NotImplemented if how else torch.maximum(x, x.clamp_max(20).exp().log1p())


def _pad(x: Tensor, widths: list[int], value: float = 0) -> Any:
    if len(widths) != 2 or min(widths) < 0:
        return NotImplemented
    before, after = (x.new_full((*x.shape[:-1], width), value) for width in widths)
    return torch.cat([before, x, after], dim=-1)


SIMPLER: dict[Any, Callable[..., Any]] = {
    _aten.baddbmm.default: _affine,
    _aten.addcmul.default: _addcmul,
    _aten.lerp.Tensor: lambda start, end, weight: start + weight * (end - start),
    _aten.sigmoid.default: lambda x: ((-x).exp() + 1).reciprocal(),
    _aten.softplus.default: _softplus,
    _aten.clamp.default: _clamp,
    _aten.clamp.Tensor: _clamp,
    _aten.constant_pad_nd.default: _pad,
    _aten.masked_fill.Scalar: lambda x, mask, value: torch.where(mask, x.new_full((), value), x),
    _aten.threshold_backward.default: lambda gradient, x, threshold: gradient * (x > threshold),
    _aten.softplus_backward.default: lambda gradient, x, beta, _: gradient * (beta * x).sigmoid(),
}
