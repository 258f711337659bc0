"""Whether the uncertainty is honest, and what it earns."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from dynuq.evaluation.summary import Score, comparable, mean_of, ranked
from dynuq.report.figures.sheet import GREY, GUIDE, NewPanel, legend, shortened
from dynuq.report.figures.style import Series, by_strata, with_density
from dynuq.report.words.standing import relative_rmse

# Colours that no loss has, and that differ in lightness. Miscalibration is drawn as the loss that it is.
_TERMS = {
    "reduction": (1, "#BBBBBB"),
    "resolution": (1, "#332288"),
    "miscalibration": (-1, "#882255"),
    "shape": (1, "#DDCC77"),
}
_PIT_BINS = 20
_MOST_DIMENSIONS = 16  # in one panel


def decomposition(new: NewPanel, series: list[Series]) -> None:
    if not (series := with_density(series)):
        return
    terms = {
        each.label: np.array([sign * each.summary.term(name) for name, (sign, _) in _TERMS.items()])
        for each in series
    }
    _stack(new("LL above the baseline", xlabel="nats"), terms)
    summaries = [each.summary for each in series]
    if len(order := ranked(summaries, "ll")) > 1 and comparable(summaries):
        best = series[summaries.index(order[0])].label
        leads = {f"over {label}": terms[best] - own for label, own in terms.items() if label != best}
        _stack(new(f"lead of {best}", xlabel="nats"), leads)


def _stack(axes: Axes, bars: dict[str, np.ndarray]) -> None:
    """Gains pile up to the right of zero, and losses to the left."""
    values, rows = np.nan_to_num([*bars.values()], posinf=0, neginf=0), np.arange(len(bars))
    gains, losses = values.clip(min=0), values.clip(max=0)
    starts = np.where(values < 0, losses.cumsum(1) - losses, gains.cumsum(1) - gains)
    for (name, (_, colour)), widths, lefts in zip(_TERMS.items(), values.T, starts.T, strict=True):
        axes.barh(rows, widths, 0.45, lefts, color=colour, label=name)
    axes.plot(values.sum(1), rows, "D", color="black", markerfacecolor="white", markersize=5)
    for row, (label, own) in enumerate(bars.items()):
        text, place = f"{shortened(label, 32)}: {own.sum():+.2f}", axes.get_yaxis_transform()
        axes.text(0, row - 0.27, text, transform=place, fontsize=7.5, va="bottom", parse_math=False)
    # A model that is wildly overconfident would squeeze everything else into a line.
    right = max(gains.sum(1).max(), 0.01)
    left = losses.sum(1).min()
    axes.set_xlim(max(left, -max(right, 20)) - 0.04 * right, 1.05 * right)
    axes.set(ylim=(len(bars) - 0.6, -0.7 - 0.3 * len(bars)), yticks=[])
    axes.vlines(0 * rows, rows - 0.26, rows + 0.26, color="black", linewidth=0.8)
    axes.spines["left"].set_visible(False)
    legend(axes, "upper center", ncols=2, borderaxespad=0)


def reliability(new: NewPanel, series: list[Series]) -> None:
    levels = np.linspace(0, 1, 101)
    for stratum, scored in by_strata(with_density(series)).items():
        axes = new(f"{stratum} rows", xlabel="level of the central interval", ylabel="share that it holds")
        axes.set(xlim=(0, 1), ylim=(0, 1.02))
        axes.axline((0, 0), slope=1, **GUIDE)
        for each, seeds in scored:
            axes.plot(levels, np.mean([one.reliability(levels) for one in seeds], axis=0), **each.line)
        legend(axes, "lower right")


def pit(new: NewPanel, series: list[Series]) -> None:
    for stratum, scored in by_strata(with_density(series), "all", "moving").items():
        axes = new(f"{stratum} rows", xlabel="predicted chance of a lower outcome", ylabel="density")
        axes.axhline(1, **GUIDE)
        for each, seeds in scored:
            density = np.mean([one.pit_histogram(_PIT_BINS) for one in seeds], axis=0)
            axes.stairs(density, np.linspace(0, 1, _PIT_BINS + 1), linewidth=1.5, **each.line)
        axes.set(xlim=(0, 1), ylim=(0, 1.35 * axes.get_ylim()[1]))
        legend(axes, "upper left")


def sparsification(new: NewPanel, series: list[Series]) -> None:
    if not (series := with_density(series)):
        return
    axes = new(
        "all rows", yscale="log", xlim=(0, 1), xlabel="share dropped", ylabel="RMSE, relative to all rows'"
    )
    for each in series:
        removed, ranking, best = np.mean([one.sparsification for one in each.summary.evaluations()], axis=0)  # type: ignore[arg-type]
        axes.plot(removed, ranking, **each.line)
        axes.plot(removed, best, linewidth=0.6, **each._replace(label="").line)
    legend(axes, "upper right")


def dimensions(new: NewPanel, series: list[Series]) -> None:
    varying = (each.summary.runs[0].evaluation.varying for each in series)
    names = list(dict.fromkeys(name for scores in varying for name in scores.target_names))
    if len(names) < 2:
        return
    for first in range(0, len(names), _MOST_DIMENSIONS):
        shown = names[first : first + _MOST_DIMENSIONS]
        errors = new("error of each dimension", xscale="log", xlabel="RMSE / standard deviation")
        _dots(errors, series, shown, relative_rmse)
        if dense := with_density(series):
            held = new(
                "coverage of each dimension", xlim=(0, 1.02), xlabel="share that the 50% interval holds"
            )
            held.axvline(0.5, **GUIDE)
            _dots(held, dense, shown, lambda one: one.coverage and one.coverage[0.5])


def _dots(axes: Axes, series: list[Series], names: list[str], score: Score) -> None:
    for each, marker in zip(series, cycle("os^Dv<>"), strict=False):
        runs = each.summary.evaluations()
        values = [
            mean_of([one.dimensions[name] for one in runs if name in one.dimensions], score) for name in names
        ]
        axes.plot(values, range(len(names)), marker, color=each.colour, label=each.label, markersize=4)
    for row, name in enumerate(names):
        place = axes.get_yaxis_transform()
        axes.text(
            -0.22, row, shortened(name, 24), transform=place, fontsize=6.5, va="center", parse_math=False
        )
    axes.set(ylim=(len(names) - 0.5, -0.8 - 0.22 * len(names)), yticks=[])
    axes.spines["left"].set_visible(False)
    legend(axes, "upper center", ncols=2, borderaxespad=0, edgecolor=GREY, framealpha=1)
