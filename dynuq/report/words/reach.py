"""The horizons at which a model can be trusted."""

from typing import NamedTuple

import numpy as np

from dynuq.evaluation import RolloutScores
from dynuq.evaluation.baselines import share_of
from dynuq.evaluation.summary import Summary
from dynuq.report.words.coverage import binomial_interval
from dynuq.report.words.standing import has_enough, judged_rollouts, seeds_mean

TRUSTED_ERROR = 0.5  # of the error of assuming no change

_TRUSTED_COVERAGE, _CLEARLY_UNDER = 0.75, 0.85  # of the 90% band, and of the upper end of its error bar
_LASTING = 5  # steps over which coverage is averaged, so that one dip among many does not count


class Reach(NamedTuple):
    """The longest range of steps that can be trusted, and what goes wrong before and after it, if anything.

    Where no step can be trusted, `steps` is empty and `after` says why.
    """

    steps: range
    before: str
    after: str


def share_of_travel(run: RolloutScores) -> np.ndarray:
    """[H]: the error as a share of that of assuming no change.

    A system that swings is back where it began after a period, and the model has not become worse by that.
    So the latter error counts as no less than its root mean square over the steps so far.
    """
    unchanged, steps = run.baselines["no_change"], np.arange(1, len(run.n) + 1)[:, None]
    travel = np.maximum(unchanged, np.sqrt(np.nancumsum(unchanged**2, axis=0) / steps))
    return share_of(run.dimension_rmse, travel, travel, run.usual_change)


def reach(summary: Summary) -> Reach | None:
    """Of the seeds' mean. None without enough rollouts.

    The range need not begin at the first step: there, a sensor's noise may be larger than the change.
    """
    if not (runs := judged_rollouts(summary)) or not (enough := has_enough(runs)).any():
        return None
    judged = int(np.flatnonzero(enough)[-1]) + 1
    wrong = enough & (seeds_mean([share_of_travel(run) for run in runs]) > TRUSTED_ERROR)
    narrow = enough & _too_narrow(runs) & summary.has_density
    failures = {
        int(step) + 1: "its error is over half that of assuming no change"
        if wrong[step]
        else f"its 90% bands hold under {_TRUSTED_COVERAGE:.0%} of the outcomes"
        for step in np.flatnonzero(wrong | narrow)
    }
    ranges = [range(low + 1, high) for low, high in zip([0, *failures], [*failures, judged + 1], strict=True)]
    best = max(ranges, key=lambda steps: enough[steps.start - 1 : steps.stop - 1].sum())
    if not enough[best.start - 1 : best.stop - 1].any():
        return Reach(range(0), "", " or ".join(dict.fromkeys(failures.values())))
    return Reach(best, failures.get(best.start - 1, ""), failures.get(best.stop, ""))


def _too_narrow(runs: list[RolloutScores]) -> np.ndarray:
    each, counts = seeds_mean([run.coverage[0.9] for run in runs]), seeds_mean([run.n for run in runs])
    held = np.array([each[step : step + _LASTING].mean() for step in range(len(each))])
    most = [binomial_interval(share, max(count, 1))[1] for share, count in zip(held, counts, strict=True)]
    return (held < _TRUSTED_COVERAGE) & (np.array(most) < _CLEARLY_UNDER)
