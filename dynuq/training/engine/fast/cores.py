"""How members are shared out among a CPU's cores.

A step is a hundred small operations, and threads that meet after each of them spend much of their time
waiting. Members are independent, so they are divided into groups that fit the cache, and a worker takes a
whole group through whole epochs. Workers are processes where that is possible and faster, since only one
thread at a time can run Python code. Both give the same result.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from itertools import chain, pairwise

import torch

from dynuq._support.blas import single_blas_thread
from dynuq._support.devices import threads
from dynuq._support.forking import Forks, can_fork, keep_forks_from_hanging, noticing_losses, shared
from dynuq.models.networks.mlp import Mlp
from dynuq.training.engine.members.member import Member

_PYTHON_FLOP = 15e6  # the arithmetic that a core could do in the time that a step spends in Python
_THREAD_FLOP = 100e6  # a step needs this much for each thread, or the threads wait more than they save
_FORK_FLOP = 5e10  # a training needs this much, or starting processes takes longer than they save
_CACHED_UNITS = 2**19  # activations of a step that a core's cache holds

EpochWork = Callable[[int], Iterator[None]]
"""Takes an epoch, and yields wherever it may be stopped. Its results go to `forking.shared` tensors."""


class CorePlan:
    """How members are grouped. That affects rounding, so it depends only on the sizes and the thread count.

    Attributes:
        groups: The members that step together. A GPU takes all at once.
    """

    def __init__(
        self, members: Sequence[Member], network: Mlp, batch: int, steps: int, device: torch.device
    ) -> None:
        self._count, self._threads, size, groups = 1, torch.get_num_threads(), len(members), 1
        self._on_cpu, flop = device.type == "cpu", 6 * network.parameter_count * batch * size
        if self._on_cpu:
            if not any(each.has_users_loss for each in members):  # which may keep state
                self._count = max(min(size, self._threads, int(flop / _PYTHON_FLOP)), 1)
            self._threads = max(min(self._threads, int(flop / _THREAD_FLOP)) // self._count, 1)
            units = size * batch * sum(network.sizes[1:-1])
            cached = self._count * self._threads * _CACHED_UNITS
            groups = min(self._count * math.ceil(units / cached), size)
        self.groups = [slice(*ends) for ends in pairwise(size * each // groups for each in range(groups + 1))]
        self._forked = flop * steps >= _FORK_FLOP and can_fork()
        if not self._forked:  # more threads would only wait for Python's global interpreter lock
            self._count = min(self._count, max(math.isqrt(int(flop / _PYTHON_FLOP)), 2))

    @contextmanager
    def open(self, works: Sequence[EpochWork]) -> Iterator[Callable[[Sequence[EpochWork], range], None]]:
        """Gives a function that does some of `works` for some epochs. An error or Ctrl-C stops them all."""
        stop, inference = shared(torch.zeros(1, dtype=torch.bool)).numpy(), torch.is_inference_mode_enabled()

        def do(index: int, epochs: range) -> None:
            with torch.inference_mode(inference):  # a thread does not inherit it
                for _ in chain.from_iterable(map(works[index], epochs)):
                    if stop[0]:
                        return

        def run(chosen: Sequence[EpochWork], epochs: range) -> None:
            if self._count == 1:
                for work in chosen:
                    do(works.index(work), epochs)
                return
            with noticing_losses("training", BrokenProcessPool):
                for worker in as_completed([submit(works.index(work), epochs) for work in chosen]):
                    worker.result()

        keep_forks_from_hanging()
        with ExitStack() as stack:
            if self._on_cpu:
                stack.enter_context(single_blas_thread)
                stack.enter_context(threads(self._threads))
            if self._count > 1:
                submit = self._start(do, stack)
            stack.callback(stop.fill, True)
            yield run

    def _start(self, do: Callable[[int, range], None], stack: ExitStack) -> Callable[..., Future[None]]:
        if self._forked:
            stack.callback((forks := Forks(self._count, self._threads, do)).shutdown)
            return forks.submit
        pool = stack.enter_context(ThreadPoolExecutor(self._count, initializer=torch.init_num_threads))
        return lambda index, epochs: pool.submit(do, index, epochs)
