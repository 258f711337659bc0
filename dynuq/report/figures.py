"""Residual distributions and learning curves. Each figure has a row of panels for each dataset."""

import math
from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dynuq.evaluation.summary import Summary
from dynuq.report.style import colour, labels
from dynuq.report.table import Results

_MOST_COLUMNS = 4
_Z_RANGE = 6.0


def residual_figure(results: Results) -> Figure:
    """|error| on a log scale, as in the β-NLL paper's Figure 6. Seeds and dimensions are pooled."""
    figure, panels = _panels(results, "share of errors")
    bins = {dataset: _log_bins(summaries) for dataset, summaries in results.items()}
    for axes, dataset, summary in panels:
        edges = bins[dataset]
        axes.set(xscale="log", xlabel="|error|", xlim=(edges[0], edges[-1]))
        if rmse := summary.rmse[0]:
            counts, _ = np.histogram(_errors(summary).clip(edges[0], edges[-1]), edges)
            axes.stairs(counts / counts.sum(), edges, fill=True, color=colour(summary.loss))
            axes.axvline(rmse, color="black", linestyle="--", linewidth=1)
            axes.set_xlabel(f"|error|; dashed: RMSE {rmse:.3g}")
    return figure


def standardised_figure(results: Results) -> Figure:
    """Error over predicted σ, which is N(0, 1) if the errors are Gaussian and σ is honest."""
    figure, panels = _panels(results, "density")
    edges = np.linspace(-_Z_RANGE, _Z_RANGE, 98)
    normal = np.exp(-(edges**2) / 2) / math.sqrt(2 * math.pi)
    for axes, _, summary in panels:
        axes.set(yscale="log", ylim=(1e-4, 30), xlim=(-_Z_RANGE, _Z_RANGE), xlabel="error / predicted σ")
        each = [z.ravel() for run in summary.runs if (z := run.evaluation.standardised_residuals) is not None]
        if not each:
            axes.text(0.5, 0.5, "no variance", transform=axes.transAxes, ha="center", color="grey")
            continue
        pooled = np.concatenate(each)
        counts, _ = np.histogram(pooled, edges)
        beyond = f"{1 - counts.sum() / len(pooled):.2%} beyond ±{_Z_RANGE:g}"
        axes.stairs(counts / len(pooled) / np.diff(edges), edges, fill=True, color=colour(summary.loss))
        axes.plot(edges, normal, color="black", linewidth=1, label="N(0, 1)")
        axes.text(
            0.03, 0.96, beyond.replace("% ", "%\n"), transform=axes.transAxes, va="top", fontsize="small"
        )
        axes.legend(loc="upper right", frameon=False, fontsize="small", handlelength=1)
    return figure


def learning_figure(results: Results) -> Figure:
    """Validation scores by epoch: the median over members and seeds, in a band from lowest to highest."""
    figure = Figure(figsize=(10, 3.4 * len(results)), layout="constrained")
    grid = figure.subplots(len(results), 2, squeeze=False)
    for (left, right), (dataset, summaries) in zip(grid, results.items(), strict=True):
        handles, curves, uses = [], [], defaultdict[str, int](int)
        for summary in summaries:
            style = {
                "color": colour(summary.loss),
                "linestyle": ("-", "--", ":", "-.")[uses[summary.loss] % 4],
            }
            uses[summary.loss] += 1
            handles.append(Line2D([], [], **style))  # type: ignore[arg-type]
            _curve(left, summary, "val_rmse", style)
            if curve := _curve(right, summary, "val_ll", style):
                curves.append(curve)
        left.set(xlabel="epoch", ylabel="validation RMSE", yscale="log")
        right.set(xlabel="epoch", ylabel="validation LL")
        if curves:
            # Frame the way from the start to the best. Later plunges to -1000 would flatten it.
            low, high = min(curve[0] for curve in curves), max(map(max, curves))
            margin = max(high - low, 1.0)
            right.set_ylim(low - 0.6 * margin, high + 0.15 * margin)
        for text in left.legend(handles, labels(summaries), frameon=False, fontsize="small").get_texts():
            text.set_parse_math(False)
        for axes in (left, right):
            _dress(axes, dataset)
            axes.locator_params(axis="x", integer=True)
    return figure


def _curve(axes: Axes, summary: Summary, column: str, style: dict) -> list[float]:
    """Draw one score's curve, and return its medians."""
    by_epoch = defaultdict(list)
    for run in summary.runs:
        for record in run.history:
            if math.isfinite(record[column]):
                by_epoch[record["epoch"]].append(record[column])
    if not by_epoch:
        return []
    epochs = sorted(by_epoch)
    low, median, high = np.transpose([np.percentile(by_epoch[epoch], (0, 50, 100)) for epoch in epochs])
    axes.fill_between(epochs, low, high, color=style["color"], alpha=0.15, linewidth=0)
    axes.plot(epochs, median, marker="o" if len(epochs) < 5 else None, **style)
    return median.tolist()


def _errors(summary: Summary) -> np.ndarray:
    return np.abs(np.concatenate([np.empty(0), *(run.evaluation.residuals.ravel() for run in summary.runs)]))


def _log_bins(summaries: list[Summary]) -> np.ndarray:
    """Edges that a dataset's panels share. The smallest errors, zeros among them, fall in the first bin."""
    errors = np.concatenate([_errors(summary) for summary in summaries])
    errors = errors[np.isfinite(errors) & (errors > 0)]
    low, high = (np.quantile(errors, 0.001), errors.max()) if len(errors) else (1.0, 1.0)
    return np.geomspace(low / 2, high * 2, 70)


def _panels(results: Results, ylabel: str) -> tuple[Figure, list[tuple[Axes, str, Summary]]]:
    """A panel for each loss. A dataset's panels share their vertical scale."""
    count = len(next(iter(results.values())))
    columns, rows = min(count, _MOST_COLUMNS), math.ceil(count / _MOST_COLUMNS)
    figure = Figure(figsize=(max(3.0 * columns, 5), 2.8 * rows * len(results)), layout="constrained")
    panels = []
    parts = figure.subfigures(len(results), squeeze=False)[:, 0]
    for part, (dataset, summaries) in zip(parts, results.items(), strict=True):
        part.suptitle(dataset, fontweight="bold", parse_math=False)
        grid = part.subplots(rows, columns, sharey=True, squeeze=False)
        for axes in grid[:, 0]:
            axes.set_ylabel(ylabel)
        for axes in grid.flat[count:]:
            axes.remove()
        for axes, label, summary in zip(grid.flat, labels(summaries), summaries, strict=False):
            _dress(axes, label if summary.runs else f"{label}: diverged")
            panels.append((axes, dataset, summary))
    return figure, panels


def _dress(axes: Axes, title: str) -> None:
    axes.set_title(title.replace(" (", "\n("), fontsize="medium", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
