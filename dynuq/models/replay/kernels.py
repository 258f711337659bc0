"""For each recorded operation, calls that write its result into its buffer.

A call into NumPy costs a third of one into torch. What has no NumPy form here is left to torch, so any
operation can be replayed.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dynuq.models.replay.draws import Draws
from dynuq.models.replay.products import quickest_product
from dynuq.models.replay.recording import Operation, memory_of, tensors_in

Call = Callable[[], object]

_SERIAL = 32_768  # from so many elements on, torch wakes its threads, which costs more than they save here
_SAME = "add maximum minimum exp expm1 log log1p sqrt sin cos tanh abs floor reciprocal hypot"
_SAME += " logical_not logical_and"
_UFUNCS: dict[str, Any] = {name: getattr(np, name) for name in _SAME.split()}
_UFUNCS |= {"sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative, "round": np.rint}
_UFUNCS |= {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal}
_UFUNCS |= {"bitwise_and": np.bitwise_and, "bitwise_or": np.bitwise_or, "bitwise_not": np.invert}
_UFUNCS |= {"clamp_min": np.maximum, "clamp_max": np.minimum}
_WITH_OUT = {"nan_to_num", "where", "atan2"}  # torch writes these straight into a buffer
_REDUCTIONS = {"sum": np.add, "mean": np.add, "amax": np.maximum, "amin": np.minimum}


class Kernels:
    """Makes the calls of one program, whose buffers have the memories `varying`.

    Attributes:
        folded: The `memory_of` the constants that it has copied.
    """

    def __init__(self, varying: set[int]) -> None:
        self._varying, self.folded = varying, set[int]()
        self.draws, self._filled = Draws(), dict[tuple, np.ndarray]()

    def __call__(self, operation: Operation) -> list[Call]:
        name, (_, args, kwargs, (out, *_)) = operation.name, operation
        calls = None
        if name in ("bmm", "mm") and args[0].dtype == args[1].dtype:
            calls = quickest_product(args[0], args[1], out)
        elif name in ("clone", "_to_copy", "copy"):
            calls = [_copying(args[1 if name == "copy" else 0], out)]
        elif name in ("cat", "stack"):
            dim = args[1] if len(args) > 1 else 0
            parts = out.unbind(dim) if name == "stack" else out.split([x.shape[dim] for x in args[0]], dim)
            calls = [*map(_copying, args[0], parts)]
        elif name in _REDUCTIONS and len(args) > 1 and args[1] and not kwargs and args[0].dtype == out.dtype:
            calls = _reduction(name, out, *args)
        elif name in ("gather", "index_select"):
            calls = self._taking(name, out, *args)
        elif name == "scatter" and out.ndim == 1 and len(args) == 4 and isinstance(args[3], Tensor):
            calls = [_copying(args[0], out), partial(out.numpy().put, args[2].numpy(), args[3].numpy())]
        elif kwargs.get("generator") is not None:
            calls = self.draws(name, args, out)
        elif torch.Tag.pointwise in operation.function.tags and len(operation.results) == 1:
            calls = self._pointwise(name, out, list(args), kwargs)
        return [partial(self._by_torch, operation)] if calls is None else calls

    def _by_torch(self, operation: Operation) -> None:
        function, args, kwargs, buffers = operation
        if "generator" in kwargs:
            kwargs = kwargs | {"generator": self.draws.generator}
        for buffer, result in zip(buffers, tensors_in([function(*args, **kwargs)]), strict=True):
            buffer.copy_(result)

    def _pointwise(self, name: str, out: Tensor, args: list[Any], kwargs: dict) -> list[Call] | None:
        if name == "pow" and not isinstance(args[1], Tensor) and args[1] in (2, 0.5):
            name, args = ("mul", [args[0], args[0]]) if args[1] == 2 else ("sqrt", args[:1])
        elif name == "pow" and not isinstance(args[1], Tensor) and args[1] == 1:
            name = "mul"
        elif name == "rsub" and len(args) == 2:
            name, args = "sub", args[::-1]
        elif name == "relu":
            name, args = "clamp_min", [*args, 0]
        out, *args = _flat([out, *(self._spread(each, out) for each in args)])
        is_quick = out.numel() < _SERIAL // 2 or (out.ndim == 1 and name != "clamp_min")
        if name in _UFUNCS and _UFUNCS[name].nin == len(args) and not kwargs and is_quick:
            dtype = torch.result_type(*args) if len(args) == 2 else args[0].dtype
            if dtype == out.dtype or out.dtype == torch.bool:
                arrays = [self._array(each, dtype, name, out) for each in args]
                return [partial(_UFUNCS[name], *arrays, out=out.numpy())]
        if name == "silu":
            function: Any = torch._C._nn.silu  # noqa: SLF001
        elif (name in _WITH_OUT or name in _UFUNCS) and isinstance(args[0], Tensor) and hasattr(torch, name):
            function = getattr(torch, name)
        else:
            return None
        count = min(-(-out.numel() // _SERIAL), len(out))
        pieces = [x.tensor_split(count) if isinstance(x, Tensor) else [x] * count for x in (out, *args)]
        return [partial(function, *rest, **kwargs, out=own) for own, *rest in zip(*pieces, strict=True)]

    def _array(self, value: Any, dtype: torch.dtype, name: str, out: Tensor) -> np.ndarray:
        if isinstance(value, Tensor):
            return value.numpy()
        if name.startswith("clamp") and out.ndim == 1:  # NumPy's maximum is slow with a single number
            key = (value, dtype, len(out))
            return self._filled.setdefault(
                key, torch.full(out.shape, value, dtype=dtype, device="cpu").numpy()
            )
        return torch.tensor(value, dtype=dtype, device="cpu").numpy()

    def _spread(self, value: Any, out: Tensor) -> Any:
        """In the result's shape. A constant also gets its layout, so that one flat loop serves."""
        if not isinstance(value, Tensor):
            return value
        if memory_of(value) in self._varying or not out.numel() < _SERIAL // 2 or value.shape == out.shape:
            return value.expand(out.shape)
        self.folded.add(memory_of(value))
        dtype = (
            out.dtype if value.ndim == 0 and out.is_floating_point() == value.is_floating_point() else None
        )
        return torch.empty_like(out, dtype=dtype or value.dtype).copy_(value)

    def _taking(self, name: str, out: Tensor, source: Tensor, dim: int, index: Tensor) -> list[Call] | None:
        """Whole slices, such as columns."""
        dim %= source.ndim
        if name == "gather":
            others = [axis for axis in range(index.ndim) if axis != dim]
            if any(
                index.shape[k] != source.shape[k] or index.stride(k) * (index.shape[k] - 1) for k in others
            ):
                return None
            index = index[tuple(0 if axis in others else slice(None) for axis in range(index.ndim))]
        order = _memory_order(out)
        source, out = source.permute(order), out.permute(order)
        return [partial(source.numpy().take, index.numpy(), order.index(dim), out.numpy(), "clip")]


def _copying(source: Tensor, out: Tensor) -> Call:
    return partial(out.numpy().__setitem__, ..., source.numpy())


def _reduction(name: str, out: Tensor, source: Tensor, dims: list[int], keep: bool = False) -> list[Call]:
    array = out.numpy()
    calls: list[Call] = [partial(_REDUCTIONS[name].reduce, source.numpy(), tuple(dims), None, array, keep)]
    if name == "mean":
        calls.append(partial(np.divide, array, np.array(source.numel() / out.numel(), array.dtype), array))
    return calls


def _memory_order(tensor: Tensor) -> list[int]:
    return sorted(range(tensor.ndim), key=tensor.stride().__getitem__, reverse=True)


def _flat(values: list[Any]) -> list[Any]:
    """Tensors of one shape, in the first one's order of memory, and with one dimension if all allow it."""
    order = _memory_order(values[0])
    values = [each.permute(order) if isinstance(each, Tensor) else each for each in values]
    if all(each.is_contiguous() for each in tensors_in(values)):
        return [each.view(-1) if isinstance(each, Tensor) else each for each in values]
    return values
