"""The RMSE/LL table, in the form of the β-NLL paper's Table 2."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from dynuq.distributions.base import VARIANCE_FLOOR
from dynuq.evaluation.summary import Summary, winner
from dynuq.report.words.cautions import cautions
from dynuq.report.words.names import Results, labels, loss_name, run_names
from dynuq.report.words.phrases import number


class Best(str):
    """A cell that wins its column."""


@dataclass(frozen=True)
class Table:
    """Plain text, for any format to escape in its own way.

    Attributes:
        header: Each column's dataset (empty if it has none) and title.
    """

    title: str
    header: list[tuple[str, str]]
    rows: list[list[str]]
    notes: list[str]

    @property
    def datasets(self) -> list[tuple[str, int]]:
        """Each dataset's name, and the number of columns under it."""
        return [(name, len(list(columns))) for name, columns in groupby(name for name, _ in self.header)]

    def captions(self, mark: str) -> list[str]:
        """The notes, in a format that shows a `Best` cell by `mark`."""
        if not any(isinstance(cell, Best) for row in self.rows for cell in row):
            return self.notes
        return [*self.notes, f"{mark} marks a lead over every other row that is beyond the error bars."]


def score_table(results: Results, with_runs: bool = False) -> Table:
    header = [("", title) for title in (("Run", "Loss", "β") if with_runs else ("Loss", "β"))]
    header += [(dataset, title) for dataset in results for title in ("RMSE ↓", "LL ↑")]
    winners = [
        (winner(summaries, score), score) for summaries in results.values() for score in ("rmse", "ll")
    ]
    rows, sizes = [], []
    for line in _lines(results, with_runs):
        first = next(filter(None, line))
        row = [run_names(first)] if with_runs else []
        row.append(loss_name(first.loss) + (" recalibrated" if first.recalibrated else ""))
        row.append("" if first.beta is None else f"{first.beta:g}")
        for summary in line:
            row += _score_cells(summary, winners) if summary else ["", ""]
        rows.append(row)
        sizes.append((first.members, len(first.runs) + first.failed_seeds))
    notes = [note for dataset, summaries in results.items() for note in _dataset_notes(dataset, summaries)]
    if len(set(sizes)) == 1:
        notes.append(_size_note(*sizes[0]))
    else:
        header += [("", "Members"), ("", "Seeds")]
        rows = [[*row, *map(str, size)] for row, size in zip(rows, sizes, strict=True)]
        notes.append("Mean ± standard deviation over seeds, where there are several.")
    notes.append(f"LL in nats; variance floor {VARIANCE_FLOOR:g} in whitened units.")
    return Table("RMSE and LL", header, rows, notes)


def _lines(results: Results, apart: bool) -> list[Sequence[Summary | None]]:
    """For each line of the table, its summary in each dataset. Runs that stand `apart` have only one."""
    if not apart:
        return list(zip(*results.values(), strict=True))
    return [
        [summary if other == dataset else None for other in results]
        for dataset, summaries in results.items()
        for summary in summaries
    ]


def _score_cells(summary: Summary, winners: list[tuple[Summary | None, str]]) -> list[str]:
    if not summary.runs:
        return ["diverged", "diverged"]
    cells = {"rmse": _cell(*summary.rmse, significant=3), "ll": _cell(*summary.ll)}
    return [Best(cell) if (summary, score) in winners else cell for score, cell in cells.items()]


def _cell(mean: float | None, std: float | None, significant: int | None = None) -> str:
    return "diverged" if mean is not None and not math.isfinite(mean) else number(mean, significant, std)


def _size_note(members: int, seeds: int) -> str:
    model = "a single network" if members == 1 else f"an ensemble of {members}"
    return (
        f"Mean ± standard deviation over {seeds} seeds, each {model}." if seeds > 1 else f"One seed, {model}."
    )


def _dataset_notes(dataset: str, summaries: Sequence[Summary]) -> list[str]:
    scored = dict.fromkeys(
        f"{run.evaluation.subject} on {run.evaluation.n:,} transitions"
        for each in summaries
        for run in each.runs
    )
    notes = [f"{dataset}: {' or '.join(scored)}."] if scored else []
    for summary, label in labels(summaries).items():
        if summary.failed_seeds or summary.lost_members:
            notes.append(
                f"{dataset}, {label}: left out after diverging are {summary.failed_seeds} whole seeds "
                f"and {summary.lost_members} members of the others."
            )
    return notes + [f"{dataset}: {caution}" for caution in cautions(summaries)]
