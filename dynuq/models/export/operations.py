"""torch's elementary operations in CasADi's terms. As in torch, NaN passes through them.

Each takes torch's arguments, and returns the result's elements in torch's order. CasADi stores a matrix by
columns, so every matrix here is the transpose of torch's.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import casadi
import torch
from casadi import MX, if_else
from torch import Tensor

Column = Callable[[Tensor], MX]
"""Gives a tensor's elements as a flat column."""


def translated(name: str, column: Column, args: Sequence[Any], kwargs: dict[str, Any]) -> MX | None:
    """The result of the operation with this name, or None if it has no translation."""
    if name in _ELEMENTWISE:
        shape = torch.broadcast_tensors(*(each for each in args if isinstance(each, Tensor)))[0].shape
        columns = [column(each.expand(shape)) if isinstance(each, Tensor) else each for each in args]
        return _ELEMENTWISE[name](*columns, **kwargs)
    if name in _REDUCTIONS:
        return _REDUCTIONS[name](_along(column, *args[:2]), **kwargs)
    return _OTHERS[name](column, *args, **kwargs) if name in _OTHERS else None


def _along(column: Column, tensor: Tensor, dim: int | Sequence[int] | None = None) -> MX:
    """A matrix, each of whose columns runs along these dimensions."""
    dims = [dim] if isinstance(dim, int) else [*(dim or range(tensor.ndim))]
    count = math.prod(tensor.shape[each] for each in dims)
    return casadi.reshape(column(tensor.movedim(dims, [*range(-len(dims), 0)])), count, -1)


def _clamp(x: MX, low: Any = None, high: Any = None) -> MX:
    """At a bound the slope is 1, where `fmin` and `fmax` would halve it."""
    x = x if low is None else if_else(x < low, low, x)
    return x if high is None else if_else(x > high, high, x)


def _truncated(x: MX) -> MX:
    return if_else(x < 0, casadi.ceil(x), casadi.floor(x))


def _sigmoid(x: MX) -> MX:
    return 0.5 + 0.5 * casadi.tanh(0.5 * x)  # the derivative of the usual formula overflows


def _softplus(x: MX, beta: float = 1, threshold: float = 20) -> MX:
    curved = casadi.log1p(casadi.exp(_clamp(beta * x, None, threshold))) / beta
    return if_else(beta * x > threshold, x, curved)


def _divided(x: MX, y: Any, rounding_mode: str | None = None) -> MX:
    return {"floor": casadi.floor, "trunc": _truncated}[rounding_mode](x / y) if rounding_mode else x / y


def _nan_to_num(x: MX, nan: Any = None, high: Any = None, low: Any = None) -> MX:
    most = torch.finfo(torch.float32).max
    x = if_else(x == -math.inf, -most if low is None else low, x)
    return if_else(x < math.inf, x, if_else(x > 0, most if high is None else high, nan or 0))


def _cast(x: MX, source: torch.dtype, target: torch.dtype | None) -> MX:
    """CasADi computes in float64 throughout."""
    if target == torch.bool:
        return x != 0
    return _truncated(x) if target and source.is_floating_point and not target.is_floating_point else x


def _variance(rows: MX, correction: float | None = None, **_: Any) -> MX:
    count = rows.size1()
    centred = rows - casadi.repmat(casadi.sum1(rows) / count, count, 1)
    return casadi.sum1(centred**2) / (count - (1 if correction is None else correction))


def _largest(rows: MX, **_: Any) -> MX:
    return reduce(casadi.fmax, casadi.vertsplit(rows))


def _first_largest(rows: MX, **_: Any) -> MX:
    largest, place = _largest(rows), MX.zeros(1, rows.size2())
    for index in reversed(range(rows.size1())):
        place = if_else(rows[index, :] == largest, index, place)
    return place


def _product(column: Column, left: Tensor, right: Tensor) -> MX:
    def matrix(tensor: Tensor) -> MX:
        return casadi.reshape(column(tensor), tensor.shape[1], tensor.shape[0])

    return casadi.vec(matrix(right) @ matrix(left))


