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
    absurd = _absurd_rows(train, "the data")
    runs = [replace(run, rows=_avoiding(run.rows, absurd)) for run in runs]
    cleaned = train.take(_avoiding(None, absurd))  # for the whitening's sake
    if held_out is None:
        return runs, cleaned, None
    if held_out is not train:
        absurd = _absurd_rows(held_out, "the validation data")
    runs = [replace(run, validation_rows=_avoiding(run.validation_rows, absurd)) for run in runs]
    return runs, cleaned, held_out.take(_avoiding(None, absurd))


def _absurd_rows(table: Examples, source: str) -> Tensor:
    """A mask [B]. It warns of them."""
    x, y = table.inputs[:].numpy(), table.targets[:].numpy()
    # To the screen, x is the action that leads from one and the same state to y.
    steps = Transitions(np.broadcast_to(np.median(y, axis=0), y.shape), x, y, timeouts=np.ones(len(x), bool))
    names = {"actions": "x", "next_observations": "y"}
    found = [each._replace(array=names[each.array]) for each in steps.bad_readings() if each.array in names]
    warn_of_bad_readings(found, source, None)
    return torch.from_numpy(np.isin(np.arange(len(x)), [reading.row for reading in found]))


def _avoiding(rows: Tensor | None, absurd: Tensor) -> Tensor | None:
    """With a sound one of these rows in the place of each absurd one. None stands for all rows."""
    if not absurd.any():
        return rows
    rows = torch.arange(len(absurd)) if rows is None else rows.clone()
    wrong, sound = absurd[rows], rows[~absurd[rows]]
    if len(sound):
        rows[wrong] = sound[torch.arange(int(wrong.sum())) % len(sound)]
    return rows
