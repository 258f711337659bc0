"""Whether a model's intervals hold as many outcomes as they claim."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from dynuq.evaluation import RolloutScores, bootstrap
from dynuq.evaluation.coverage import LEVELS
from dynuq.evaluation.summary import Summary, mean_coverage

TOLERANCE = 0.05  # a smaller gap is not worth a remark


class Coverage(NamedTuple):
    """`held` is the share of outcomes inside the interval of each level."""

    verdict: str
    held: list[float]


def judged_stratum(summaries: Sequence[Summary]) -> str | None:
    """Intervals are judged where the object moves, since at rest the variance floor widens them."""
    return "moving" if all(each.evaluations("moving") for each in summaries) else None


def one_step_coverage(summary: Summary, stratum: str | None) -> Coverage:
    held = [mean_coverage(summary.evaluations(stratum), level) for level in LEVELS]
    bars = [bootstrap.interval(summary.replicates(f"coverage_{level}", stratum)) for level in LEVELS]
    return _judged(held, bars)


def rollout_coverage(runs: Sequence[RolloutScores], steps: int) -> Coverage:
    held = [fmean(run.coverage[level][steps - 1] for run in runs) for level in LEVELS]
    count = max(min(run.n[steps - 1] for run in runs), 1)
    return _judged(held, [binomial_interval(share, count) for share in held])


def _judged(held: list[float], bars: Sequence[tuple[float, float]]) -> Coverage:
    """A gap between level and coverage counts if it is beyond both the tolerance and the error bars."""
    gaps, (low, high) = np.subtract(held, LEVELS), np.transpose(bars)
    wide = ((gaps > TOLERANCE) & (low > LEVELS)).any()
    narrow = ((gaps < -TOLERANCE) & (high < LEVELS)).any()
    if wide and narrow:
        return Coverage("of the wrong shape", held)
    if wide or narrow:
        return Coverage("too wide" if wide else "too narrow", held)
    close = (np.abs(gaps) <= TOLERANCE).all()
    return Coverage("about right" if close else "off, but within their wide error bars", held)


def binomial_interval(share: float, count: float) -> tuple[float, float]:
    """Wilson's, of 95%. It takes a rollout's dimensions for one observation, so it errs on the wide side."""
    weight = 1.96**2 / count
    half = math.sqrt(weight * max(share * (1 - share), 0) + weight**2 / 4)
    return (share + weight / 2 - half) / (1 + weight), (share + weight / 2 + half) / (1 + weight)
