from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dynuq.cli.options import Json, Network, Overwrite, Prior
from dynuq.errors import InputError
from dynuq.report.records import to_json


def export(
    run: Annotated[Path, Argument(metavar="RUN", help="A training folder or a model file.")],
    out: Annotated[Path, Option(help="The file to write (.onnx).")],
    network: Network = None,
    prior: Prior = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> str:
    """Write a model as an ONNX file, which runs without Python."""
    from dynuq.jobs.runs.folder import read_run
    from dynuq.models.storage.user_functions import UserFunctions

    if out.suffix.lower() != ".onnx":
        raise InputError(f"'{out}' does not end in .onnx. Write --out model.onnx.")
    model, _ = read_run(run, UserFunctions(network, prior))
    dtype = str(model.export(out, overwrite=overwrite)).removeprefix("torch.")
    features = model.features
    sizes = {
        "observation": features.past.width,
        "action": features.action_size,
        "mean": len(features.columns),
    }
    if json:
        return to_json({"out": str(out), "columns": sizes, "history": features.history, "input_dtype": dtype})
    text = (
        f"Wrote {out}: observation [B, {sizes['observation']}] and action [B, {sizes['action']}] give the "
        f"mean and the variance of the change of {', '.join(model.target_names)}."
    )
    if features.history:
        text += f"\nThe observation is followed by {features.history} earlier ones, each with its action."
    if dtype == "float64":
        text += "\nThe inputs are float64, since float32 would round this data too coarsely."
    return text
