"""A sweep's table and its sensitivity figure."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev

from dynuq._support.files import write_text
from dynuq.evaluation.trial import Trial
from dynuq.report.markup import to_markdown
from dynuq.report.records import to_csv, to_json
from dynuq.report.table import Table
from dynuq.report.words.phrases import DASH, number


def write_sweep_report(folder: Path, trials: Sequence[Trial]) -> None:
    from dynuq.report.figures.sensitivity import sensitivity

    records = [trial.to_json() for trial in trials]
    write_text(folder / "table.csv", to_csv(records))
    write_text(folder / "table.json", to_json(records))
    write_text(folder / "table.md", to_markdown(sweep_table(trials)))
    sensitivity(trials).render().save(folder / "sensitivity")


def sweep_table(trials: Sequence[Trial], most: int | None = None) -> Table:
    """A row for each configuration with all its seeds, the best `most` first."""
    axes = [name for name in trials[0].settings if name != "seed"] or ["seed"]
    groups = defaultdict(list)
    for trial in trials:
        groups[tuple(str(trial.settings[name]) for name in axes)].append(trial)

    def rank(values: tuple[str, ...]) -> tuple[float, float]:
        ll, rmse = (_scores(groups[values], name) for name in ("ll", "rmse"))
        return -fmean(ll) if ll else math.inf, fmean(rmse) if rmse else math.inf

    rows = [[*values, *_cells(groups[values])] for values in sorted(groups, key=rank)[:most]]
    notes = ["Validation scores, by falling LL. Score the run you choose on test data: dynuq evaluate RUN."]
    if len(groups) < len(trials):
        notes.append("Mean ± standard deviation over seeds.")
    if len(rows) < len(groups):
        notes.append(f"The first {len(rows)} of {len(groups)} rows; table.md has all.")
    return Table("Sweep", [("", title) for title in (*axes, "RMSE ↓", "LL ↑", "Trouble")], rows, notes)


def _scores(trials: Sequence[Trial], name: str) -> list[float]:
    return [value for trial in trials if (value := getattr(trial, name)) is not None]


def _cells(trials: Sequence[Trial]) -> list[str]:
    def cell(values: list[float], significant: int | None) -> str:
        return number(fmean(values), significant, stdev(values) if values[1:] else None) if values else DASH

    counts = {
        "failed": sum(trial.error is not None for trial in trials),
        "partly diverged": sum(trial.warning is not None for trial in trials),
    }
    trouble = ", ".join(f"{count} {what}" if trials[1:] else what for what, count in counts.items() if count)
    return [cell(_scores(trials, "rmse"), 3), cell(_scores(trials, "ll"), None), trouble]
