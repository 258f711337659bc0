"""A report's files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dynuq._files import replacing, write_text
from dynuq.report.figures import learning_figure, residual_figure, standardised_figure
from dynuq.report.markup import to_latex, to_markdown
from dynuq.report.records import to_csv, to_json
from dynuq.report.table import Results, Table


def write_report(folder: Path, results: Results, table: Table, records: Sequence[Mapping[str, Any]]) -> None:
    """`table` is for people to read, and `records` for programs."""
    texts = {
        "md": to_markdown(table),
        "tex": to_latex(table),
        "csv": to_csv(records),
        "json": to_json(records),
    }
    for suffix, text in texts.items():
        write_text(folder / f"table.{suffix}", text)

    figures = {"residuals": residual_figure, "standardised_residuals": standardised_figure}
    if any(run.history for summaries in results.values() for summary in summaries for run in summary.runs):
        figures["learning_curves"] = learning_figure
    for name, draw in figures.items():
        with replacing(folder / f"{name}.png") as temporary:
            draw(results).savefig(temporary, format="png", dpi=130)
