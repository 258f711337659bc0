"""Runs of `learn` in other processes, or on machines that share no disk with this one."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import joblib

from dynuq import formats
from dynuq._support.children import WorkerLostError
from dynuq._support.claims import claim_folder
from dynuq._support.files import replacing
from dynuq._support.progress import announce
from dynuq._support.workers import Processes, workers
from dynuq.collectors.instances import Instances
from dynuq.errors import InputError
from dynuq.jobs.agents.learn import LearningJob, check_runs, learn
from dynuq.jobs.agents.log import CHECKPOINT, WRITES, make_room
from dynuq.training.engine.fast.cores import threads
from dynuq.training.engine.members.hardware import choose_device
from dynuq.transitions import Transitions

Measured = dict[str, Any]


class _Parcel(NamedTuple):
    """A run's job or its result, with the files of its folder by their names."""

    content: Any
    files: dict[str, bytes]


def checked_jobs(runs: Sequence[LearningJob], jobs: int | None, scheduler: str | None) -> int | None:
    """The `jobs` for `learn_all`. It refuses here whatever can be refused."""
    if jobs is not None and jobs < 1:
        raise InputError(f"--jobs must be at least 1; got {jobs}.")
    if scheduler and (runs[0].video or runs[0].tensorboard):
        raise InputError(
            "--video and --tensorboard write where the agent runs. Leave them or --scheduler out."
        )
    # This also loads the user's modules, so that they are sent along to a cluster.
    if (found := check_runs(runs)) is Instances.SEPARATE:
        return jobs
    if scheduler or (jobs or 1) > 1:
        raise InputError(f"{found.value}.\nLeave --jobs and --scheduler out.")
    return 1


def learn_all(runs: Sequence[LearningJob], jobs: int | None, scheduler: str | None) -> list[Measured]:
    """Each run's result. They differ only in their folders, labels, seeds and settings."""
    results = dict(_on_a_cluster(runs, scheduler) if scheduler else _here(runs, jobs))
    for index, result in results.items():
        if isinstance(result, WorkerLostError):
            raise ChildProcessError(f"{runs[index].label}: {result}\nPass --resume to go on.")
    return [results[index] for index in range(len(runs))]


def _here(runs: Sequence[LearningJob], jobs: int | None) -> Iterator[tuple[int, Any]]:
    on_gpu = choose_device(runs[0].device).type == "cuda"
    if (count := min(jobs or (1 if on_gpu else joblib.cpu_count()), len(runs))) > 1:
        yield from Processes(count).map(_with_threads, max(joblib.cpu_count() // count, 1), runs)
        return
    for index, run in enumerate(runs):
        announce(run.label)
        yield index, learn(replace(run, label=""))


def _with_threads(count: int, run: LearningJob) -> Measured:
    with threads(count):
        # A run whose neighbour died is started again, and then finds its own checkpoint.
        return learn(run if run.overwrite else replace(run, resume=True))


def _on_a_cluster(runs: Sequence[LearningJob], scheduler: str) -> Iterator[tuple[int, Any]]:
    data = formats.read(runs[0].data) if runs[0].data else None
    parcels = [_Parcel(run, _files_in(run.out, [CHECKPOINT] if run.resume else [])) for run in runs]
    with workers(1, scheduler) as cluster:
        for index, result in cluster.map(_in_a_temporary_folder, data, parcels):
            if isinstance(result, _Parcel):
                with claim_folder(runs[index].out, overwrite=True, writes=WRITES) as folder:
                    make_room(folder, runs[index].resumes)
                    _write_to(folder, result.files)
                announce(f"{runs[index].label}: done")
                result = result.content
            yield index, result


def _in_a_temporary_folder(data: Transitions | None, parcel: _Parcel) -> _Parcel:
    with tempfile.TemporaryDirectory() as temporary, threads(1):
        out, start = Path(temporary, "run"), Path(temporary, "data.npz")
        _write_to(out, parcel.files)
        if data:
            data.save(start)
        return _Parcel(learn(replace(parcel.content, out=out, data=data and start)), _files_in(out, WRITES))


def _files_in(folder: Path, names: Sequence[str]) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in names if (folder / name).is_file()}


def _write_to(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        with replacing(folder / name) as temporary:
            temporary.write_bytes(content)
