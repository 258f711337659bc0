"""A report's files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dynuq._support.files import write_text
from dynuq._support.ownership import clear_report, is_signed, not_ours
from dynuq.report.details import detail_tables
from dynuq.report.figures import CHARTS, draw_all
from dynuq.report.markup import to_latex, to_markdown
from dynuq.report.page import to_html
from dynuq.report.records import to_csv, to_json
from dynuq.report.style import Results
from dynuq.report.table import Table
from dynuq.report.words.verdict import verdicts

PAGE = "report.html"


def write_report(
    folder: Path,
    results: Results,
    table: Table,
    findings: Mapping[str, Sequence[str]],
    records: Sequence[Mapping[str, Any]],
) -> None:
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
    drawn = {chart: sheet.render() for chart, sheet in draw_all(results)}
    if foreign := _figure_files(folder, {chart.name for chart in drawn} - _figures_listed(folder / PAGE)):
        raise not_ours(foreign[0])
    panels = [(chart, rendering.panels) for chart, rendering in drawn.items()]
    page = to_html(table, verdicts(results), findings, details, panels)
    clear_report(folder)
    # The page comes first, since it is the record of which figures are dynuq's.
    write_text(folder / PAGE, page)
    for name, text in texts.items():
        write_text(folder / name, text)
    for chart, rendering in drawn.items():
        rendering.save(folder / chart.name)


def _figures_listed(page: Path) -> set[str]:
    text = page.read_bytes() if is_signed(page) else b""
    return {chart.name for chart in CHARTS if f'<section id="{chart.name}"'.encode() in text}


def _figure_files(folder: Path, names: set[str]) -> list[Path]:
    paths = (folder / f"{name}.{suffix}" for name in sorted(names) for suffix in ("png", "pdf"))
    return [path for path in paths if path.exists()]
