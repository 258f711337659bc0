"""A step replayed as a CUDA graph: one launch in place of about a hundred."""

from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP_CALLS = 3


class GraphedCall:
    """Calls `function` as usual a few times, then records it once and replays the recording.

    The function must act on tensors in place, and its arguments must keep their shapes.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        self._calls = 0
        self._arguments: list[Tensor] = []
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *arguments: Tensor) -> None:
        self._calls += 1
        if self._graph is None:
            with torch.cuda.device(arguments[0].device):
                if self._calls <= _WARM_UP_CALLS:
                    return self._warm_up(arguments)
                self._graph = self._record(arguments)
        for recorded, argument in zip(self._arguments, arguments, strict=True):
            recorded.copy_(argument)
        return self._graph.replay()

    def _warm_up(self, arguments: tuple[Tensor, ...]) -> None:
        # Libraries set themselves up on first use. That must be over, on a side stream, before a capture.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            self._function(*arguments)
        torch.cuda.current_stream().wait_stream(side)

    def _record(self, arguments: tuple[Tensor, ...]) -> torch.cuda.CUDAGraph:
        """Recording runs nothing, so the call that triggers it is replayed like the later ones."""
        self._arguments = [argument.clone() for argument in arguments]
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
            self._function(*self._arguments)
        return graph
