"""The whole job in a few minutes: collect from both simulators, and compare the losses on each."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

from joblib import cpu_count

from dynuq._files import check_output_folder
from dynuq.collectors import collect
from dynuq.evaluation.summary import Summary
from dynuq.experiments.training import Job, compare
from dynuq.training.config import Config
from dynuq.training.hardware import choose_device


class Stage(NamedTuple):
    env: str
    policy: str
    transitions: int
    epochs: int


STAGES = (Stage("ObjectSlide", "random", 60_000, 50), Stage("FetchPickAndPlace", "expert", 20_000, 30))
LOSSES = ("nll", "beta-nll:0.5", "mm", "mse")
SEEDS = 3
SETTINGS: dict[str, Any] = {"target": "object", "members": 1, "width": 64}


def run_demo(out: Path, seed: int, device: str, overwrite: bool) -> dict[str, list[Summary]]:
    choose_device(Config(seed=seed, device=device).device)
    check_output_folder(out, overwrite)
    results = {}
    for env, policy, transitions, epochs in STAGES:
        print(
            f"{env}: {transitions:,} {policy} transitions, {len(LOSSES)} losses × {SEEDS} seeds",
            file=sys.stderr,
        )
        path = out / f"{env}.npz"
        jobs = min(cpu_count(), 4)
        collect(env, transitions, policy=policy, seed=seed, jobs=jobs, progress=True).save(
            path, overwrite=overwrite
        )
        settings = SETTINGS | {"epochs": epochs, "seed": seed, "device": device}
        _, results[env] = compare(Job(path, out / env, settings, overwrite=overwrite), LOSSES, SEEDS)
    return results
