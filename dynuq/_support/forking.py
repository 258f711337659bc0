"""Worker processes that are copies of this one, so that they start at once and share its data."""

import mmap
import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch import Tensor

from dynuq._support.children import WorkerLostError, end_with

_in_worker: tuple[ThreadPoolExecutor, Callable[..., None]]


def can_fork() -> bool:
    """Only Linux forks safely, a daemon may have no children, and autograd refuses a fork beside a GPU."""
    daemon = multiprocessing.current_process().daemon
    return sys.platform == "linux" and not daemon and not torch.accelerator.is_available()


@cache
def keep_forks_from_hanging() -> None:
    """Give the user's later forks, such as a `multiprocessing.Pool`'s, one thread each.

    Once OpenMP has started threads, a fork that asks for them waits forever, since they stay in the parent.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=partial(torch.set_num_threads, 1))


def shared(tensor: Tensor) -> Tensor:
    """A copy shared with processes forked later. Unlike `share_memory_`, it needs no room in /dev/shm."""
    memory = torch.frombuffer(mmap.mmap(-1, tensor.nbytes), dtype=tensor.dtype)
    return memory.view(tensor.shape).copy_(tensor)


class Forks:
    """Processes that call `function`, each with `threads` torch threads. They end with their parent."""

    def __init__(self, count: int, threads: int, function: Callable[..., None]) -> None:
        self._pool = ProcessPoolExecutor(
            count, multiprocessing.get_context("fork"), _start, (os.getpid(), threads, function)
        )
        with _forking():
            self._pool.submit(int).result()

    def submit(self, *arguments: object) -> Future[None]:
        return self._pool.submit(_call, *arguments)

    def shutdown(self) -> None:
        self._pool.shutdown()


class Fork:
    """One process that answers with `function`'s result. Make it while torch has a single thread.

    A pool hands work over through threads, which takes milliseconds if the caller keeps its core busy.
    """

    def __init__(self, work: str, function: Callable[[Any], Any]) -> None:
        self._work, (self._pipe, theirs) = work, multiprocessing.Pipe()
        arguments = (os.getpid(), theirs, function)
        self._process = multiprocessing.get_context("fork").Process(None, _serve, args=arguments, daemon=True)
        with theirs, _forking():
            self._process.start()

    def ask(self, question: Any) -> None:
        with noticing_losses(self._work, ConnectionError):
            self._pipe.send(question)

    def answer(self) -> Any:
        with noticing_losses(self._work, ConnectionError, EOFError):
            answer = self._pipe.recv()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def end(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


@contextmanager
def noticing_losses(work: str, *signs: type[Exception]) -> Iterator[None]:
    """These errors mean that a process which does this work has died."""
    try:
        yield
    except signs:
        raise WorkerLostError(
            f"a {work} process was killed, perhaps for lack of memory.\n"
            "Repeat the command with --resume to go on."
        ) from None


@contextmanager
def _forking() -> Iterator[None]:
    """Python cannot know that the other threads are torch's and BLAS's, which are idle."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*multi-threaded.*fork", DeprecationWarning)
        yield


def _follow(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    end_with(parent)


def _serve(parent: int, pipe: Connection, function: Callable[[Any], Any]) -> None:
    _follow(parent)
    while True:
        question = pipe.recv()
        try:
            answer = function(question)
        except Exception as error:
            answer = error
        pipe.send(answer)


def _start(parent: int, threads: int, function: Callable[..., None]) -> None:
    global _in_worker
    _follow(parent)
    # OpenMP would hang on the forked thread, waiting for helpers that stayed in the parent.
    _in_worker = ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(threads,)), function


def _call(*arguments: object) -> None:
    thread, function = _in_worker
    thread.submit(function, *arguments).result()
