"""The rows of x and y that count: those with a weight above 0, and without a bad reading."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dynuq.readings import warn_of_bad_readings
from dynuq.training.data.examples import Examples
from dynuq.training.engine.ensembles import EnsemblePlan
from dynuq.transitions import Transitions


def on_sound_rows(
    runs: list[EnsemblePlan], train: Examples, held_out: Examples | None
) -> tuple[list[EnsemblePlan], Examples, Examples | None]:
    """A run takes others of its own rows twice in place of those left out: all runs need equally many."""
    robust = runs[0].config.robust
    left_out = _left_out(train, "the data", robust)
    runs = [replace(run, rows=_avoiding(run.rows, left_out)) for run in runs]
    cleaned = train.take(_avoiding(None, left_out))  # for the whitening's sake
    if held_out is None:
        return runs, cleaned, None
    if held_out is not train:
        left_out = _left_out(held_out, "the validation data", robust)
    runs = [replace(run, validation_rows=_avoiding(run.validation_rows, left_out)) for run in runs]
    return runs, cleaned, held_out.take(_avoiding(None, left_out))


def _left_out(table: Examples, source: str, robust: bool) -> Tensor:
    """A mask [B] of the rows that count nowhere. It warns of bad readings."""
    weightless = torch.zeros(len(table), dtype=torch.bool) if table.weights is None else table.weights == 0
    if not robust:
        return weightless
    x, y = table.inputs[:].numpy(), table.targets[:].numpy()
    # To the screen, x is the action that leads from one and the same state to y.
    steps = Transitions(np.broadcast_to(np.median(y, axis=0), y.shape), x, y, timeouts=np.ones(len(x), bool))
    steps = steps.replace(sample_weights=table.weights)
    names = {"actions": "x", "next_observations": "y"}
    found = [each._replace(array=names[each.array]) for each in steps.bad_readings() if each.array in names]
    warn_of_bad_readings(found, source, None)
    return weightless | torch.from_numpy(np.isin(np.arange(len(x)), [reading.row for reading in found]))


def _avoiding(rows: Tensor | None, left_out: Tensor) -> Tensor | None:
    """With a sound one of these rows in the place of each that is left out. None stands for all rows."""
    if not left_out.any():
        return rows
    rows = torch.arange(len(left_out)) if rows is None else rows.clone()
    wrong, sound = left_out[rows], rows[~left_out[rows]]
    if len(sound):
        rows[wrong] = sound[torch.arange(int(wrong.sum())) % len(sound)]
    return rows
