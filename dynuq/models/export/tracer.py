"""Runs torch code once, and notes what it computes as CasADi expressions.

CasADi can import ONNX, but only with two dimensions, and an ensemble has three. So every number that depends
on the arguments gets a serial number here, which lies in a shadow of its tensor's memory. Views and writes in
place then need no translation, and whatever only moves numbers about is run on the serial numbers as well.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any

import casadi
import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from dynuq._support.tracing import READ_NO_VALUES, tracing
from dynuq.models.export.operations import DECOMPOSITIONS, translated
from dynuq.models.export.step import unexportable

_READ_NO_VALUES = READ_NO_VALUES | {"_unsafe_view", "unsafe_split"}
_MOVES = {"cat", "stack", "clone", "constant_pad_nd", "zero", "flip", "roll", "repeat"}
_MOVES |= {"gather", "index", "index_select", "index_put", "index_copy", "scatter"}
_MOVED_ARGUMENTS = ("self", "tensors", "src", "source", "values")


def trace(
    function: Callable[..., Sequence[Tensor]], example: Sequence[Tensor], symbols: Sequence[casadi.MX]
) -> list[casadi.MX]:
    """The function's results as flat columns, in terms of a flat column of `symbols` for each argument."""
    shadows, arguments = _Shadows(), [each.clone() for each in example]
    for argument, symbol in zip(arguments, symbols, strict=True):
        shadows.assign(argument, symbol)
    # oneDNN would compute an LSTM as one opaque operation.
    plain = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)
    with plain, tracing(), _NoEscape(shadows), _Translation(shadows):
        results = function(*arguments)
    return [shadows.column(each) for each in results]


class _Shadows:
    """The serial number 0 stands for a constant, whose value the tensor itself has."""

    def __init__(self) -> None:
        self._columns: list[casadi.MX] = []
        self._starts = [1]
        self._memory: dict[
            int, tuple[Tensor, Tensor]
        ] = {}  # the tensor is kept, so its address stays its own

    def shadow(self, tensor: Tensor) -> Tensor:
        """A view of its serial numbers, through which they can be written."""
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._memory:
            size = storage.nbytes() // tensor.element_size()
            self._memory[storage.data_ptr()] = tensor, torch.zeros(size, dtype=torch.long)
        numbers = self._memory[storage.data_ptr()][1]
        return numbers.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def numbers(self, tensor: Tensor) -> Tensor:
        return self.shadow(tensor) if self.varies(tensor) else torch.zeros(tensor.shape, dtype=torch.long)

    def varies(self, values: Any) -> bool:
        """Whether any tensor among them depends on the arguments."""
        tensors = [each for each in tree_leaves(values) if isinstance(each, Tensor)]
        known = [each for each in tensors if each.untyped_storage().data_ptr() in self._memory]
        return any(self.shadow(each).any() for each in known)

    def assign(self, tensor: Tensor, column: casadi.MX) -> None:
        start, count = self._starts[-1], tensor.numel()
        self._columns.append(casadi.densify(casadi.vec(column)))
        self._starts.append(start + count)
        self.shadow(tensor).copy_(torch.arange(start, start + count).view(tensor.shape))

    def column(self, tensor: Tensor) -> casadi.MX:
        """Its elements, in torch's order."""
        values = tensor.detach().flatten().double()
        if not self.varies(tensor):
            return casadi.MX(casadi.DM(values.numpy()))
        numbers = self.numbers(tensor).flatten()
        fixed = numbers == 0
        parts, places = [casadi.MX(casadi.DM(values[fixed].numpy()))], fixed.cumsum(0) - 1
        for index in sorted({bisect_right(self._starts, each) - 1 for each in numbers[~fixed].tolist()}):
            start, end = self._starts[index : index + 2]
            before = sum(part.numel() for part in parts)
            places = torch.where((start <= numbers) & (numbers < end), numbers - start + before, places)
            parts.append(self._columns[index])
        return casadi.vec(casadi.vertcat(*parts)[places.tolist()])


class _Translation(TorchDispatchMode):
    """Sees each of torch's elementary operations."""

    def __init__(self, shadows: _Shadows) -> None:
        super().__init__()
        self._shadows = shadows
        self._decomposing: list[Any] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch takes seconds to import its compiler

    def __torch_dispatch__(self, operation: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        shadows, kwargs = self._shadows, kwargs or {}
        name = operation.overloadpacket.__name__.removesuffix("_")
        is_view = operation.is_view or torch.Tag.inplace_view in operation.tags
        if is_view or name in _READ_NO_VALUES or not shadows.varies((args, kwargs)):
            return operation(*args, **kwargs)
        if name == "_local_scalar_dense":
            raise unexportable("it reads a tensor's value in Python, as `if`, `float` and `item` do")
        if operation.namespace == "aten":
            if name in _MOVES and (result := self._moved(operation, args, kwargs)) is not None:
                return result
            # This comes before the operation, which may overwrite its argument.
            if (column := translated(name, shadows.column, args, kwargs)) is not None:
                shadows.assign(result := operation(*args, **kwargs), column)
                return result
        return self._decomposed(operation, args, kwargs)

    def _moved(self, operation: Any, args: tuple, kwargs: dict[str, Any]) -> Tensor | None:
        """None if it also adds up, or if the places depend on the arguments."""
        shadows, numbered = self._shadows, []
        for argument, value in zip(operation._schema.arguments, args, strict=False):  # noqa: SLF001
            if argument.name in _MOVED_ARGUMENTS:
                numbered.append(tree_map(shadows.numbers, value))
            elif shadows.varies(value) or (argument.name == "accumulate" and value) or "reduce" in kwargs:
                return None
            else:
                numbered.append(0 if argument.name == "value" else value)
        numbers = operation(*numbered, **kwargs)
        shadows.shadow(result := operation(*args, **kwargs)).copy_(numbers)
        return result

    def _decomposed(self, operation: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        """torch can write most of its operations, such as a LayerNorm's, with simpler ones."""
        simpler = _simpler(operation)
        if simpler is None or operation in self._decomposing:
            name = [*self._decomposing, operation][0].overloadpacket.__name__
            raise unexportable(
                f"CasADi has nothing for this use of torch's {name!r}",
                "Write that part with arithmetic, matrix products and torch.where, or export an ONNX file.",
            )
        self._decomposing.append(operation)
        with self:
            result = simpler(*args, **kwargs)
        self._decomposing.pop()
        return result


def _simpler(operation: Any) -> Callable[..., Any] | None:
    if operation.namespace == "prims":  # which torch's decompositions are written in
        return operation.impl_aten
    if operation.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd):
        return operation.decompose
    return DECOMPOSITIONS.get(operation) or decomposition_table.get(operation)


class _NoEscape(TorchFunctionMode):
    """What leaves torch would become a constant."""

    def __init__(self, shadows: _Shadows) -> None:
        self._shadows = shadows

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if function in (Tensor.numpy, Tensor.__array__, Tensor.tolist) and self._shadows.varies(args[0]):
            raise unexportable("it turns a tensor into a NumPy array or a list")
        return function(*args, **kwargs or {})
