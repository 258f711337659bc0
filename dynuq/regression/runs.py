"""From the caller's description of a run to its configuration and its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dynuq._support.arrays import as_array
from dynuq.errors import InputError
from dynuq.training.config.resolve import for_size, resolve_uncalibrated
from dynuq.training.config.schedule import with_lengths
from dynuq.training.config.settings import PER_MEMBER_SETTINGS
from dynuq.training.data.examples import Examples
from dynuq.training.engine.ensembles import EnsemblePlan

_ROWS = ("rows", "validation_rows")


def parse_run(
    own: Mapping[str, Any], shared: Mapping[str, Any], examples: Examples, beside: Sequence[str]
) -> EnsemblePlan:
    if differing := own.keys() - {*PER_MEMBER_SETTINGS, "epochs", *_ROWS}:
        raise InputError(
            f"runs that train side by side cannot differ in {min(differing)}.\n"
            f"They can in {', '.join(PER_MEMBER_SETTINGS)}, epochs, rows and validation_rows."
        )
    options, count = {**shared, **own}, len(examples)
    rows, validation_rows = (_row_numbers(name, options.pop(name, None), count) for name in _ROWS)
    if validation_rows is not None and rows is None:
        rows = _row_numbers("rows", np.setdiff1d(np.arange(count), validation_rows.numpy()), count)
    config = for_size(resolve_uncalibrated(options, beside=beside), count * examples.inputs.shape[1])
    return EnsemblePlan(config, rows, validation_rows)


def holding_out(plan: EnsemblePlan, share: float, count: int, seed: int) -> EnsemblePlan:
    rows = torch.arange(count) if plan.rows is None else plan.rows
    held = max(round(share * len(rows)), 1)
    if not 0 < share < 1 or held >= len(rows):
        raise InputError(
            f"a validation share of {share} cannot divide {len(rows)} rows.\n"
            "Give one between 0 and 1, a pair (x, y), or None."
        )
    order = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed % 2**64))]
    return replace(plan, rows=order[held:], validation_rows=order[:held])


def sized(plans: Sequence[EnsemblePlan], train: Examples, validation: Examples | None) -> list[EnsemblePlan]:
    """With their lengths filled in, if all fit into one batch."""
    sizes = {
        (
            len(train if plan.rows is None else plan.rows),
            len((validation or ()) if plan.validation_rows is None else plan.validation_rows),
            plan.validation_rows is None,
        )
        for plan in plans
    }
    if len(sizes) > 1:
        raise InputError("runs that train side by side need equally many rows, and validation_rows.")
    rows, validation_rows, _ = sizes.pop()
    plans = [replace(plan, config=with_lengths(plan.config, rows, validation_rows)) for plan in plans]
    if plans[0].config.schedule != "constant" and len({plan.config.epochs for plan in plans}) > 1:
        raise InputError('runs that differ in epochs need schedule="constant".')
    return plans


def _row_numbers(name: str, given: Any, count: int) -> Tensor | None:
    if given is None:
        return None
    rows = as_array(given)
    is_list = rows.ndim == 1 and rows.size and rows.dtype.kind in "iu"
    if not is_list or rows.min() < 0 or rows.max() >= count:
        raise InputError(f"{name} must be a list of row numbers, from 0 to {count - 1}.")
    return torch.from_numpy(rows.astype(np.int64))
