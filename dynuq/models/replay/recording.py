"""Runs torch code once, and notes those of its operations that depend on its arguments.

All else is constant, and is never computed again. A view needs no operation, since it shares its memory.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from dynuq._support.tracing import READ_NO_VALUES
from dynuq.models.replay.simpler import SIMPLER

_WIDE = 64  # columns
_aten = torch.ops.aten
_UNREPLAYABLE = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output, torch.Tag.inplace_view}


class NotReplayableError(Exception):
    """What the code does depends on its arguments' values, or it changes something that outlives it."""


class Operation(NamedTuple):
    function: Any
    args: tuple
    kwargs: dict[str, Any]
    results: list[Tensor]

    @property
    def name(self) -> str:
        return self.function.overloadpacket.__name__.removesuffix("_")

    @property
    def operands(self) -> list[Tensor]:
        return [*tensors_in((*self.args, *self.kwargs.values()))]


class Recording(TorchDispatchMode):
    """Sees each of torch's elementary operations while it is entered.

    Attributes:
        varying: The `memory_of` the tensors that depend on the arguments.
        sources: The tensors that the code found, such as weights.
        folded: The `memory_of` the constants from which others were computed.
    """

    def __init__(self, arguments: list[Tensor]) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self.varying = {memory_of(each) for each in arguments if each.numel()}
        self.sources: list[Tensor] = []
        self.folded = set[int]()
        self._read = set[int]()
        self._met = {id(each): each for each in arguments}  # kept, so that their addresses stay their own
        self._made = set(self.varying)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch takes seconds to import its compiler

    def __torch_dispatch__(self, function: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if (simpler := SIMPLER.get(function)) and any(memory_of(x) in self.varying for x in tensors_in(args)):
            with self:
                if (result := simpler(*args, **kwargs or {})) is not NotImplemented:
                    return result
        if function is _aten._unsafe_view.default:  # noqa: SLF001
            function = _aten.reshape.default  # which copies where `by_columns` has made a view impossible
        operation = Operation(function, args, kwargs or {}, [])
        operands = operation.operands
        self.sources += [each for each in operands if id(each) not in self._met]
        read = {memory_of(each) for each in operands}
        is_random = torch.Tag.nondeterministic_seeded in function.tags
        varies = is_random or (operation.name not in READ_NO_VALUES and not self.varying.isdisjoint(read))
        if writes := function._schema.is_mutable:  # noqa: SLF001
            self._before_writing(operation.kwargs.get("out", args[0]), varies)
        if varies:
            self._check_blind(operation)
        result = function(*args, **operation.kwargs)
        is_new = any(memory_of(each) not in read for each in tensors_in((result,)))
        if varies and is_new and isinstance(result, Tensor):
            result = by_columns(result)
        operation.results.extend(tensors_in((result,)))
        self._met |= {id(each): each for each in (*operands, *operation.results)}
        written = {memory_of(each) for each in operation.results if each.numel()}
        if is_new:
            self._made |= written
        if varies and written and (is_new or writes):
            self.operations.append(operation)
            self.varying |= written
            self._read |= read
        elif not varies and (is_new or writes or not operation.results):
            self.folded |= read
        return result

    def _before_writing(self, tensor: Tensor, varies: bool) -> None:
        """A constant that is about to vary must get its values back at each call."""
        if (memory := memory_of(tensor)) in self.varying:
            return
        if memory in self._read or memory not in self._made:
            raise NotReplayableError("it writes into a constant")
        if varies:
            whole = tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)
            self.operations.append(Operation(_aten.clone.default, (whole.clone(),), {}, [whole]))

    def _check_blind(self, operation: Operation) -> None:
        if operation.name in ("index", "index_put"):
            masks = [each for each in tensors_in(operation.args[1]) if each.dtype == torch.bool]
            looks = any(memory_of(each) in self.varying for each in masks)
        else:
            looks = "out" in operation.kwargs or not _UNREPLAYABLE.isdisjoint(operation.function.tags)
        if looks:
            raise NotReplayableError(f"it uses {operation.function}")


def by_columns(tensor: Tensor) -> Tensor:
    """A tensor with many short rows gets each column in one piece, so that loops run along those."""
    if tensor.ndim < 2 or not 1 < tensor.shape[-1] < min(_WIDE, tensor.numel() ** 0.5):
        return tensor
    return tensor.movedim(-1, 0).contiguous().movedim(0, -1)


def memory_of(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def tensors_in(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)
