"""The whole job in a few minutes: collect from both simulators, and compare the losses on each."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

from joblib import cpu_count

from dynuq._support.ownership import REPORT, clear_outputs, remove_signed
from dynuq.collectors import collect
from dynuq.evaluation.summary import Summary
from dynuq.jobs.runs.job import Job
from dynuq.jobs.runs.train import comparing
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
_DATASETS = [f"{stage.env}{end}.npz" for stage in STAGES for end in ("", f"-{stage.other}")]
WRITES = [*REPORT, *_DATASETS]
OTHER_SHARE = 0.05
LOSSES = ("nll", "beta-nll:0.5", "mm", "mse")
SEEDS = 2
SETTINGS: dict[str, Any] = {"members": 2, "width": 64}


def run_demo(out: Path, seed: int, device: str) -> dict[str, list[Summary]]:
    """The caller has claimed `out`."""
    choose_device(Config(seed=seed, device=device).device)
    clear_outputs(out)
    remove_signed(out, _DATASETS)
    for stage in STAGES:
        clear_outputs(out / stage.env)
    results = {}
    for env, policy, other, transitions, epochs in STAGES:
        print(
            f"{env}: {transitions:,} {policy} transitions, {len(LOSSES)} losses × {SEEDS} seeds",
            file=sys.stderr,
        )
        path, other_path = out / f"{env}.npz", out / f"{env}-{other}.npz"
        for file, actor, rows in (
            (path, policy, transitions),
            (other_path, other, OTHER_SHARE * transitions),
        ):
            data = collect(
                env,
                round(rows),
                policy=actor,
                seed=seed + (actor == other),
                jobs=min(cpu_count(), 4),
                progress=True,
            )
            data.save(file, overwrite=True)
        settings = SETTINGS | {"epochs": epochs, "seed": seed, "device": device}
        with comparing(Job(path, out / env, settings, overwrite=True), LOSSES, SEEDS, other_path) as (
            _,
            summaries,
        ):
            results[env] = summaries
    return results
