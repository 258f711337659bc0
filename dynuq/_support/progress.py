"""Progress on standard error: a bar in a terminal or a notebook, at most ten plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

ShowProgress = Callable[[int, str], None]
"""Takes the amount done so far, and a note to show beside it."""


@contextmanager
def progress_bar(label: str, total: int, show: bool) -> Iterator[ShowProgress]:
    if not show:
        yield lambda done, note: None
        return

    from rich import progress
    from rich.console import Console

    # In a notebook, rich draws a bar through ipywidgets. Without those, plain lines do.
    console = Console(stderr=True, force_jupyter=None if find_spec("ipywidgets") else False)
    if not (console.is_terminal or console.is_jupyter):
        yield progress_lines(label, total)
        return

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=16),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
        progress.TextColumn("{task.fields[note]}", markup=False),
    )
    with progress.Progress(*columns, console=console, refresh_per_second=2, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total, note="")
        yield lambda done, note: bar.update(task, completed=done, note=note)


def progress_lines(label: str, total: int) -> ShowProgress:
    """A line at each tenth. Unlike bars, those of several processes can share a terminal."""
    tenths_logged, started = 0, time.monotonic()

    def log(done: int, note: str) -> None:
        nonlocal tenths_logged
        if 10 * done // total > tenths_logged and (done == total or time.monotonic() > started + 2):
            tenths_logged = 10 * done // total
            announce(f"{label} {done}/{total}  {note}".rstrip())

    return log


def announce(text: str) -> None:
    """A plain line, such as one that says what the next bars are of."""
    print(text, file=sys.stderr, flush=True)
