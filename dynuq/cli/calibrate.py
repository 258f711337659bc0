from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dynuq.cli.options import Device, Json, Network, Overwrite, Prior
from dynuq.report.records import to_json


def calibrate(
    run: Annotated[Path, Argument(metavar="RUN", help="A training folder or a model file.")],
    out: Annotated[Path, Option(help="The new run's folder, or a .safetensors file for the model alone.")],
    data: Annotated[Path | None, Option(help="Validation data, in place of the run's own.")] = None,
    part: Annotated[
        str | None, Option(help="With --data: val finds the run's own part in that file.")
    ] = None,
    network: Network = None,
    prior: Prior = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    json: Json = False,
) -> str:
    """Repair a model's uncertainty on validation data. Its mean stays the same. `train` does this too."""
    from dynuq.jobs.runs.calibrate import recalibrate
    from dynuq.models.storage.user_functions import UserFunctions

    before, after = recalibrate(run, data, part, out, device, overwrite, UserFunctions(network, prior))
    if json:
        return to_json({"run": str(out), "before": before.to_json(), "after": after.to_json()})
    return f"Before: {before}\nAfter:  {after}\nWrote {out}. `dynuq evaluate` scores it on fresh rows."
