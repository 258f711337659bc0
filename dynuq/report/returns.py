"""Agents' returns against the real steps they took."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from dynuq.report.style import PALETTE

Curve = Sequence[Mapping[str, Any]]
"""One record an episode, with `real_steps` and `return`."""


def return_figure(title: str, agents: Mapping[str, Sequence[Curve]]) -> Figure:
    """A line for each of each agent's seeds."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for (name, curves), colour in zip(agents.items(), PALETTE, strict=False):
        for seed, curve in enumerate(curves):
            steps, returns = ([record[key] for record in curve] for key in ("real_steps", "return"))
            axes.plot(
                steps, returns, ".-", color=colour, alpha=0.8, linewidth=1, label=None if seed else name
            )
    axes.set(xlabel="real steps", ylabel="return of each training episode")
    axes.set_title(title, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure
