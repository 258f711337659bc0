"""How `demo`, `evaluate` and `compare` end."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dynuq.report.markup import to_text
from dynuq.report.records import to_json
from dynuq.report.table import Results, score_table


def present(
    results: Results,
    records: Sequence[Mapping[str, Any]],
    out: Path | None,
    json: bool,
    with_runs: bool = False,
) -> None:
    table = score_table(results, with_runs)
    if out:
        from dynuq.report.folder import write_report

        write_report(out, results, table, records)
    if json:
        print(to_json(records), end="")
    else:
        print(f"\n{to_text(table)}" + (f"\n\nTables and figures: {out.resolve()}" if out else ""))
