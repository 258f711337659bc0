"""A model's step as a CasADi function."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from dynuq.models.export.rows import trial_rows
from dynuq.models.export.step import Exportable, check_same, on_cpu, require, whole_step

if TYPE_CHECKING:
    import casadi

_RESULTS = ("next_observation", "next_variance")


def to_casadi(model: Exportable) -> "casadi.Function":
    """What `Model.to_casadi` returns."""
    model.features.check_simulates()
    require("casadi")
    with on_cpu(model) as model:
        rows = trial_rows(model)
        function = _traced(model, [each[:1] for each in rows])
        found = function.map(len(rows.actions))(*(each.numpy().T for each in rows))
        results = {name: torch.from_numpy(own.full().T) for name, own in zip(_RESULTS, found, strict=True)}
        check_same(model, rows, results, tolerance=1e-3)
    return function


def _traced(model: Exportable, row: list[Tensor]) -> "casadi.Function":
    import casadi

    from dynuq.models.export.tracer import trace

    def step(state: Tensor, action: Tensor) -> list[Tensor]:
        results = whole_step(model, state, action)
        return [results[name] for name in _RESULTS]

    names = ["observation", "action"]
    symbols = [casadi.MX.sym(name, each.numel()) for name, each in zip(names, row, strict=True)]
    results = trace(step, row, symbols)
    if choices := model.features.discrete_actions:  # any other number would be encoded as no action at all
        action = symbols[1]
        valid = (action == casadi.floor(action)) * (action >= choices.low[0]) * (action <= choices.high[0])
        results = [each * casadi.if_else(valid, 1, torch.nan) for each in results]
    return casadi.Function("step", symbols, results, names, ["next_observation", "variance"])
