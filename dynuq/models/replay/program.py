"""A recording as a list of calls on fixed buffers."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dynuq._support.tracing import tracing
from dynuq.models.replay.kernels import Call, Kernels
from dynuq.models.replay.recording import Operation, Recording, by_columns, memory_of


class Program:
    """What a function does with arguments of these shapes and dtypes. One thread at a time may call it.

    The function takes tensors, at most one generator, and constants. It returns what `mapped` can take apart.
    """

    @torch.inference_mode(False)
    @torch.no_grad()
    def __init__(self, function: Callable[..., Any], example: Sequence[Any]) -> None:
        arguments = [*map(_stand_in, example)]
        given = {index: each for index, each in enumerate(arguments) if isinstance(each, Tensor)}
        with tracing(), Recording([*given.values()]) as recording:
            result = function(*arguments)
        results: list[Tensor] = []
        mapped(results.append, result)
        operations = _needed(recording.operations, results)
        buffers = _shared_buffers(operations, [*given.values(), *results], recording.varying)

        def placed(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [*map(placed, value)]
            if not isinstance(value, Tensor):
                return value
            if (buffer := buffers.get(memory_of(value))) is None:
                return value.detach()
            return buffer.view(value.dtype).as_strided(value.shape, value.stride(), value.storage_offset())

        kernels = Kernels({*map(memory_of, buffers.values())})
        self._calls: list[Call] = []
        self._draws = kernels.draws
        for torch_function, args, kwargs, written in operations:
            named = {name: placed(value) for name, value in kwargs.items()}
            self._calls += kernels(Operation(torch_function, tuple(placed(args)), named, placed(written)))
        self._arguments = [(index, placed(each).numpy()) for index, each in given.items()]
        self._result, self._arrays = mapped(placed, result), [placed(each).numpy() for each in results]
        self._generator = next(
            (k for k, each in enumerate(example) if isinstance(each, torch.Generator)), None
        )
        sources, folded = {id(each): each for each in recording.sources}, recording.folded | kernels.folded
        self._sources = [(each, each.data_ptr()) for each in sources.values()]
        copied = [each.detach().numpy() for each in sources.values() if memory_of(each) in folded]
        self._copied = [(each, each.tobytes()) for each in copied]

    def is_current(self) -> bool:
        """Weights are read where they lie. This says that none has moved, and that no copy is out of date."""
        for tensor, address in self._sources:
            if tensor.data_ptr() != address:
                return False
        return all([array.tobytes() == values for array, values in self._copied])  # noqa: C419

    def has_weights_that_learn(self) -> bool:
        return any([tensor.requires_grad for tensor, _ in self._sources])  # noqa: C419

    def __call__(self, *arguments: Any) -> Any:
        """The result lies in its own buffers. Call it with one BLAS thread, and without NumPy's warnings."""
        for index, buffer in self._arguments:
            given = arguments[index]
            buffer[...] = (given.detach() if given.requires_grad else given).numpy()
        if self._generator is not None:
            self._draws.generator = arguments[self._generator]
        for call in self._calls:
            call()
        return self._result

    def copy_of_result(self) -> Any:
        copies = iter([torch.from_numpy(each.copy("K")) for each in self._arrays])
        return mapped(lambda _: next(copies), self._result)


def mapped(function: Callable[[Any], Any], result: Any) -> Any:
    """With the function applied to each tensor of a tuple or a `Distribution`."""
    if isinstance(result, Tensor):
        return function(result)
    if isinstance(result, tuple):
        return tuple([mapped(function, each) for each in result])
    return result.map(function)


def _stand_in(argument: Any) -> Any:
    """The recording must neither keep the caller's memory nor use up the caller's random numbers."""
    if isinstance(argument, Tensor):
        return by_columns(argument.detach().clone(memory_format=torch.contiguous_format))
    return torch.Generator() if isinstance(argument, torch.Generator) else argument


def _needed(operations: list[Operation], results: list[Tensor]) -> list[Operation]:
    """Those that the results depend on, and all draws, which move the generator on."""
    wanted, kept = {*map(memory_of, results)}, []
    for operation in reversed(operations):
        if "generator" in operation.kwargs or any(memory_of(each) in wanted for each in operation.results):
            wanted.update(map(memory_of, operation.operands))
            kept.append(operation)
    return kept[::-1]


def _shared_buffers(operations: list[Operation], kept: list[Tensor], varying: set[int]) -> dict[int, Tensor]:
    """Bytes for each `varying` memory. They pass to another after its last use, and so stay in the cache."""
    sizes, last_uses = dict[int, int](), dict[int, int]()
    uses = [kept, *([*each.operands, *each.results] for each in operations), kept]
    memories = [{memory_of(each): each for each in tensors if memory_of(each) in varying} for tensors in uses]
    for index, used in enumerate(memories):
        sizes |= {memory: tensor.untyped_storage().nbytes() for memory, tensor in used.items()}
        last_uses |= dict.fromkeys(used, index)
    buffers, free = dict[int, Tensor](), defaultdict[int, list[Tensor]](list)
    for index, used in enumerate(memories):
        for memory in used:
            if memory not in buffers:
                spare = free[sizes[memory]]
                buffers[memory] = (
                    spare.pop() if spare else torch.zeros(sizes[memory], dtype=torch.uint8, device="cpu")
                )
        for memory in used:
            if last_uses[memory] == index:
                free[sizes[memory]].append(buffers[memory])
    return buffers
