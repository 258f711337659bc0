"""The colour and the dashes of each row of a table, in every figure."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import cycle
from typing import Any, NamedTuple

from dynuq.evaluation import Evaluation
from dynuq.evaluation.summary import Summary
from dynuq.report.words.names import labels

# Okabe and Ito's palette, which is safe for colour-blind readers, and then Paul Tol's.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00")
_COLOURS = (*PALETTE, "#56B4E9", "#000000", "#332288", "#882255", "#999933", "#117733", "#888888")
_LOSSES = ("beta-nll", "nll", "mm", "mse", "faithful", "crps", "mm-unbiased")  # in the order of their colours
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
    own = [_COLOURS[_LOSSES.index(each.loss)] if each.loss in _LOSSES else None for each in summaries]
    spare = cycle([colour for colour in _COLOURS if colour not in own])
    uses, series = Counter[str](), []
    for (summary, label), colour in zip(labels(summaries).items(), own, strict=True):
        colour = colour if colour and not uses[colour] else next(spare)
        series.append(Series(summary, label, colour, _DASHES[uses[colour] % len(_DASHES)]))
        uses[colour] += 1
    return series


def with_density(series: Sequence[Series]) -> list[Series]:
    return [each for each in series if each.summary.has_density]


def by_strata(series: Sequence[Series], *only: str) -> dict[str, list[tuple[Series, list[Evaluation]]]]:
    """For "all" rows and for each stratum, or `only` these: each series with its seeds' scores."""
    found = defaultdict(list)
    for each in series:
        seeds = each.summary.evaluations()
        found["all"].append((each, seeds))
        for name in dict.fromkeys(name for seed in seeds for name in seed.strata):
            found[name].append((each, each.summary.evaluations(name)))
    return {name: own for name, own in found.items() if not only or name in only}
