"""A report's files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dynuq._files import write_text
from dynuq.report.details import detail_tables
from dynuq.report.figures import CHARTS, draw_all
from dynuq.report.findings import findings
from dynuq.report.markup import to_latex, to_markdown
from dynuq.report.page import to_html
from dynuq.report.records import to_csv, to_json
from dynuq.report.style import Results
from dynuq.report.table import Table

PAGE = "report.html"


def write_report(folder: Path, results: Results, table: Table, records: Sequence[Mapping[str, Any]]) -> None:
    """`table` is for people to read, and `records` for programs."""
    details = detail_tables(results)
    texts = {
        "table.md": to_markdown(table),
        "table.tex": to_latex(table),
        "table.csv": to_csv(records),
        "table.json": to_json(records),
        "details.md": "\n".join(f"## {each.title}\n\n{to_markdown(each)}" for each in details),
        "details.tex": "\n".join(map(to_latex, details)),
    }
    for name, text in texts.items():
        write_text(folder / name, text)

    for chart in CHARTS:  # an earlier report's may have no successor
        for suffix in ("png", "pdf"):
            (folder / f"{chart.name}.{suffix}").unlink(missing_ok=True)
    charts = [(chart, sheet.save(folder / chart.name)) for chart, sheet in draw_all(results)]
    write_text(folder / PAGE, to_html(table, findings(results), details, charts))
