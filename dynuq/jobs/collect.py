"""Collect into a dataset file, in a way that can be stopped and resumed."""

from contextlib import AbstractContextManager
from pathlib import Path

from dynuq._support.claims import claim_work
from dynuq.collectors.collection import Collection
from dynuq.collectors.journal import FILES, RECIPE, Journal
from dynuq.transitions import Transitions


def collect_into(
    out: Path, starting: AbstractContextManager[Collection], overwrite: bool, resume: bool
) -> Transitions:
    """`starting` is entered once `out` is claimed."""
    with claim_work(out, [RECIPE], FILES, overwrite, resume, is_file=True) as work, starting as collection:
        journal = Journal(work.folder)
        if not work.resumes:
            journal.clear()
        if resume and not overwrite and out.exists() and not (work.folder / RECIPE).exists():
            collection.check_gave(data := Transitions.load(out))
        else:
            data = collection.run(progress=True, journal=journal)
            data.save(out, overwrite=True)
        journal.clear()
    return data
