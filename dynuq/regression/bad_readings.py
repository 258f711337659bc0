"""Bad readings in x and y."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dynuq.readings import warn_of_bad_readings
from dynuq.training.data.examples import Examples
from dynuq.training.engine.ensembles import EnsemblePlan
from dynuq.transitions import Transitions


def without_absurd_rows(
    runs: list[EnsemblePlan], train: Examples, held_out: Examples | None
) -> tuple[list[EnsemblePlan], Examples, Examples | None]:
    """A run takes others of its own rows twice in their place, since all runs need equally many."""
    cleaned, absurd = _cleaned(train, "the data")
    runs = [replace(run, rows=_avoiding(run.rows, absurd)) for run in runs]
    if held_out is None:
        return runs, cleaned, None
    held_out, absurd = (cleaned, absurd) if held_out is train else _cleaned(held_out, "the validation data")
    return (
        [replace(run, validation_rows=_avoiding(run.validation_rows, absurd)) for run in runs],
        cleaned,
        held_out,
    )


def _cleaned(table: Examples, source: str) -> tuple[Examples, Tensor]:
    """The table with a sound row over each absurd one, for the whitening's sake, and their mask [B]."""
    x, y = table.inputs[:].numpy(), table.targets[:].numpy()
    # To the screen, x is the action that leads from one and the same state to y.
    steps = Transitions(np.broadcast_to(np.median(y, axis=0), y.shape), x, y, timeouts=np.ones(len(x), bool))
    names = {"actions": "x", "next_observations": "y"}
    bad_readings = [
        each._replace(array=names[each.array]) for each in steps.bad_readings() if each.array in names
    ]
    absurd = torch.zeros(len(table.inputs), dtype=torch.bool)
    absurd[[reading.row for reading in bad_readings]] = True
    if not bad_readings:
        return table, absurd
    warn_of_bad_readings(bad_readings, source, None)
    rows = _avoiding(None, absurd)
    assert rows is not None
    return table.take(rows), absurd


def _avoiding(rows: Tensor | None, absurd: Tensor) -> Tensor | None:
    if not absurd.any():
        return rows
    rows = torch.arange(len(absurd)) if rows is None else rows.clone()
    wrong, sound = absurd[rows], rows[~absurd[rows]]
    if len(sound):
        rows[wrong] = sound[torch.arange(int(wrong.sum())) % len(sound)]
    return rows
