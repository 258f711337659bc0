"""What a planner meets: long rollouts, and states that the data's policy never reached."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from dynuq.evaluation import RolloutScores
from dynuq.evaluation.baselines import NAMES
from dynuq.report.figures.sheet import GUIDE, NewPanel, legend
from dynuq.report.style import Series

_MOST_COLUMNS = 48


def rollouts(new: NewPanel, series: list[Series]) -> None:
    if not (known := [(each, runs) for each in series if (runs := _rollouts(each))]):
        return
    errors = new("error", yscale="log", xlabel="steps", ylabel="RMSE of the median")
    held = new("coverage", ylim=(0, 1.02), xlabel="steps", ylabel="share that the 90% interval holds")
    held.axhline(0.9, **GUIDE)
    for each, runs in known:
        errors.plot(*_by_step([run.rmse for run in runs]), ".", markersize=3, **each.line)
        held.plot(*_by_step([run.coverage[0.9] for run in runs]), ".", markersize=3, **each.line)
    steps, unchanged = _by_step([run.unchanged_rmse for run in known[0][1]])
    # While the object still rests, no change is all but exact, and would stretch the axis over many decades.
    low = errors.get_ylim()[0]
    errors.plot(steps[unchanged > 0], unchanged[unchanged > 0], label="no change", **GUIDE)
    bottom, top = max(errors.get_ylim()[0], low / 3), errors.get_ylim()[1]  # a linear model may blow up
    for name, dashes in (("linear", "--"), ("linear_history", ":")):
        steps, own = _by_step([run.baseline_rmse(name) for run in known[0][1]])
        if (shown := (own > 0) & (own < 1e30)).any():
            errors.plot(steps[shown], own[shown], dashes, label=NAMES[name].lower(), **GUIDE)
    errors.set_ylim(bottom, top)
    legend(errors, "best")
    legend(held, "lower left")


def free_runs(new: NewPanel, series: list[Series]) -> None:
    """Of the most accurate model's first seed."""
    simulating = [each for each in series if each.summary.runs[0].traces]
    for each in sorted(simulating, key=lambda own: own.summary.rmse[0] or 0.0)[:1]:
        traces = each.summary.runs[0].traces
        assert traces
        steps = 1 + np.arange(traces.actual[..., 0].size).reshape(traces.actual.shape[:2])
        for column, name in enumerate(traces.names[:_MOST_COLUMNS]):
            axes = new(each.label, xlabel="steps", ylabel=name)
            actual, mean, low, high = (values[..., column] for values in traces[1:])
            for own in zip(steps, low, high, strict=True):
                axes.fill_between(*own, color=each.colour, alpha=0.3, linewidth=0)
            axes.plot(steps.ravel(), actual.ravel(), color="black", linewidth=0.7)
            axes.plot(steps.T, mean.T, color=each.colour, linewidth=1)
            axes.ticklabel_format(axis="y", scilimits=(-2, 4), useOffset=False)


def fans(new: NewPanel, series: list[Series]) -> None:
    for each in series:
        for run in _rollouts(each)[:1]:
            travel = np.nanmax(np.abs(run.actual), axis=1)  # [starts, D]
            order = np.argsort(travel.max(1))
            travelling = order[travel.max(1)[order] >= 0.05 * travel.max()]
            start = travelling[len(travelling) // 2]
            d = travel[start].argmax()
            steps = np.isfinite(run.actual[start, :, d])
            actual, quantiles = run.actual[start, steps, d], run.quantiles[start, steps, d].T
            axes = new(each.label, xlabel="steps", ylabel=f"change of {run.target_names[d]}")
            _fan(axes, each.colour, quantiles, actual)
            axes = new(each.label, xlabel="steps", ylabel="the same, less what happened")
            _fan(axes, each.colour, quantiles - actual, 0 * actual)


def _fan(axes: Axes, colour: str, quantiles: np.ndarray, actual: np.ndarray) -> None:
    steps, (lowest, low, median, high, highest) = np.arange(1, len(actual) + 1), quantiles
    for band in ((lowest, highest), (low, high)):
        axes.fill_between(steps, *band, color=colour, alpha=0.25, linewidth=0)
    axes.plot(steps, median, color=colour, linewidth=1)
    axes.plot(steps, actual, ".-", color="black", linewidth=0.8, markersize=2)
    axes.ticklabel_format(axis="y", scilimits=(-1, 3))


def shift(new: NewPanel, series: list[Series]) -> None:
    known = [
        (each, runs) for each in series if (runs := [run.shift for run in each.summary.runs if run.shift])
    ]
    if not known:
        return
    axes = new(
        "ROC curve",
        xlim=(-0.02, 1),
        ylim=(0, 1.02),
        xlabel="familiar rows flagged",
        ylabel="other rows flagged",
    )
    axes.axline((0, 0), slope=1, **GUIDE)
    alarms = np.linspace(0, 1, 201)
    for each, runs in known:
        detected = np.mean([np.interp(alarms, run.false_alarms, run.detected) for run in runs], axis=0)
        auroc = np.mean([run.auroc for run in runs])
        axes.plot(alarms, detected, **each._replace(label=f"{each.label}: AUROC {auroc:.2f}").line)
    legend(axes, "lower right")


def _rollouts(series: Series) -> list[RolloutScores]:
    return [run.rollouts for run in series.summary.runs if run.rollouts]


def _by_step(curves: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The seeds' mean, as far as all of them go."""
    steps = min(map(len, curves))
    return np.arange(1, steps + 1), np.mean([curve[:steps] for curve in curves], axis=0)
