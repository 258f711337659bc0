"""What a report opens with: how accurate the best model is, how far it can be trusted, and what to try."""

import math
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from dynuq.evaluation.summary import Summary, comparable, mean_of, ranked
from dynuq.report.findings import binomial_interval, interval_verdict, judged_stratum, listed
from dynuq.report.style import Results, labels
from dynuq.report.table import number

_NO_BETTER = 0.9  # of a baseline's RMSE
_TRUSTED_ERROR = 0.5  # of the RMSE of assuming no change
_TRUSTED_COVERAGE, _CLEARLY_UNDER = 0.75, 0.85  # of the 90% band, and of the upper end of its error bar
_LASTING = 5  # steps over which coverage is averaged, so that one dip among many does not count
_LEAST_ROLLOUTS = 20
_OVERFITS = 1.5  # the validation RMSE over the training RMSE
_PERSISTENT, _ALTERNATING = 0.3, -0.2  # autocorrelations of the residuals
_BASELINES = {
    "no_change": "assuming no change",
    "linear": "a linear model",
    "linear_history": "a linear model with history",
}


class Reach(NamedTuple):
    """How many steps can be trusted, of how many that were judged, and what goes wrong after them."""

    trusted: int
    judged: int
    failure: str


def verdicts(results: Results) -> dict[str, list[str]]:
    """For each dataset, of its most accurate model. Where they do not compare, of each."""
    sentences = {}
    for dataset, summaries in results.items():
        names, order = dict(zip(summaries, labels(summaries), strict=True)), ranked(summaries, "rmse")
        sentences[dataset] = [
            sentence
            for each in (order[:1] if comparable(order) else order)
            for sentence in _verdict(each, names[each] if len(summaries) > 1 else "The model")
        ]
    return sentences


def _verdict(summary: Summary, name: str) -> list[str]:
    advice = " ".join(_advice(summary))
    return [_accuracy(summary, name), _trust(summary), f"What to try next: {advice[0].lower()}{advice[1:]}"]


def _share_of(summary: Summary, baseline: str) -> float:
    """The RMSE as a share of the baseline's. NaN if that is unknown or zero."""
    theirs = mean_of(summary.evaluations(), lambda one: one.baselines.get(baseline))
    return (summary.rmse[0] or 0.0) / theirs if theirs else math.nan


def _accuracy(summary: Summary, name: str) -> str:
    shares = [
        f"{_as_share(share)} that of {words}"
        for baseline, words in _BASELINES.items()
        if math.isfinite(share := _share_of(summary, baseline))
    ]
    against = f", which is {listed(shares)}" if shares else ""
    return f"{name} has an RMSE of {number(summary.rmse[0], 3)} one step ahead{against}."


def _as_share(share: float) -> str:
    return f"{number(share, 2)} times" if share >= 2 else f"{share:.{0 if share >= 0.02 else 2}%} of"


def reach(summary: Summary) -> Reach | None:
    """It is judged where the object moves, on the seeds' mean. None without enough rollouts."""
    runs = [run.rollouts.moving or run.rollouts for run in summary.runs if run.rollouts]
    steps = min((len(run.n) for run in runs), default=0)

    def mean(curves: Sequence[np.ndarray]) -> np.ndarray:
        return np.mean([curve[:steps] for curve in curves], axis=0)

    if not runs or not (enough := (counts := mean([run.n for run in runs])) >= _LEAST_ROLLOUTS).any():
        return None
    errors, unchanged = mean([run.rmse for run in runs]), mean([run.unchanged_rmse for run in runs])
    wrong = enough & ~(errors <= _TRUSTED_ERROR * unchanged)
    each = mean([run.coverage[0.9] for run in runs])
    held = np.array([each[step : step + _LASTING].mean() for step in range(steps)])
    most = np.array(
        [binomial_interval(share, max(count, 1))[1] for share, count in zip(held, counts, strict=True)]
    )
    narrow = enough & (held < _TRUSTED_COVERAGE) & (most < _CLEARLY_UNDER) & summary.has_density
    judged = int(np.flatnonzero(enough)[-1]) + 1
    if not (wrong | narrow).any():
        return Reach(judged, judged, "")
    first = int((wrong | narrow).argmax())
    return Reach(
        first,
        judged,
        "its error is over half that of assuming no change"
        if wrong[first]
        else f"its 90% bands hold under {_TRUSTED_COVERAGE:.0%} of the outcomes",
    )


