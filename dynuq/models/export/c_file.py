"""A model's step and its Jacobians as one C file, which CasADi writes."""

import json
import math
import re
from typing import TYPE_CHECKING

from dynuq.models.export.casadi_function import to_casadi
from dynuq.models.export.step import Exportable, facts

if TYPE_CHECKING:
    import casadi

_COLUMNS_AT_ONCE = 4
_PLAIN_CALL = """
int {name}({parameters}, double* work) {{
  const double* arg[{arguments}] = {{{inputs}}};
  double* res[{results}] = {{{outputs}}};
  casadi_int iw[{integers}];
  return {name}_casadi(arg, res, iw, work, 0);
}}
"""


def c_prefix(stem: str) -> str:
    """What the names in a file begin with, so that one program can hold several models."""
    words = "_".join(re.findall("[A-Za-z0-9]+", stem))
    return words if words[:1].isalpha() else f"model_{words}".rstrip("_")


def to_c(model: Exportable, prefix: str) -> str:
    """docs/deploying.md describes the file."""
    step = to_casadi(model)
    import casadi

    inputs = dict(zip(step.name_in(), step.mx_in(), strict=True))
    results = dict(zip(step.name_out(), step.call([*inputs.values()], True), strict=True))
    functions = [
        casadi.Function(f"{prefix}_{name}_casadi", inputs | outputs, [*inputs], [*outputs])
        for name, outputs in {"step": results, "jacobians": _jacobians(step, inputs)}.items()
    ]
    generator = casadi.CodeGenerator(f"{prefix}_inner")
    for function in functions:
        generator.add(function)
    constants = _constants(model, prefix, max(function.sz_w() for function in functions))
    return "".join([generator.dump(), constants, *map(_plain_call, functions)])


def _jacobians(step: "casadi.Function", inputs: dict[str, "casadi.MX"]) -> dict[str, "casadi.MX"]:
    """A few columns at a time in a loop, or a wide model's code would take minutes to compile."""
    import casadi

    size, total = step.numel_in(0), step.numel_in()
    at_once = min(total, _COLUMNS_AT_ONCE)
    rounds = math.ceil(total / at_once)
    both, directions = casadi.MX.sym("both", total), casadi.MX.sym("directions", total, at_once)
    results = casadi.vertcat(*step.call(casadi.vertsplit(both, [0, size, total]), True))
    some = casadi.Function("some", [both, directions], [casadi.jtimes(results, both, directions)])
    identity = casadi.densify(casadi.DM.eye(at_once * rounds))[:total, :]
    whole = some.map(rounds)(casadi.vertcat(*inputs.values()), identity)
    # C stores a matrix by rows, and CasADi by columns.
    return {
        f"{result}_by_{name}": casadi.densify(whole[rows, columns].T)
        for result, rows in zip(step.name_out(), (slice(0, size), slice(size, None)), strict=True)
        for name, columns in zip(inputs, (slice(0, size), slice(size, total)), strict=True)
    }


def _plain_call(function: "casadi.Function") -> str:
    """CasADi's own functions take arrays of pointers, whose lengths depend on the model."""
    inputs, outputs = function.name_in(), function.name_out()
    parameters = [f"const double* {name}" for name in inputs] + [f"double* {name}" for name in outputs]
    return _PLAIN_CALL.format(
        name=function.name().removesuffix("_casadi"),
        parameters=", ".join(parameters),
        inputs=", ".join(inputs),
        outputs=", ".join(outputs),
        arguments=function.sz_arg(),
        results=function.sz_res(),
        integers=max(function.sz_iw(), 1),
    )


def _constants(model: Exportable, prefix: str, work_size: int) -> str:
    features = model.features
    sizes = {
        "observation_size": features.past.width,
        "action_size": features.action_size,
        "variance_size": features.observation_size,
        "history": features.history,
        "work_size": work_size,
    }
    lines = [f"const int {prefix}_{name} = {size};" for name, size in sizes.items()]
    lines.append(f"const double {prefix}_step_seconds = {float(model.step_seconds or 0)!r};")
    lines.append(f"const char {prefix}_metadata[] = {_literal(json.dumps(facts(model)))};")
    return "\n".join(["", *lines, ""])


def _literal(text: str) -> str:
    """ASCII text as a C string. Only harmless characters stay, so that no column's name becomes code."""
    return '"' + re.sub(r"[^\w ,.:\[\]{}-]", lambda match: f"\\{ord(match[0]):03o}", text) + '"'
