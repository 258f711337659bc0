"""From the caller's description of a run to its configuration and its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dynuq.errors import InputError
from dynuq.losses import NAMES, OBJECTIVES, Objective, objective_from
from dynuq.training.member import Member, member_seed
from dynuq.training.options import resolve
from dynuq.training.schedule import with_lengths
from dynuq.training.settings import OWN_SETTINGS, Config
from dynuq.transitions import as_array

_ROWS = ("rows", "validation_rows")


@dataclass(frozen=True, eq=False)
class Run:
    """One ensemble. Rows that are None are all of their table's."""

    config: Config
    objective: Objective
    rows: Tensor | None
    validation_rows: Tensor | None

    @classmethod
    def parse(cls, own: Mapping[str, Any], shared: Mapping[str, Any], x: Tensor) -> Self:
        count = len(x)
        for name in sorted(own.keys() - {*OWN_SETTINGS, "epochs", *_ROWS}):
            raise InputError(
                f"runs that train side by side cannot differ in {name}.\n"
                f"They can in {', '.join(OWN_SETTINGS)}, epochs, rows and validation_rows."
            )
        options = {**shared, **own}
        for name in sorted(options.keys() & {"target", "split"}):
            raise InputError(f"{name} is a setting for transitions. Leave it out.")
        rows, validation_rows = (_row_numbers(name, options.pop(name, None), count) for name in _ROWS)
        if validation_rows is not None and rows is None:
            rows = _row_numbers("rows", np.setdiff1d(np.arange(count), validation_rows.numpy()), count)
        loss = options.get("loss")
        loss = next((name for function, name in NAMES.items() if loss is function), loss)
        config = resolve(options | {"loss": loss}, size=x.numel())
        return cls(
            config, objective_from(loss) if callable(loss) else OBJECTIVES[config.loss], rows, validation_rows
        )

    def holding_out(self, share: float, count: int, seed: int) -> Self:
        rows = torch.arange(count) if self.rows is None else self.rows
        held = max(round(share * len(rows)), 1)
        if not 0 < share < 1 or held >= len(rows):
            raise InputError(
                f"a validation share of {share} cannot divide {len(rows)} rows.\n"
                "Give one between 0 and 1, a pair (x, y), or None."
            )
        order = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed % 2**64))]
        return replace(self, rows=order[held:], validation_rows=order[:held])

    def sized(self, rows: int, validation_rows: int) -> Self:
        """With its lengths filled in, given those of the tables."""
        own = zip((self.rows, self.validation_rows), (rows, validation_rows), strict=True)
        return replace(self, config=with_lengths(self.config, *(n if r is None else len(r) for r, n in own)))

    def members(self) -> list[Member]:
        config = self.config
        shared = (config.beta or 0.0, config.learning_rate, self.rows, self.validation_rows, config.epochs)
        return [Member(member_seed(config.seed, k), self.objective, *shared) for k in range(config.members)]


def shared_config(runs: Sequence[Run], count: int) -> Config:
    """The longest run's, if all fit into one batch."""
    sizes = {
        (
            count if run.rows is None else len(run.rows),
            run.validation_rows is not None and len(run.validation_rows),
        )
        for run in runs
    }
    if len(sizes) > 1:
        raise InputError("runs that train side by side need equally many rows, and validation_rows.")
    longest = max((run.config for run in runs), key=lambda config: config.epochs or 0)
    if longest.schedule != "constant" and any(run.config.epochs != longest.epochs for run in runs):
        raise InputError('runs that differ in epochs need schedule="constant".')
    return longest


def _row_numbers(name: str, given: Any, count: int) -> Tensor | None:
    if given is None:
        return None
    rows = as_array(given)
    if (
        rows.ndim != 1
        or not rows.size
        or rows.dtype.kind not in "iu"
        or not 0 <= rows.min() <= rows.max() < count
    ):
        raise InputError(f"{name} must be a list of row numbers, from 0 to {count - 1}.")
    return torch.from_numpy(rows.astype(np.int64))
