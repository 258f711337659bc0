from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dynuq.cli.options import Json, Network, Overwrite, Prior
from dynuq.errors import InputError
from dynuq.report.records import to_json


def export(
    run: Annotated[Path, Argument(metavar="RUN", help="A training folder or a model file.")],
    out: Annotated[Path, Option(help="The file to write (.onnx or .c).")],
    network: Network = None,
    prior: Prior = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> str:
    """Write a model's step as an ONNX file or as C, which run without Python."""
    from dynuq.jobs.runs.folder import read_with_rows
    from dynuq.models.export.c_file import c_prefix
    from dynuq.models.export.file import is_c
    from dynuq.models.storage.user_functions import UserFunctions

    if out.suffix.lower() not in (".onnx", ".c"):
        raise InputError(f"'{out}' ends in neither .onnx nor .c. Write --out model.onnx or --out model.c.")
    model = read_with_rows(run, UserFunctions(network, prior))
    dtype = str(model.export(out, overwrite=overwrite)).removeprefix("torch.")
    features, prefix = model.features, c_prefix(out.stem)
    width, actions = features.past.width, features.action_size
    sizes = {"observation": width, "action": actions}
    sizes |= {"variance": features.observation_size} if is_c(out) else {"mean": len(features.columns)}
    sizes |= {"next_observation": width} if features.covers_state else {}
    if json:
        written = {"out": str(out), "columns": sizes, "history": features.history, "input_dtype": dtype}
        functions = {"functions": [f"{prefix}_step", f"{prefix}_jacobians"]} if is_c(out) else {}
        return to_json(written | functions | {"step_seconds": model.step_seconds})

    if is_c(out):
        lines = [
            f"Wrote {out}: {prefix}_step takes observation[{width}] and action[{actions}], and gives the "
            f"next observation and its variance. {prefix}_jacobians gives their derivatives."
        ]
    else:
        lines = [
            f"Wrote {out}: observation [B, {width}] and action [B, {actions}] give the mean and the variance "
            f"of the change of {', '.join(model.target_names)}"
            + (", and the next observation." if features.covers_state else ".")
        ]
    if model.step_seconds:
        lines.append(f"A step takes {model.step_seconds:g} s.")
    if features.history:
        lines.append(f"The observation is followed by {features.history} earlier ones, each with its action.")
    if dtype == "float64" and not is_c(out):
        lines.append("The inputs are float64, since float32 would round this data too coarsely.")
    return "\n".join(lines)
