"""How members are shared out among a CPU's threads.

A step is a hundred small operations, and threads that meet after each of them spend much of their time
waiting. Members are independent, so each *lane* of threads takes whole teams through a whole epoch.
"""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from itertools import pairwise
from threading import Event

import torch

from dynuq.network import Network

_PYTHON_FLOP = 15e6  # what a thread could multiply while a step runs Python, which lanes must take turns at
_CACHED_UNITS = 2**19  # activations of a step that a thread's cache holds


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Have torch use so many threads for the caller's operations."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Lanes:
    """A plan that depends only on the sizes and the number of threads, as a training's rounding does.

    Attributes:
        teams: The members that step together. A GPU takes all at once.
    """

    def __init__(self, members: int, network: Network, batch: int, device: torch.device) -> None:
        total, self._count, teams = torch.get_num_threads(), 1, 1
        if device.type == "cpu":
            flop = 6 * network.parameter_count * batch * members / total
            most = min(members, total, max(int(flop / _PYTHON_FLOP), 1))
            self._count = max(count for count in range(1, most + 1) if total % count == 0)
            units = members * batch * sum(network.sizes[1:-1])
            teams = min(self._count * math.ceil(units / (total * _CACHED_UNITS)), members)
        self._threads = total // self._count
        self.teams = [slice(*ends) for ends in pairwise(members * each // teams for each in range(teams + 1))]

    def run(self, work: Sequence[Iterator[None]]) -> None:
        """Exhaust each iterator. After an error or Ctrl-C, all stop at their next item."""
        stop, inference = Event(), torch.is_inference_mode_enabled()

        def exhaust(steps: Iterator[None]) -> None:
            with torch.inference_mode(inference):  # a thread does not inherit it
                for _ in steps:
                    if stop.is_set():
                        return

        if self._count == 1:
            for steps in work:
                exhaust(steps)
            return
        with (
            threads(self._threads),
            ThreadPoolExecutor(self._count, initializer=torch.init_num_threads) as pool,
        ):
            try:
                for lane in as_completed([pool.submit(exhaust, steps) for steps in work]):
                    lane.result()
            finally:
                stop.set()
