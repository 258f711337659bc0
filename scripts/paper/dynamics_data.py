"""The β-NLL paper's two dynamics datasets, made anew since its own were never published.

ObjectSlide is as it describes. Its Fetch data came from the APEX policy, and ours from a noisy script.
"""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any, NamedTuple

from study import Study

import dynuq


class Dataset(NamedTuple):
    policy: str
    transitions: int
    split: tuple[int, int, int]
    preset: str


DATASETS = {
    "ObjectSlide": Dataset("random", 180_000, (1, 1, 1), "paper"),
    "FetchPickAndPlace": Dataset("expert", 840_000, (70, 15, 15), "paper-fetch"),
}


def with_sweep_options(parser: ArgumentParser) -> ArgumentParser:
    parser.add_argument("--only", nargs="+", choices=DATASETS, default=list(DATASETS), help="environments")
    parser.add_argument("--scheduler", help="the address of a Dask scheduler to work on")
    return parser


def sweep(study: Study, name: str, env: str, grid: dict[str, Any], pack: int) -> list[dynuq.evaluation.Trial]:
    """The paper's recipe for `env`, with the changes and the lists in `grid`."""
    dataset, where = DATASETS[env], {"jobs": study.options.jobs, "scheduler": study.options.scheduler}
    transitions, path = _file(study, env)
    if not path.exists():
        dynuq.collect(env, transitions, policy=dataset.policy, progress=True, **where).save(path)
    recipe = {"data": path, "split": dataset.split, "preset": dataset.preset}
    return dynuq.sweep(recipe | grid, study.folder / name / env, pack=pack, **where)


def test_part(study: Study, env: str) -> dynuq.Transitions:
    return dynuq.Transitions.load(_file(study, env)[1]).split(DATASETS[env].split, seed=0)[2]


def _file(study: Study, env: str) -> tuple[int, Path]:
    transitions = 600 if study.budget == "tiny" else DATASETS[env].transitions
    return transitions, study.options.out / f"{env}-{transitions}.npz"
