"""How `demo`, `evaluate` and `compare` end."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from textwrap import fill
from typing import Any

from dynuq.report.details import decomposition_table
from dynuq.report.findings import findings
from dynuq.report.markup import to_text
from dynuq.report.records import to_json
from dynuq.report.style import Results
from dynuq.report.table import score_table


def present(
    results: Results,
    records: Sequence[Mapping[str, Any]],
    out: Path | None,
    json: bool,
    with_runs: bool = False,
) -> None:
    table = score_table(results, with_runs)
    if out:
        from dynuq.report.folder import PAGE, write_report

        write_report(out, results, table, records)
    if json:
        print(to_json(records), end="")
        return
    for dataset, sentences in findings(results).items():
        print(f"\n{dataset}")
        for sentence in sentences:
            print(fill(sentence, 110, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False))
    print(f"{to_text(decomposition_table(results))}\n\n{to_text(table)}")
    if out:
        print(f"\nReport, with its tables and figures beside it: {out.resolve() / PAGE}")
