from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dynuq.cli.options import Device, Json, Network, Overwrite, Prior
from dynuq.report.records import to_json


def adapt(
    run: Annotated[Path, Argument(metavar="RUN", help="A training folder or a model file.")],
    data: Annotated[
        Path, Argument(metavar="DATA", help="Tens to thousands of transitions from after the change.")
    ],
    out: Annotated[Path, Option(help="The new run's folder, or a .safetensors file for the model alone.")],
    test: Annotated[Path | None, Option(help="Other transitions from after the change, to score on.")] = None,
    network: Network = None,
    prior: Prior = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    json: Json = False,
) -> str:
    """Correct a model for a system that has changed, without training it again."""
    from dynuq.jobs.runs.adapt import adapt_run
    from dynuq.models.storage.user_functions import UserFunctions

    before, after, found = adapt_run(run, data, test, out, device, overwrite, UserFunctions(network, prior))
    if json:
        return to_json({"run": str(out), "before": before.to_json(), "after": after.to_json(), **found})
    lines = [
        f"{name} acts {gain:.2f} times as strongly as in training." for name, gain in found["gains"].items()
    ]
    if found["columns"]:
        lines.append(f"The predictions of {', '.join(found['columns'])} are corrected.")
    lines = lines or ["The model fits these rows as it was trained, and has no correction."]
    flattered = "" if test else " Those scores are of the rows that it adapted to. --test FILE scores others."
    return "\n".join([*lines, f"Before: {before}", f"After:  {after}", f"Wrote {out}.{flattered}"])
