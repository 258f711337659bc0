from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from dynuq.cli.options import ConfigFile, Data, Json, Overwrite, Resume, TaskName, Test, Val, with_settings
from dynuq.report.records import to_json


@with_settings()
def train(
    data: Data,
    out: Annotated[Path, Option(help="The run's folder, or a .safetensors file for the model alone.")],
    val: Val = None,
    test: Test = None,
    task: TaskName = None,
    config: ConfigFile = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    json: Json = False,
    **settings: Any,
) -> str:
    """Train an ensemble on a dataset."""
    from dynuq.jobs.runs import train as job

    model, scores = job.train(job.Job(data, out, settings, val, test, task, config, overwrite, resume))
    if json:
        return to_json({"run": str(out), "members": model.members, "validation": scores.to_json()})
    overlap = {part: share for part, share in scores.overlap.items() if part == "training"}
    return f"Validation: {replace(scores, overlap=overlap)}\nWrote {out}"
