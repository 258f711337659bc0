from pathlib import Path
from typing import Annotated, Any

from typer import Option

from dynuq.cli.options import (
    ConfigFile,
    Data,
    Json,
    Other,
    Overwrite,
    Resume,
    TaskName,
    Test,
    Val,
    with_settings,
)
from dynuq.cli.output import report_text


@with_settings("loss")
def compare(
    data: Data,
    out: Annotated[Path, Option(help="The folder for the report and the runs.")],
    losses: Annotated[
        str, Option(help="As train's --loss takes them, with commas between.")
    ] = "nll,beta-nll,mm,mse",
    seeds: Annotated[int, Option(help="Ensembles for each loss, from --seed upward.")] = 5,
    val: Val = None,
    test: Test = None,
    other: Other = None,
    task: TaskName = None,
    config: ConfigFile = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    json: Json = False,
    **settings: Any,
) -> str:
    """Train losses × seeds side by side, and score them."""
    from dynuq.jobs.runs.compare import compare_files
    from dynuq.jobs.runs.train import Job

    job = Job(data, out, settings, val, test, task, config, overwrite, resume)
    with compare_files(job, losses.split(","), seeds, other) as comparison:
        return report_text(comparison.report(), out, json)
