"""Validation scores by epoch."""

import math
from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes

from dynuq.report.figures.sheet import NewPanel, legend
from dynuq.report.figures.style import Series


def curves(new: NewPanel, series: list[Series]) -> None:
    for column, name, scale, corner in (
        ("val_rmse", "RMSE", "log", "upper right"),
        ("val_ll", "LL", "linear", "lower right"),
    ):
        known = [(each, scores) for each in series if (scores := _by_epoch(each, column))]
        if not known:
            continue
        axes = new(f"validation {name}", xlabel="epoch", yscale=scale)
        medians = [_band(axes, *each) for each in known]
        if scale == "linear":
            # Frame the best start and every curve's peak. One plunge to -1000 would flatten the rest.
            peaks = [max(curve) for curve in medians]
            low, high = min(max(curve[0] for curve in medians), *peaks), max(peaks)
            margin = max(high - low, 1.0)
            axes.set_ylim(low - 0.6 * margin, high + 0.15 * margin)
        axes.locator_params(axis="x", integer=True)
        legend(axes, corner)


def _by_epoch(series: Series, column: str) -> dict[float, list[float]]:
    scores = defaultdict(list)
    for run in series.summary.runs:
        for record in run.history:
            if math.isfinite(record[column]):
                scores[record["epoch"]].append(record[column])
    return dict(sorted(scores.items()))


def _band(axes: Axes, series: Series, scores: dict[float, list[float]]) -> np.ndarray:
    """Returns the medians."""
    low, median, high = np.transpose([np.percentile(each, (0, 50, 100)) for each in scores.values()])
    axes.fill_between(list(scores), low, high, color=series.colour, alpha=0.15, linewidth=0)
    axes.plot(list(scores), median, marker="o" if len(scores) < 5 else None, **series.line)
    return median
