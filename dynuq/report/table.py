"""The RMSE/LL table, in the form of the β-NLL paper's Table 2."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from dynuq.evaluation.one_step.left_out import LeftOut
from dynuq.evaluation.one_step.scores import describe_overlap
from dynuq.evaluation.summary import Summary, winner
from dynuq.report.style import Results, labels, loss_name, run_names

DASH = "–"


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
        marked = any(isinstance(cell, Best) for row in self.rows for cell in row)
        return (
            self.notes + [f"{mark} marks a lead over every other row that is beyond the error bars."] * marked
        )


def score_table(results: Results, with_runs: bool = False) -> Table:
    header = [("", "Run")] * with_runs + [("", "Loss"), ("", "β")]
    header += [(dataset, title) for dataset in results for title in ("RMSE ↓", "LL ↑")]
    winners = [
        (winner(summaries, score), score) for summaries in results.values() for score in ("rmse", "ll")
    ]
    rows, sizes = [], []
    for line in _lines(results, with_runs):
        first = next(filter(None, line))
        row = [run_names(first)] * with_runs + [
            loss_name(first.loss) + " recalibrated" * first.recalibrated,
            "" if first.beta is None else f"{first.beta:g}",
        ]
        rows.append(
            row + [cell for each in line for cell in (_score_cells(each, winners) if each else ("", ""))]
        )
        sizes.append((first.members, len(first.runs) + first.failed_seeds))
    everything = [summary for summaries in results.values() for summary in summaries]
    notes = [note for dataset, summaries in results.items() for note in _dataset_notes(dataset, summaries)]
    if len(set(sizes)) == 1:
        notes.append(_size_note(*sizes[0]))
    else:
        header += [("", "Members"), ("", "Seeds")]
        rows = [[*row, *map(str, size)] for row, size in zip(rows, sizes, strict=True)]
        notes.append("Mean ± standard deviation over seeds, where there are several.")
    floors = sorted({run.evaluation.variance_floor for summary in everything for run in summary.runs})
    notes += [f"LL in nats; variance floor {floor:g} in whitened units." for floor in floors]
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


def number(mean: float | None, significant: int | None = None, std: float | None = None) -> str:
    """Two decimals, or as many as show `significant` digits of the mean."""
    if mean is None or not math.isfinite(mean):
        return DASH
    magnitude = math.floor(math.log10(abs(mean))) if mean else 0
    decimals = max(significant - 1 - magnitude, 0) if significant else 2
    style = ".2e" if magnitude > 5 or decimals > 7 else f"z.{decimals}f"
    return f"{mean:{style}}" + ("" if std is None else f" ± {std:{style}}")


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
    for label, summary in zip(labels(summaries), summaries, strict=True):
        if summary.failed_seeds or summary.lost_members:
            notes.append(
                f"{dataset}, {label}: left out after diverging are {summary.failed_seeds} whole seeds "
                f"and {summary.lost_members} members of the others."
            )
    return notes + [f"{dataset}: {caution}" for caution in cautions(summaries)]


def cautions(summaries: Sequence[Summary]) -> list[str]:
    """What makes these scores other than those of a finished model on fresh, sound rows."""
    sentences, concerned = list[str](), defaultdict(list)
    for label, summary in zip(labels(summaries), summaries, strict=True):
        for run in summary.runs:
            sentences += run.cautions
            if overlap := run.evaluation.overlap:
                concerned[describe_overlap(overlap)].append(label)
            sentences += _left_out(run.evaluation.left_out)
    for seen, names in concerned.items():
        sentences.append(f"For {', '.join(dict.fromkeys(names))}, {seen}, which flatters the scores.")
    return list(dict.fromkeys(sentences))


def _left_out(left_out: LeftOut) -> list[str]:
    kinds = {"with bad readings": left_out.bad_readings, "of weight 0": left_out.weightless}
    which = [f"Rows {kind}: {first_few([*map(str, rows)], 10)}." for kind, rows in kinds.items() if rows]
    count = "1 row is" if left_out.rows == 1 else f"{left_out.rows:,} rows are"
    return [" ".join([f"{count} left out of the scores and the baselines.", *which])] if which else []


def first_few(items: Sequence[str], most: int = 4) -> str:
    return listed(items if len(items) <= most + 1 else [*items[:most], f"{len(items) - most:,} more"])


def listed(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"


def in_seconds(steps: int, summary: Summary) -> str:
    """What follows a number of steps, if their length is known: " (1.5 s)"."""
    seconds = summary.runs[0].step_seconds
    return f" ({float(f'{steps * seconds:.3g}'):,g} s)" if seconds else ""
