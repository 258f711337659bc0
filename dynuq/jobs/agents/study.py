"""Several losses and seeds of `learn`, each in a folder of its own, and their summary."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from dynuq._support.claims import claim_folder
from dynuq._support.files import write_text
from dynuq._support.ownership import clear_outputs, remove_signed
from dynuq.errors import InputError
from dynuq.jobs.agents.learn import LearningJob
from dynuq.jobs.agents.log import FIGURE, make_room, read_curves, save_figure
from dynuq.jobs.agents.workers import checked_jobs, learn_all
from dynuq.report.records import to_json
from dynuq.report.style import loss_label

_SUMMARY = "summary.json"


def learn_several(
    job: LearningJob,
    settings: Mapping[str, Mapping[str, Any]],
    seeds: int,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> list[dict[str, Any]]:
    """A summary for each loss of `settings`, over the seeds from `job.seed`. The first run is filmed."""
    if seeds < 1:
        raise InputError(f"--seeds must be at least 1; got {seeds}.")
    runs = {
        loss: [_run(job, loss, own, job.seed + k) for k in range(seeds)] for loss, own in settings.items()
    }
    first, *others = chain(*runs.values())
    with claim_folder(job.out, job.overwrite or job.resume, writes=(_SUMMARY, FIGURE)):
        everything = [replace(first, video=job.video), *others]
        jobs = checked_jobs(everything, jobs, scheduler)
        if job.resume:
            remove_signed(job.out, [FIGURE, _SUMMARY])
        else:  # all at once, or a later resume would take the old seeds for finished ones
            for run in everything:
                make_room(run.out, resuming=False)
            clear_outputs(job.out)
        results = iter(learn_all(everything, jobs, scheduler))
        summaries = [
            {
                "loss": loss,
                **_summary([next(results) | {"seed": run.seed, "folder": run.out.name} for run in own]),
            }
            for loss, own in runs.items()
        ]
        write_text(job.out / _SUMMARY, to_json(summaries))
        curves = {_label(job, loss): [read_curves(run.out) for run in own] for loss, own in runs.items()}
        save_figure(job.out, job.env, curves)
    return summaries


def _run(job: LearningJob, loss: str, settings: Mapping[str, Any], seed: int) -> LearningJob:
    name, label = re.sub(r"[^\w.]+", "-", f"{loss}-seed{seed}"), f"{_label(job, loss)}, seed {seed}"
    logs = job.tensorboard and job.tensorboard / name
    return replace(
        job, out=job.out / name, settings=settings, seed=seed, tensorboard=logs, video=None, label=label
    )


def _label(job: LearningJob, loss: str) -> str:
    return f"{job.kind.upper()}, {loss_label(loss)}"


def _summary(results: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Under a single run's keys, over all the seeds' episodes."""
    summary: dict[str, Any] = {"episodes": sum(each["episodes"] for each in results)}
    for name in ("mean_return", "success_rate", "ms_per_step"):
        summary[name] = None if results[0][name] is None else float(np.mean([each[name] for each in results]))
    goals: dict[str, Counter[str]] = {}
    for each in results:
        for kind, counts in each.get("goals", {}).items():
            goals.setdefault(kind, Counter()).update(counts)
    summary |= {"goals": dict(sorted(goals.items()))} if goals else {}
    return summary | {"real_steps": max(each["real_steps"] for each in results), "each_seed": results}
