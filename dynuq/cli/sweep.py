import warnings
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dynuq.cli.options import Json, Scheduler, TaskName
from dynuq.errors import DivergenceError

_ROWS_PRINTED = 20


def sweep(
    grid: Annotated[Path, Argument(metavar="GRID.toml", help="Data, settings, and lists under [grid].")],
    out: Annotated[Path, Option(help="The folder for the runs and the table. Finished runs are skipped.")],
    jobs: Annotated[int | None, Option(help="Processes. By default they fill the cores.")] = None,
    scheduler: Scheduler = None,
    threads: Annotated[int, Option(help="Threads of each process or worker.")] = 1,
    pack: Annotated[int, Option(help="Networks that train as one batch. A GPU wants many more.")] = 8,
    task: TaskName = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Train the finished runs again.")] = False,
    json: Json = False,
) -> str:
    """Train a grid of configurations, here or on a cluster."""
    from dynuq.jobs.sweep import run as sweeping
    from dynuq.report.markup import to_text
    from dynuq.report.records import to_json
    from dynuq.report.sweep import sweep_table

    trials = sweeping.sweep(
        grid, out, jobs=jobs, scheduler=scheduler, threads=threads, pack=pack, task=task, overwrite=overwrite
    )
    errors = [trial.error for trial in trials if trial.error]
    if len(errors) == len(trials):
        raise DivergenceError(f"every configuration failed. The first: {errors[0]}")
    if errors:
        warnings.warn(
            f"{len(errors)} of {len(trials)} configurations failed, and table.csv says why. "
            f"The first: {errors[0]}",
            stacklevel=1,
        )
    if json:
        return to_json([trial.to_json() for trial in trials])
    table = to_text(sweep_table(trials, _ROWS_PRINTED))
    return f"{table}\n\nRuns, tables and the sensitivity figure: {out.resolve()}"
