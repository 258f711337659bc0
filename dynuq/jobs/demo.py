"""The whole job in a few minutes: collect from both simulators, and compare the losses on each."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from joblib import cpu_count

from dynuq._support.claims import Work, claim_folder
from dynuq._support.ownership import REPORT, clear_outputs
from dynuq._support.progress import announce
from dynuq.collectors import collect
from dynuq.evaluation.summary import Summary
from dynuq.jobs.runs.compare import compare_files
from dynuq.jobs.runs.train import Job
from dynuq.report.report import Report
from dynuq.training.config.settings import Config
from dynuq.training.engine.members.hardware import choose_device


class Stage(NamedTuple):
    """`other` is a second policy, whose data the models should find unfamiliar."""

    env: str
    policy: str
    other: str
    transitions: int
    epochs: int


STAGES = (
    Stage("ObjectSlide", "random", "expert", 60_000, 40),
    Stage("FetchPickAndPlace", "expert", "random", 20_000, 30),
)
OTHER_SHARE = 0.05
LOSSES = ("nll", "beta-nll:0.5", "mm", "mse")
SEEDS = 2
SETTINGS: dict[str, Any] = {"members": 2, "width": 64}


@contextmanager
def run_demo(
    out: Path, seed: int, device: str, overwrite: bool, stages: Sequence[Stage] = STAGES
) -> Iterator[Report]:
    """The report, while the folder is still claimed for it."""
    datasets = [f"{stage.env}{end}.npz" for stage in stages for end in ("", f"-{stage.other}")]
    with claim_folder(out, overwrite, writes=[*REPORT, *datasets]):
        choose_device(Config(seed=seed, device=device).device)
        Work(out, resumes=False).make_room(datasets)
        for stage in stages:
            clear_outputs(out / stage.env)
        results = {stage.env: _compare_on(stage, out, seed, device) for stage in stages}
        yield Report(results, [{"env": env} | each.to_json() for env in results for each in results[env]])


def _compare_on(stage: Stage, out: Path, seed: int, device: str) -> list[Summary]:
    env, policy, other, transitions, epochs = stage
    announce(f"{env}: {transitions:,} {policy} transitions, {len(LOSSES)} losses × {SEEDS} seeds")
    path, other_path = out / f"{env}.npz", out / f"{env}-{other}.npz"
    rows_of = partial(collect, env, jobs=min(cpu_count(), 4), progress=True)
    rows_of(transitions, policy=policy, seed=seed).save(path, overwrite=True)
    rows_of(round(OTHER_SHARE * transitions), policy=other, seed=seed + 1).save(other_path, overwrite=True)
    job = Job(path, out / env, SETTINGS | {"epochs": epochs, "seed": seed, "device": device}, overwrite=True)
    with compare_files(job, LOSSES, SEEDS, other_path) as comparison:
        return comparison.summaries
