"""Agents' returns and successes against the real steps they took."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from dynuq.report.figures.style import PALETTE

Curve = Sequence[Mapping[str, Any]]
"""Records with `real_steps`, `return` and, where the environment tells, `success`."""


class LearningCurves(NamedTuple):
    """Of one seed: a record for each training episode, and one for each evaluation."""

    episodes: Curve
    evaluations: Curve


def learning_figure(title: str, agents: Mapping[str, Sequence[LearningCurves]]) -> Figure:
    """The evaluations beside the training episodes."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    draw_evaluations(left, {name: [each.evaluations for each in seeds] for name, seeds in agents.items()})
    draw_returns(right, {name: [each.episodes for each in seeds] for name, seeds in agents.items()})
    figure.suptitle(title, parse_math=False)
    return figure


def draw_evaluations(axes: Axes, agents: Mapping[str, Sequence[Curve]]) -> None:
    """Each agent's mean over its seeds, in a band from the worst seed to the best."""
    records = [record for seeds in agents.values() for curve in seeds for record in curve]
    score = "success" if all(record.get("success") is not None for record in records) else "return"
    for (name, seeds), colour in zip(agents.items(), cycle(PALETTE)):
        by_steps = [{record["real_steps"]: record[score] for record in curve} for curve in seeds]
        steps = sorted(set.intersection(*map(set, by_steps)))
        values = np.array([[each[step] for step in steps] for each in by_steps])
        axes.plot(steps, values.mean(0), "o-", color=colour, markersize=4, label=name, clip_on=False)
        if len(seeds) > 1:
            axes.fill_between(steps, values.min(0), values.max(0), color=colour, alpha=0.2, linewidth=0)
    if score == "success":
        axes.set_ylim(0, 1)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    _label(axes, f"{score} without exploration")


def draw_returns(axes: Axes, agents: Mapping[str, Sequence[Curve]]) -> None:
    """A line for each of each agent's seeds. Episodes that end together are averaged."""
    for (name, seeds), colour in zip(agents.items(), cycle(PALETTE)):
        for seed, curve in enumerate(seeds):
            steps, place = np.unique([record["real_steps"] for record in curve], return_inverse=True)
            returns = np.bincount(place, [record["return"] for record in curve]) / np.bincount(place)
            axes.plot(
                steps, returns, ".-", color=colour, alpha=0.8, linewidth=1, label=None if seed else name
            )
    _label(axes, "return of the training episodes")


def _label(axes: Axes, measure: str) -> None:
    axes.set(xlabel="real steps", ylabel=measure, xlim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    for text in axes.legend(frameon=False).get_texts():
        text.set_parse_math(False)
