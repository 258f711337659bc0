"""`Report`: all that `dynuq evaluate` and `dynuq compare` print and write, as one object."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Any

from dynuq._support.claims import claim_folder
from dynuq._support.files import PathLike
from dynuq._support.ownership import REPORT
from dynuq.errors import unknown
from dynuq.models.base import Model
from dynuq.report.details import baseline_table, decomposition_table, detail_tables
from dynuq.report.markup import to_latex, to_markdown, to_text
from dynuq.report.records import to_csv, to_json
from dynuq.report.table import Table, score_table
from dynuq.report.words.findings import findings
from dynuq.report.words.names import Results
from dynuq.report.words.verdict import verdicts

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Report:
    """Scores, what follows from them, and their figures. Get one from `dynuq.make_report` or `dynuq.compare`.

    `print(report)` shows the verdict, the findings and the tables.

    Attributes:
        records: The numbers, as the command's `--json` prints them.
        models: For each row's name, its model of each seed.
    """

    def __init__(
        self,
        results: Results,
        records: Sequence[Mapping[str, Any]],
        with_runs: bool = False,
        models: Mapping[str, Sequence[Model]] | None = None,
    ) -> None:
        self._results, self._with_runs = results, with_runs
        self.records, self.models = list(records), dict(models or {})

    def __repr__(self) -> str:
        lines = []
        for dataset, sentences in self.findings.items():
            bullets = (
                fill(each, 110, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False)
                for each in self.verdicts[dataset] + sentences
            )
            lines += ["", dataset, *bullets]
        tables = (baseline_table(self._results), decomposition_table(self._results), self._table)
        return "\n".join([*lines, "\n\n".join(map(to_text, tables))])

    @cached_property
    def verdicts(self) -> dict[str, list[str]]:
        """For each dataset's name: how accurate its best model is, how far to trust it, and what to try."""
        return verdicts(self._results)

    @cached_property
    def findings(self) -> dict[str, list[str]]:
        """For each dataset's name, the sentences that follow the verdict."""
        return findings(self._results)

    def figures(self) -> dict[str, "Figure"]:
        """Each figure that has something to show, by the name of its file, such as "reliability"."""
        from dynuq.report.figures.charts import draw_charts

        return {chart.name: sheet.arranged() for chart, sheet in draw_charts(self._results).items()}

    def figure(self, name: str) -> "Figure":
        """One of `figures`, without drawing the others."""
        from dynuq.report.figures.charts import draw_charts

        if not (drawn := draw_charts(self._results, [name])):
            raise unknown("figure", name, self.figures())
        return next(iter(drawn.values())).arranged()

    def save(
        self, folder: PathLike, *, overwrite: bool = False, figures: Sequence[str] | None = None
    ) -> Path:
        """Write the page, the tables and the figures. Returns the page's path.

        Args:
            figures: The names of those to draw. By default they are those of the environment variable
                `DYNUQ_FIGURES`, such as `pit,rollouts` or `none`, or else all.
        """
        with claim_folder(Path(folder), overwrite, writes=REPORT):
            return self.write_claimed(Path(folder), figures)

    def write_claimed(self, folder: Path, figures: Sequence[str] | None = None) -> Path:
        from dynuq.report.figures.charts import draw_charts
        from dynuq.report.folder import to_html, write_files

        if figures is None and (chosen := os.environ.get("DYNUQ_FIGURES")):
            figures = [] if chosen == "none" else [name.strip() for name in chosen.split(",")]
        charts = {chart: sheet.render() for chart, sheet in draw_charts(self._results, figures).items()}
        table, details = self._table, detail_tables(self._results)
        page = to_html(
            headline=table, verdicts=self.verdicts, findings=self.findings, details=details, charts=charts
        )
        texts = {
            "table.md": to_markdown(table),
            "table.tex": to_latex(table),
            "table.csv": to_csv(self.records),
            "table.json": to_json(self.records),
            "details.md": "\n".join(f"## {each.title}\n\n{to_markdown(each)}" for each in details),
            "details.tex": "\n".join(map(to_latex, details)),
        }
        return write_files(folder, page, texts, {chart.name: drawn for chart, drawn in charts.items()})

    @cached_property
    def _table(self) -> Table:
        return score_table(self._results, self._with_runs)
