"""What a planner meets: long rollouts, and states that the data's policy never reached."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from dynuq.evaluation.baselines import NAMES
from dynuq.report.figures.sheet import GUIDE, NewPanel, legend
from dynuq.report.figures.style import Series
from dynuq.report.words.reach import TRUSTED_ERROR, share_of_travel
from dynuq.report.words.standing import all_rollouts, by_accuracy, judged_rollouts, seeds_mean, which_rollouts

_MOST_COLUMNS = 48
_MOST_SHARE = 2.0  # a model that blows up would flatten the others


def rollouts(new: NewPanel, series: list[Series]) -> None:
    """Of the rollouts that the verdict and the findings speak of."""
    if not (known := [(each, runs) for each in series if (runs := judged_rollouts(each.summary))]):
        return
    first, first_runs = known[0]
    where, xlabel = which_rollouts(first.summary, first_runs), _steps_label(first)
    errors = new(f"error{where}", yscale="log", xlabel=xlabel, ylabel="RMSE of the median")
    held = new(f"coverage{where}", ylim=(0, 1.02), xlabel=xlabel, ylabel="share that the 90% interval holds")
    held.axhline(0.9, **GUIDE)
    shares = new(f"columns weighed alike\n{where.strip()}", xlabel=xlabel, ylabel="error / that of no change")
    shares.axhline(TRUSTED_ERROR, label="limit of trust", **GUIDE)
    for each, runs in known:
        errors.plot(*_by_step([run.rmse for run in runs]), ".", markersize=3, **each.line)
        held.plot(*_by_step([run.coverage[0.9] for run in runs]), ".", markersize=3, **each.line)
        shares.plot(*_by_step([share_of_travel(run) for run in runs]), ".", markersize=3, **each.line)
    shares.set_ylim(0, min(shares.get_ylim()[1] * 1.1, _MOST_SHARE))
    # While the object still rests, no change is all but exact, and would stretch the axis over many decades.
    low = errors.get_ylim()[0]
    for name, dashes in zip(NAMES, ("-", "--", ":"), strict=True):
        steps, own = _by_step([run.baseline_rmse(name) for run in first_runs])
        if (shown := own > 0).any():
            errors.plot(steps[shown], own[shown], dashes, label=NAMES[name].lower(), **GUIDE)
    errors.set_ylim(bottom=max(errors.get_ylim()[0], low / 10))
    for axes in (errors, held, shares):
        legend(axes, "best")


def free_runs(new: NewPanel, series: list[Series]) -> None:
    """Of the most accurate model's first seed. A column is left out if both it and the model stand still."""
    simulating = {each.summary: each for each in series if each.summary.runs[0].traces}
    if not (order := by_accuracy(list(simulating))):
        return
    best, traces = simulating[order[0]], order[0].runs[0].traces
    assert traces
    steps = 1 + np.arange(traces.actual[..., 0].size).reshape(traces.actual.shape[:2])
    varies = np.ptp([traces.actual, traces.mean], axis=(0, 1, 2)) != 0
    for place, column in enumerate(np.flatnonzero(varies | ~varies.any())[:_MOST_COLUMNS]):
        axes = new(traces.names[column], xlabel=_steps_label(best))
        actual, mean, low, high = (values[..., column] for values in traces[1:])
        axes.plot(steps.ravel(), actual.ravel(), color="black", linewidth=0.7, label="recorded")
        means = axes.plot(steps.T, mean.T, color=best.colour, linewidth=1)
        bands = [
            axes.fill_between(*own, color=best.colour, alpha=0.3, linewidth=0)
            for own in zip(steps, low, high, strict=True)
        ]
        axes.ticklabel_format(axis="y", scilimits=(-2, 4))
        if place == 0:
            means[0].set_label(best.label)
            bands[0].set_label("its 90% band")
            legend(axes, "best")


def fans(new: NewPanel, series: list[Series]) -> None:
    for each in series:
        for run in all_rollouts(each.summary)[:1]:
            travel = np.nanmax(np.abs(run.actual), axis=1)  # [starts, D]
            travel /= np.where(travel.any(0), travel.max(0), 1)
            order = np.argsort(travel.max(1))
            travelling = order[travel.max(1)[order] >= 0.05 * travel.max()]
            start = travelling[len(travelling) // 2]
            d = travel[start].argmax()
            steps = np.isfinite(run.actual[start, :, d])
            actual, quantiles = run.actual[start, steps, d], run.quantiles[start, steps, d].T
            axes = new(each.label, xlabel=_steps_label(each), ylabel=f"change of {run.target_names[d]}")
            _fan(axes, each.colour, quantiles, actual)
            axes = new(each.label, xlabel=_steps_label(each), ylabel="the same, less what happened")
            _fan(axes, each.colour, quantiles - actual, 0 * actual)


def _fan(axes: Axes, colour: str, quantiles: np.ndarray, actual: np.ndarray) -> None:
    steps, (lowest, low, median, high, highest) = np.arange(1, len(actual) + 1), quantiles
    for band in ((lowest, highest), (low, high)):
        axes.fill_between(steps, *band, color=colour, alpha=0.25, linewidth=0)
    axes.plot(steps, median, color=colour, linewidth=1)
    axes.plot(steps, actual, ".-", color="black", linewidth=0.8, markersize=2)
    axes.ticklabel_format(axis="y", scilimits=(-1, 3))


def shift(new: NewPanel, series: list[Series]) -> None:
    shifts = [[run.shift for run in each.summary.runs if run.shift] for each in series]
    if not any(shifts):
        return
    axes = new("ROC curve", xlabel="familiar rows flagged", ylabel="other rows flagged")
    axes.set(xlim=(-0.02, 1), ylim=(0, 1.02))
    axes.axline((0, 0), slope=1, **GUIDE)
    alarms = np.linspace(0, 1, 201)
    for each, runs in zip(series, shifts, strict=True):
        if not runs:
            continue
        detected = np.mean([np.interp(alarms, run.false_alarms, run.detected) for run in runs], axis=0)
        auroc = np.mean([run.auroc for run in runs])
        axes.plot(alarms, detected, **each._replace(label=f"{each.label}: AUROC {auroc:.2f}").line)
    legend(axes, "lower right")


def _steps_label(series: Series) -> str:
    seconds = series.summary.runs[0].step_seconds
    return f"steps of {seconds:.3g} s" if seconds else "steps"


def _by_step(curves: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    mean = seeds_mean(curves)
    return np.arange(1, len(mean) + 1), mean
