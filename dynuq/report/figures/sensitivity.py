"""How a sweep's scores spread for each value of each setting, as in the β-NLL paper's Figure 9."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from dynuq.evaluation.trial import Trial
from dynuq.report.figures.sheet import GREY, Sheet, shortened
from dynuq.report.figures.style import PALETTE
from dynuq.report.words.names import loss_label

_NOTE: dict = {"ha": "center", "va": "top", "fontsize": 6, "color": PALETTE[1]}
_LL_SHOWN = 3.0  # interquartile ranges below the lower quartile; one exploded run would flatten the rest


def sensitivity(trials: Sequence[Trial]) -> Sheet:
    values = {name: [str(trial.settings[name]) for trial in trials] for name in trials[0].settings}
    varied = [name for name in values if len(set(values[name])) > 1 and name != "seed"] or [*values][:1]
    sheet = Sheet()
    for name in sorted(varied, key=lambda name: name != "loss"):
        failed = Counter(value for value, trial in zip(values[name], trials, strict=True) if trial.error)
        for score in ("rmse", "ll"):
            groups: dict[str, list[float]] = {value: [] for value in values[name]}
            for value, trial in zip(values[name], trials, strict=True):
                groups[value] += [] if (found := getattr(trial, score)) is None else [found]
            axes = sheet.panel("", f"{score.upper()} by {name}", ylabel=f"validation {score.upper()}")
            _spread(axes, list(groups.values()), score)
            labels = [shortened(loss_label(each) if name == "loss" else each, 12) for each in groups]
            slant: dict = {"rotation": 30, "ha": "right"} if max(map(len, labels)) * len(labels) > 32 else {}
            for place, value in enumerate(groups):
                if count := failed[value]:
                    axes.text(place, 1, f"{count} failed", transform=axes.get_xaxis_transform(), **_NOTE)
            axes.set_xticks(range(len(groups)), labels, parse_math=False, **slant)
    return sheet


def _spread(axes: Axes, groups: list[list[float]], score: str) -> None:
    """A box of the quartiles under a dot for each run."""
    everything, lowest = np.concatenate(groups), -np.inf
    if score == "rmse" and everything.size and everything.min() > 0:
        axes.set_yscale("log")
    elif score == "ll" and everything.size:
        lower, upper = np.quantile(everything, [0.25, 0.75])
        lowest = lower - _LL_SHOWN * max(upper - lower, 1)
    for place, own in enumerate(map(np.array, groups)):
        if not own.size:
            continue
        shown, across = own.clip(min=lowest), place + np.linspace(-0.2, 0.2, own.size + 2)[1:-1]
        lines: dict = {"boxprops": {"color": GREY}, "medianprops": {"color": "black"}}
        axes.boxplot(shown, positions=[place], widths=0.6, whis=0, showcaps=False, showfliers=False, **lines)
        axes.plot(across[own >= lowest], shown[own >= lowest], ".", color=PALETTE[0], alpha=0.6)
        axes.plot(across[own < lowest], shown[own < lowest], "v", color=PALETTE[1], markersize=4)
    if (everything < lowest).any():
        axes.set_title(f"{axes.get_title()}\n▼ lies lower still", fontsize=9, y=1, parse_math=False)
    axes.margins(y=0.1)
    axes.set_xlim(-0.6, len(groups) - 0.4)
