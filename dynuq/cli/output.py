"""Standard output holds a command's result, and nothing else."""

import atexit
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dynuq.report.records import to_json

if TYPE_CHECKING:
    from dynuq.report.report import Report

_OUT, _ERROR = 1, 2  # file descriptors, which C code writes to and child processes inherit


def printing(command: Callable[..., str]) -> Callable[..., None]:
    """Print the text that a command returns. Whatever is printed while it runs goes to standard error."""

    @wraps(command)
    def run(**options: Any) -> None:
        with _diverted():
            text = command(**options)
        if options.get("json"):  # for what is printed as the process ends. The last handler runs first.
            atexit.register(os.dup2, _ERROR, _OUT)
        print(text.rstrip("\n"), flush=True)

    return run


@contextmanager
def _diverted() -> Iterator[None]:
    sys.stdout.flush()
    kept = os.dup(_OUT)
    os.dup2(_ERROR, _OUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, _OUT)
        os.close(kept)


def report_text(report: "Report", out: Path | None, json: bool) -> str:
    """How `demo`, `evaluate` and `compare` end. The caller has claimed `out`, which gets the report."""
    page = out and report.write_claimed(out)
    if json:
        return to_json(report.records)
    return f"{report}\n\nReport, with its tables and figures beside it: {page}" if page else str(report)
