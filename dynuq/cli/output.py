"""How `demo`, `evaluate` and `compare` end."""

from pathlib import Path

from dynuq.report.records import to_json
from dynuq.report.report import Report


def present(report: Report, out: Path | None, json: bool) -> None:
    """The caller has claimed `out`."""
    page = out and report.write_claimed(out)
    if json:
        print(to_json(report.records), end="")
        return
    print(report)
    if page:
        print(f"\nReport, with its tables and figures beside it: {page}")