def _trust(summary: Summary) -> str:
    if not any(run.rollouts for run in summary.runs):
        return "It predicts only a part of the state, so it cannot look further than one step."
    if (found := reach(summary)) is None:
        return "There are too few transitions here to say how far ahead it can be trusted."
    if found.trusted == 0:
        return f"It should not be trusted for planning: even after one step, {found.failure}."
    steps = f"{found.trusted} step{'s' * (found.trusted > 1)}"
    if found.failure:
        return f"It can be trusted for about {steps}. After that, {found.failure}."
    bands = ", and its 90% bands hold most outcomes" * summary.has_density
    return (
        f"It can be trusted for {steps}, which is as far as could be checked: its error stays under half "
        f"that of assuming no change{bands}."
    )


def _advice(summary: Summary) -> Iterator[str]:
    """The most pressing comes first."""
    if not summary.has_density:
        yield "Train with --loss beta-nll, since this model has no uncertainty."
    elif (verdict := interval_verdict(summary, judged_stratum([summary]))) in ("too wide", "too narrow"):
        remedy = "on validation data that is like these rows" if summary.recalibrated else "to repair them"
        yield f"Its intervals are {verdict}, so run `dynuq calibrate` {remedy}."
    if summary.runs[0].config.get("search"):
        yield "For more accuracy, record more data or raise --effort."
    elif suggestion := _of_time(summary):
        yield suggestion
    elif _share_of(summary, "no_change") > _NO_BETTER:
        yield "It has learned next to nothing. Train for longer, and check that each action is in its row."
    elif _overfits(summary):
        yield "Collect more data, since it is much more accurate on its training rows than on others."
    elif _share_of(summary, "linear") > _NO_BETTER:
        yield (
            "A linear model does as well. If longer training (--effort 3) does not change that, then the "
            "system is linear, or the rest is noise, or the observation lacks a part of the state."
        )
    elif summary.runs[0].config.get("head") == "gaussian" and summary.loss in ("nll", "beta-nll"):
        yield "For more accuracy, train with --preset best, which takes several times as long."
    else:
        yield "For more accuracy, collect more data or raise --effort."


def _of_time(summary: Summary) -> str | None:
    """What the residuals of consecutive steps suggest.

    Errors on a simulator's data persist too, but only because they are a smooth function of its state.
    """
    run = summary.runs[0]
    known = {name: own for name, own in run.evaluation.varying.autocorrelation.items() if math.isfinite(own)}
    beyond = 3 / math.sqrt(run.evaluation.n)  # what chance gives
    past_helps = _share_of(summary, "linear_history") > max(1, _share_of(summary, "linear") / _NO_BETTER)
    longer = f"{'a longer ' * bool(run.config.get('history'))}--history"
    if run.is_log and known:
        lowest, highest = min(known, key=known.__getitem__), max(known, key=known.__getitem__)
        if known[lowest] < min(_ALTERNATING, -beyond) and not run.config.get("unroll"):
            return (
                f"The errors of {lowest} alternate (autocorrelation {known[lowest]:.2f}), as sensor noise "
                "does. Try a longer step (convert --every N), and --preset logs."
            )
        if known[highest] > max(_PERSISTENT, beyond):
            return (
                f"The errors of {highest} persist (autocorrelation {known[highest]:.2f}), as hidden state "
                f"or a delay would make them. Try {longer}, or --preset logs."
            )
    return f"A linear model with history does better. Try {longer}, or --preset logs." if past_helps else None


def _overfits(summary: Summary) -> bool:
    last = [record for run in summary.runs for record in run.history[-run.members :]]
    return bool(last) and median(each["val_rmse"] - _OVERFITS * each["train_rmse"] for each in last) > 0
