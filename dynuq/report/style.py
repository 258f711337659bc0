"""What each loss is called and coloured, in every table and figure."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from dynuq.evaluation.summary import Summary

Results = Mapping[str, Sequence[Summary]]
"""For each dataset's name, its table's rows."""

# Okabe and Ito's palette, which is safe for colour-blind readers.
PALETTE = _BLUE, _VERMILION, _GREEN, _PURPLE, _ORANGE = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"
_SKY = "#56B4E9"
_COLOURS = (
    *PALETTE,
    _SKY,
    "#000000",
    "#332288",
    "#882255",
    "#999933",
    "#117733",
    "#888888",
)  # and Paul Tol's

_LOSSES = {
    "nll": ("NLL", _VERMILION),
    "beta-nll": ("β-NLL", _BLUE),
    "mm": ("MM", _GREEN),
    "mse": ("MSE", _PURPLE),
    "faithful": ("Faithful", _ORANGE),
    "crps": ("CRPS", _SKY),
    "mm-unbiased": ("Unbiased MM", "#000000"),
}
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (8, 3)), (0, (4, 1, 1, 1, 1, 1)))


class Series(NamedTuple):
    """A table's row as figures draw it. A loss's first row has that loss's colour, and each other its own."""

    summary: Summary
    label: str
    colour: str
    dashes: Any

    @property
    def line(self) -> dict[str, Any]:
        return {"color": self.colour, "linestyle": self.dashes, "label": self.label}


def series_of(summaries: Sequence[Summary]) -> list[Series]:
    own = [_LOSSES[each.loss][1] if each.loss in _LOSSES else None for each in summaries]
    spare = cycle([colour for colour in _COLOURS if colour not in own])
    uses, series = Counter[str](), []
    for summary, label, colour in zip(summaries, labels(summaries), own, strict=True):
        colour = colour if colour and not uses[colour] else next(spare)
        series.append(Series(summary, label, colour, _DASHES[uses[colour] % len(_DASHES)]))
        uses[colour] += 1
    return series


def loss_name(loss: str) -> str:
    """A user's `module:function` goes by the function's name."""
    return _LOSSES[loss][0] if loss in _LOSSES else re.sub(r"^[\w.]+:<?(\w+)>?$", r"\1", loss)


def loss_label(spelling: str) -> str:
    """Of a loss as `--loss` takes it."""
    loss, _, beta = spelling.partition(":")
    return f"{loss_name(loss)} {beta}".strip() if loss == "beta-nll" else loss_name(spelling)


def run_names(summary: Summary, folder: str = "") -> str:
    """With a `folder` that is left out, they are as short as a legend needs them."""
    names = [run.name for run in summary.runs]
    if folder:
        names = [name.removeprefix(folder).removesuffix(".safetensors") for name in names]
    return ", ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1} more"


def labels(summaries: Sequence[Summary]) -> list[str]:
    """The user's names, or else each summary's loss, with its runs where that would not tell two apart."""
    networks = [each.runs[0].config.get("network") if each.runs else None for each in summaries]
    plain = [
        each.name
        or loss_name(each.loss)
        + (f" {each.beta:g}" if each.beta else "")
        + (f" with {loss_name(network)}" if network and len({*networks}) > 1 else "")
        + " recalibrated" * each.recalibrated
        for each, network in zip(summaries, networks, strict=True)
    ]
    names = [run.name for each in summaries for run in each.runs]
    folders = (f"{folder}/" for folder in PurePosixPath(names[0] if names else "").parents)
    folder = next((each for each in folders if all(name.startswith(each) for name in names)), "./")
    return [
        label if plain.count(label) == 1 else f"{label} ({run_names(summary, folder)})"
        for label, summary in zip(plain, summaries, strict=True)
    ]
