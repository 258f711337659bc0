from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dynuq.cli.options import Device, Json, Network, Other, Overwrite, Prior, Seed
from dynuq.cli.output import report_text


def evaluate(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Training folders or model files.")],
    data: Annotated[
        Path | None, Option(help="Transitions to score, in place of each run's test part.")
    ] = None,
    part: Annotated[
        str | None,
        Option(help="The recorded part to score: train, val or test. With --data, read it from there."),
    ] = None,
    target: Annotated[
        str | None, Option(help="object or state. By default the object, if there is one.")
    ] = None,
    out: Annotated[Path | None, Option(help="A folder for the report: a page, tables and figures.")] = None,
    horizon: Annotated[int, Option(min=1, help="Steps that each free run looks ahead.")] = 30,
    other: Other = None,
    seed: Seed = 0,
    network: Network = None,
    prior: Prior = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    json: Json = False,
) -> str:
    """Score runs on held-out data. Runs that differ only in their seed share a row."""
    from dynuq._support.claims import claim_folder
    from dynuq._support.ownership import REPORT
    from dynuq.jobs.runs.evaluate import score_runs
    from dynuq.models.storage.user_functions import UserFunctions

    code = UserFunctions(network, prior)
    with claim_folder(out, overwrite, writes=REPORT) if out else nullcontext():
        return report_text(
            score_runs(runs, data, part, other, target, device, seed, code, horizon), out, json
        )
