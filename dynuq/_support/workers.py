"""Work spread over local processes or a Dask cluster. It continues if a worker dies."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dynuq._support.children import WorkerLostError, end_with
from dynuq._support.references import local_files
from dynuq.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

_LOST = "the worker died several times, perhaps for lack of memory."

Function = Callable[[Any, Any], Any]
"""(what all items share, an item) -> a result."""


@dataclass(frozen=True)
class Processes:
    """With a count of one, the work is done in the caller's process."""

    count: int

    def map(self, work: Function, shared: Any, items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        """Each item's index and result, as they finish."""
        from joblib import Parallel, delayed
        from joblib.externals.loky.process_executor import TerminatedWorkerError

        left, deaths = dict(enumerate(items)), 0
        while left:
            # One death ends all the processes, so only an item that runs alone can be blamed for it.
            chosen = dict(islice(left.items(), 1 if deaths > 1 else None))
            parallel = Parallel(self.count, return_as="generator_unordered", batch_size=1, max_nbytes=None)
            try:
                for index, result in parallel(
                    delayed(_in_a_child)(os.getpid(), Path.cwd(), work, shared, *each)
                    for each in chosen.items()
                ):
                    del left[index]
                    deaths = 0
                    yield index, result
            except TerminatedWorkerError:
                deaths += 1
                if deaths > 2:
                    index = next(iter(chosen))
                    del left[index]
                    deaths = 0
                    yield index, WorkerLostError(_LOST)


@dataclass(frozen=True)
class Cluster:
    """Everything travels through the scheduler, so the workers need no shared disk."""

    client: "Client"

    @property
    def count(self) -> int:
        return len(self.client.nthreads())

    def map(self, work: Function, shared: Any, items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        """Each item's index and result, as they finish."""
        from distributed import KilledWorker, as_completed

        for file in local_files():
            self.client.upload_file(str(file))
        with warnings.catch_warnings():
            # As a task, which the scheduler can run again. Scattered data would die with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            source = self.client.submit(partial(_itself, shared), pure=False)
        left = {
            self.client.submit(partial(_call, work, item), source, pure=False, priority=-index): index
            for index, item in enumerate(items)
        }
        for future in as_completed(list(left), loop=self.client.loop):
            index = left.pop(future)
            try:
                yield index, future.result()
            except KilledWorker:
                yield index, WorkerLostError(_LOST)


Workers = Processes | Cluster


def usual_jobs(on_gpu: bool, threads: int = 1) -> int:
    """Processes with so many threads each fill the CPU's cores, and a GPU gets one."""
    from joblib import cpu_count

    return 1 if on_gpu else max(cpu_count() // threads, 1)


@contextmanager
def workers(jobs: int, scheduler: str | None) -> Iterator[Workers]:
    """The Dask cluster at the address `scheduler` if that is given, and otherwise `jobs` local processes."""
    if scheduler is None:
        yield Processes(jobs)
        return
    try:
        from distributed import Client
        from distributed.client import FutureCancelledError
    except ImportError:
        raise InputError("--scheduler needs Dask.\nInstall it: pip install 'dynuq[cluster]'.") from None
    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {scheduler!r} ({error}).\n"
            "Give the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from None
    with client:
        if not (cluster := Cluster(client)).count:
            warnings.warn(f"no worker has joined {scheduler} yet. Waiting for one.", stacklevel=3)
        try:
            yield cluster
        except FutureCancelledError:
            raise ConnectionError(
                f"the scheduler at {scheduler} went away or cancelled the work.\nRepeat the command to go on."
            ) from None


def _call(work: Function, item: Any, shared: Any) -> Any:
    return work(shared, item)


def _in_a_child(
    parent: int, folder: Path, work: Function, shared: Any, index: int, item: Any
) -> tuple[int, Any]:
    if os.getpid() != parent:
        end_with(parent)
        os.chdir(folder)  # a process that is used again is still where it was first started
    return index, work(shared, item)


def _itself(value: Any) -> Any:
    return value
