"""Several losses and seeds of `learn`, each in a folder of its own, and their summary."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from joblib import cpu_count

from dynuq import formats
from dynuq._support.children import WorkerLostError
from dynuq._support.claims import claim_work
from dynuq._support.devices import threads
from dynuq._support.files import replacing, write_text
from dynuq._support.progress import announce
from dynuq._support.workers import Processes, usual_jobs, workers
from dynuq.collectors.instances import Instances
from dynuq.errors import InputError
from dynuq.jobs.agents.job import LearningJob
from dynuq.jobs.agents.learn import check_runs, learn
from dynuq.jobs.agents.record import CHECKPOINT, FIGURE, OF_A_FINISHED_RUN, WRITES, read_curves, save_figure
from dynuq.report.records import to_json
from dynuq.report.words.names import loss_label
from dynuq.training.engine.members.hardware import choose_device
from dynuq.transitions import Transitions

_SUMMARY = "summary.json"


class _Parcel(NamedTuple):
    """A run's job or its result, with its files by name, for a machine that shares no disk with this one."""

    content: Any
    files: dict[str, bytes]


def learn_several(
    job: LearningJob,
    settings: Mapping[str, Mapping[str, Any]],
    seeds: int,
    jobs: int | None,
    scheduler: str | None,
) -> list[dict[str, Any]]:
    """A summary for each loss of `settings`, over the seeds from `job.seed`. The first run is filmed."""
    if scheduler and (job.video or job.tensorboard):
        raise InputError(
            "--video and --tensorboard write where the agent runs. Leave them or --scheduler out."
        )
    by_loss = {
        loss: [_run(job, loss, own, job.seed + k) for k in range(seeds)] for loss, own in settings.items()
    }
    runs = [run for own in by_loss.values() for run in own]
    runs[0] = replace(runs[0], video=job.video)
    with claim_work(job.out, (_SUMMARY, FIGURE), ["*-seed*"], job.overwrite, job.resume) as work:
        found = check_runs(runs)  # this also loads the user's modules, so that they are sent to a cluster
        if found is not Instances.SEPARATE:
            if scheduler or (jobs or 1) > 1:
                raise InputError(f"{found.value}.\nLeave --jobs and --scheduler out.")
            jobs = 1
        if not work.resumes:  # all at once, or a later resume would take the old seeds for finished ones
            for run in runs:
                _replace_files(run, {})
        work.make_room([FIGURE, _SUMMARY])

        finished = _on_a_cluster(runs, scheduler) if scheduler else _here(runs, jobs)
        results = {runs[index].out: result for index, result in finished}
        summaries = [{"loss": loss} | _summary(own, results) for loss, own in by_loss.items()]
        write_text(job.out / _SUMMARY, to_json(summaries))
        curves = {_label(job, loss): [read_curves(run.out) for run in own] for loss, own in by_loss.items()}
        save_figure(job.out, str(job.env), curves)
    return summaries


def _run(job: LearningJob, loss: str, settings: Mapping[str, Any], seed: int) -> LearningJob:
    name, label = re.sub(r"[^\w.]+", "-", f"{loss}-seed{seed}"), f"{_label(job, loss)}, seed {seed}"
    logs = job.tensorboard and job.tensorboard / name
    return replace(
        job, out=job.out / name, settings=settings, seed=seed, tensorboard=logs, video=None, label=label
    )


def _label(job: LearningJob, loss: str) -> str:
    return f"{job.kind.upper()}, {loss_label(loss)}"


def _summary(runs: Sequence[LearningJob], results: Mapping[Path, Any]) -> dict[str, Any]:
    """Under a single run's keys, over all the seeds' episodes."""
    seeds = []
    for run in runs:
        if isinstance(results[run.out], WorkerLostError):
            raise ChildProcessError(f"{run.label}: {results[run.out]}\nPass --resume to go on.")
        seeds.append(results[run.out] | {"seed": run.seed, "folder": run.out.name})
    summary: dict[str, Any] = {"episodes": sum(each["episodes"] for each in seeds)}
    for name in ("mean_return", "success_rate", "ms_per_step"):
        summary[name] = None if seeds[0][name] is None else float(np.mean([each[name] for each in seeds]))
    goals: dict[str, Counter[str]] = {}
    for each in seeds:
        for kind, counts in each.get("goals", {}).items():
            goals.setdefault(kind, Counter()).update(counts)
    if goals:
        summary["goals"] = dict(sorted(goals.items()))
    return summary | {"real_steps": max(each["real_steps"] for each in seeds), "each_seed": seeds}


def _here(runs: Sequence[LearningJob], jobs: int | None) -> Iterator[tuple[int, Any]]:
    count = min(jobs or usual_jobs(choose_device(runs[0].device).type == "cuda"), len(runs))
    if count > 1:
        yield from Processes(count).map(_with_threads, max(cpu_count() // count, 1), runs)
        return
    for index, run in enumerate(runs):
        announce(run.label)
        yield index, learn(replace(run, label=""))


def _with_threads(count: int, run: LearningJob) -> dict[str, Any]:
    with threads(count):
        # A run whose neighbour died is started again, and then finds its own checkpoint.
        return learn(run if run.overwrite else replace(run, resume=True))


def _on_a_cluster(runs: Sequence[LearningJob], scheduler: str) -> Iterator[tuple[int, Any]]:
    data = formats.read(runs[0].data) if runs[0].data else None
    parcels = [_Parcel(run, _files_in(run.out, [CHECKPOINT])) for run in runs]
    with workers(1, scheduler) as cluster:
        for index, result in cluster.map(_in_a_temporary_folder, data, parcels):
            if isinstance(result, _Parcel):
                _replace_files(runs[index], result.files)
                announce(f"{runs[index].label}: done")
                result = result.content
            yield index, result


def _in_a_temporary_folder(data: Transitions | None, parcel: _Parcel) -> _Parcel:
    with tempfile.TemporaryDirectory() as temporary, threads(1):
        start = Path(temporary, "data.npz")
        run = replace(parcel.content, out=Path(temporary, "run"), data=data and start)
        _replace_files(run, parcel.files)
        if data:
            data.save(start)
        return _Parcel(learn(run), _files_in(run.out, WRITES))


def _files_in(folder: Path, names: Sequence[str]) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in names if (folder / name).is_file()}


def _replace_files(run: LearningJob, files: Mapping[str, bytes]) -> None:
    with replace(run, overwrite=True).claim() as work:
        work.make_room(OF_A_FINISHED_RUN)
        for name, content in files.items():
            with replacing(run.out / name) as temporary:
                temporary.write_bytes(content)
