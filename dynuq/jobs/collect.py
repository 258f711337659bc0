"""Collect into a dataset file, in a way that can be stopped and resumed."""

from collections.abc import Sequence
from pathlib import Path

from dynuq._support.claims import claim_file
from dynuq.collectors.collection import Collection
from dynuq.collectors.journal import RECIPE, Journal
from dynuq.transitions import Transitions


def collect_into(
    out: Path,
    env: str,
    transitions: int,
    policy: str,
    noise: Sequence[float] | None,
    task: str | None,
    seed: int,
    jobs: int,
    scheduler: str | None,
    *,
    overwrite: bool,
    resume: bool,
) -> Transitions:
    with (
        claim_file(out, overwrite or resume, RECIPE, [RECIPE]) as folder,
        Collection.start(env, transitions, policy, noise, task, seed, jobs, scheduler) as collection,
    ):
        journal = Journal(folder)
        if not resume:
            journal.clear()
        if resume and not overwrite and out.exists() and not (folder / RECIPE).exists():
            collection.check_gave(data := Transitions.load(out))
        else:
            data = collection.run(progress=True, journal=journal)
            data.save(out, overwrite=True)
        journal.clear()
    return data
