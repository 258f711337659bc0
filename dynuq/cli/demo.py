from pathlib import Path
from typing import Annotated

from typer import Option

from dynuq.cli.options import Device, Json, Overwrite, Seed


def demo(
    out: Annotated[Path, Option(help="The folder for the data, the runs and the report.")] = Path("demo"),
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Overwrite = False,
    json: Json = False,
) -> str:
    """Compare the losses on both simulators, in a few minutes."""
    from dynuq._support.claims import claim_folder
    from dynuq.cli.output import report_text
    from dynuq.jobs.demo import WRITES, run_demo
    from dynuq.report.report import Report

    with claim_folder(out, overwrite, writes=WRITES):
        results = run_demo(out, seed, device)
        records = [{"env": env} | each.to_json() for env, summaries in results.items() for each in summaries]
        return report_text(Report(results, records), out, json)