def _products(column: Column, left: Tensor, right: Tensor) -> MX:
    return casadi.vertcat(*(_product(column, *pair) for pair in zip(left, right, strict=True)))


def _affine(product: Callable[..., MX]) -> Callable[..., MX]:
    def affine(
        column: Column, bias: Tensor, left: Tensor, right: Tensor, beta: Any = 1, alpha: Any = 1
    ) -> MX:
        shape = (*left.shape[:-1], right.shape[-1])
        return beta * column(bias.expand(shape)) + alpha * product(column, left, right)

    return affine


def _gather(column: Column, tensor: Tensor, dim: int, index: Tensor, **_: Any) -> MX:
    """For an index that depends on the arguments, every choice is written out."""
    dim %= tensor.ndim
    within = tensor[tuple(slice(None if axis == dim else size) for axis, size in enumerate(index.shape))]
    chosen, choices = column(index), (column(each.expand(index.shape)) for each in within.split(1, dim))
    return reduce(operator.add, (if_else(chosen == k, choice, 0) for k, choice in enumerate(choices)))


_SAME = "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh exp expm1 log log10 log1p sqrt erf"
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(casadi, name) for name in (*_SAME.split(), "floor", "ceil", "sign", "hypot", "fmod")},
    **{name: getattr(operator, name) for name in ("mul", "neg", "pow", "eq", "ne", "lt", "le", "gt", "ge")},
    **{
        f"{kind}_{name}": getattr(casadi, f"logic_{name}")
        for kind in ("logical", "bitwise")
        for name in ("and", "or", "not")
    },
    "add": lambda x, y, alpha=1: x + alpha * y,
    "sub": lambda x, y, alpha=1: x - alpha * y,
    "rsub": lambda x, y, alpha=1: y - alpha * x,
    "addcmul": lambda x, y, z, value=1: x + value * y * z,
    "lerp": lambda x, y, weight: x + weight * (y - x),
    "div": _divided,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / casadi.sqrt(x),
    "remainder": lambda x, y: x - y * casadi.floor(x / y),
    "round": lambda x: casadi.floor(x - casadi.remainder(x, 1)),  # a half goes to the even neighbour
    "trunc": _truncated,
    "abs": casadi.fabs,
    "sgn": casadi.sign,
    "maximum": lambda x, y: if_else(x < y, y, x),
    "minimum": lambda x, y: if_else(x > y, y, x),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, high: _clamp(x, None, high),
    "where": if_else,
    "masked_fill": lambda x, mask, value: if_else(mask, value, x),
    "fill": lambda x, value: MX.zeros(x.shape) + value,
    "nan_to_num": _nan_to_num,
    "relu": lambda x: x * (x > 0),
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "softplus": _softplus,
    "logit": lambda x, eps=0: 2 * casadi.atanh(2 * _clamp(x, eps, 1 - eps) - 1),
}
_REDUCTIONS: dict[str, Callable[..., MX]] = {
    "sum": lambda rows, **_: casadi.sum1(rows),
    "mean": lambda rows, **_: casadi.sum1(rows) / rows.size1(),
    "var": _variance,
    "amax": _largest,
    "amin": lambda rows: -_largest(-rows),
    "argmax": _first_largest,
}
_OTHERS: dict[str, Callable[..., MX]] = {
    "mm": _product,
    "bmm": _products,
    "addmm": _affine(_product),
    "baddbmm": _affine(_products),
    "gather": _gather,
    "_to_copy": lambda column, x, dtype=None, **_: _cast(column(x), x.dtype, dtype),
    "copy": lambda column, x, source, *_: _cast(column(source.expand(x.shape)), source.dtype, x.dtype),
}
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.max.default: torch.amax,
    torch.ops.aten.min.default: torch.amin,
    torch.ops.aten.max.dim: lambda x, *how: (x.amax(*how), x.argmax(*how)),
    torch.ops.aten.min.dim: lambda x, *how: (x.amin(*how), (-x).argmax(*how)),
}
"""Those that torch lacks."""
