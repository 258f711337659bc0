"""Several losses and seeds of `learn`, each in a folder of its own, and their summary."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dynuq._support.claims import claim_folder
from dynuq._support.files import write_text
from dynuq._support.progress import announce
from dynuq.errors import InputError
from dynuq.experiments.learning import LearningJob, learn
from dynuq.experiments.learning_log import FIGURE, read_curves, save_figure
from dynuq.report.records import to_json
from dynuq.report.returns import LearningCurves
from dynuq.report.style import loss_label

_SUMMARY = "summary.json"


def learn_several(
    job: LearningJob, settings: Mapping[str, Mapping[str, Any]], seeds: int
) -> list[dict[str, Any]]:
    """A summary for each loss of `settings`, over the seeds from `job.seed`. The first run is filmed."""
    if seeds < 1:
        raise InputError(f"--seeds must be at least 1; got {seeds}.")
    summaries, curves, video = [], dict[str, list[LearningCurves]](), job.video
    with claim_folder(job.out, job.overwrite or job.resume, writes=(_SUMMARY, FIGURE)):
        for loss, own in settings.items():
            results, label = [], f"{job.kind.upper()}, {loss_label(loss)}"
            for seed in range(job.seed, job.seed + seeds):
                name = re.sub(r"[^\w.]+", "-", f"{loss}-seed{seed}")
                announce(f"{label}, seed {seed}")
                logs = job.tensorboard and job.tensorboard / name
                run = replace(job, out=job.out / name, settings=own, seed=seed, tensorboard=logs, video=video)
                results.append(learn(run) | {"seed": seed, "folder": name})
                curves.setdefault(label, []).append(read_curves(run.out))
                video = None
            summaries.append({"loss": loss, **_summary(results)})
        write_text(job.out / _SUMMARY, to_json(summaries))
        save_figure(job.out, job.env, curves)
    return summaries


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
