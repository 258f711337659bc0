"""The RMSE/LL table, in the form of the β-NLL paper's Table 2."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from dynuq.evaluation.summary import Summary
from dynuq.report.style import labels, loss_name, run_names

Results = Mapping[str, list[Summary]]
"""For each dataset's name, the same losses in the same order."""

DASH = "–"


@dataclass(frozen=True)
class Table:
    """Plain text, for any format to escape in its own way.

    Attributes:
        header: Each column's dataset (empty if it has none) and title.
    """

    header: list[tuple[str, str]]
    rows: list[list[str]]
    notes: list[str]


def score_table(results: Results, with_runs: bool = False) -> Table:
    header = [("", "Run")] * with_runs + [("", "Loss"), ("", "β")]
    header += [(dataset, title) for dataset in results for title in ("RMSE ↓", "LL ↑")]
    rows = []
    for summaries in zip(*results.values(), strict=True):
        first = summaries[0]
        row = [run_names(first)] * with_runs + [
            loss_name(first.loss),
            "" if first.beta is None else f"{first.beta:g}",
        ]
        rows.append(row + [cell for summary in summaries for cell in _score_cells(summary)])

    everything = [summary for summaries in results.values() for summary in summaries]
    sizes = [(summary.members, len(summary.runs) + summary.failed_seeds) for summary in everything]
    notes = [note for dataset, summaries in results.items() for note in _dataset_notes(dataset, summaries)]
    if len(set(sizes)) == 1:
        notes.append(_size_note(*sizes[0]))
    else:
        header += [("", "Members"), ("", "Seeds")]
        rows = [[*row, *map(str, size)] for row, size in zip(rows, sizes[: len(rows)], strict=True)]
        notes.append("Mean ± standard deviation over seeds, where there are several.")
    floors = sorted({run.evaluation.variance_floor for summary in everything for run in summary.runs})
    notes += [f"LL in nats; variance floor {floor:g} in whitened units." for floor in floors]
    return Table(header, rows, notes)


def _score_cells(summary: Summary) -> list[str]:
    if not summary.runs:
        return ["diverged", "diverged"]
    return [_cell(*summary.rmse, significant=3), _cell(*summary.ll)]


def _cell(mean: float | None, std: float | None, significant: int | None = None) -> str:
    """Two decimals, or as many as show `significant` digits of the mean."""
    if mean is None:
        return DASH
    if not math.isfinite(mean):
        return "diverged"
    magnitude = math.floor(math.log10(abs(mean))) if mean else 0
    decimals = max(significant - 1 - magnitude, 0) if significant else 2
    style = ".2e" if magnitude > 5 or decimals > 7 else f".{decimals}f"
    return f"{mean:{style}}" + ("" if std is None else f" ± {std:{style}}")


def _size_note(members: int, seeds: int) -> str:
    model = "a single network" if members == 1 else f"an ensemble of {members}"
    return (
        f"Mean ± standard deviation over {seeds} seeds, each {model}." if seeds > 1 else f"One seed, {model}."
    )


def _dataset_notes(dataset: str, summaries: list[Summary]) -> list[str]:
    scored = dict.fromkeys(
        f"{run.evaluation.subject} on {run.evaluation.n:,} transitions"
        for each in summaries
        for run in each.runs
    )
    notes = [f"{dataset}: {' or '.join(scored)}."] if scored else []
    for label, summary in zip(labels(summaries), summaries, strict=True):
        if summary.failed_seeds or summary.lost_members:
            notes.append(
                f"{dataset}, {label}: left out after diverging are {summary.failed_seeds} whole seeds "
                f"and {summary.lost_members} members of the others."
            )
    return notes
