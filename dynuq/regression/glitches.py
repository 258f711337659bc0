"""Absurd values in x and y. Rows have no order here, so only their size can give them away."""

from dataclasses import replace

import torch
from torch import Tensor

from dynuq.errors import warn_of_data
from dynuq.glitches import Glitch, absurd_cells, describe_glitches
from dynuq.training.data import Examples
from dynuq.training.ensembles import EnsemblePlan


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
    arrays = {"x": table.inputs[:].numpy(), "y": table.targets[:].numpy()}
    glitches = sorted(
        Glitch(row, name, column, values[row, column])
        for name, values in arrays.items()
        for row, column in absurd_cells(values)
    )
    absurd = torch.zeros(len(table.inputs), dtype=torch.bool)
    absurd[[glitch.row for glitch in glitches]] = True
    if not glitches:
        return table, absurd
    warn_of_data(
        f"{describe_glitches(glitches, source, None)}\n"
        "They are left out. If they are real, pass robust=False."
    )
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
