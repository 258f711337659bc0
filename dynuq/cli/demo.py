from pathlib import Path
from typing import Annotated

from typer import Option

from dynuq.cli.options import Device, Json, Overwrite, Seed
from dynuq.cli.output import report_text


def demo(
    out: Annotated[Path, Option(help="The folder for the data, the runs and the report.")] = Path("demo"),
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Overwrite = False,
    json: Json = False,
) -> str:
    """Compare the losses on both simulators, in a few minutes."""
    from dynuq.jobs.demo import run_demo

    with run_demo(out, seed, device, overwrite) as report:
        return report_text(report, out, json)
