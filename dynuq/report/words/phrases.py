"""Numbers and lists, as every table and sentence writes them."""

import math
from collections.abc import Sequence

from dynuq.evaluation.summary import Summary

DASH = "–"


def number(mean: float | None, significant: int | None = None, std: float | None = None) -> str:
    """Two decimals, or as many as show `significant` digits of the mean."""
    if mean is None or not math.isfinite(mean):
        return DASH
    magnitude = math.floor(math.log10(abs(mean))) if mean else 0
    decimals = max(significant - 1 - magnitude, 0) if significant else 2
    style = ".2e" if magnitude > 5 or decimals > 7 else f"z.{decimals}f"
    return f"{mean:{style}}" + ("" if std is None else f" ± {std:{style}}")


def first_few(items: Sequence[str], most: int = 4) -> str:
    return listed(items if len(items) <= most + 1 else [*items[:most], f"{len(items) - most:,} more"])


def listed(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"


def in_seconds(steps: int, summary: Summary) -> str:
    """What follows a number of steps, if their length is known: " (1.5 s)"."""
    seconds = summary.runs[0].step_seconds
    return f" ({float(f'{steps * seconds:.3g}'):,g} s)" if seconds else ""


def in_steps(count: int, summary: Summary) -> str:
    return f"{count} {'step' if count == 1 else 'steps'}{in_seconds(count, summary)}"
