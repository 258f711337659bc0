"""What to try next with a model, by the likeliest cause of its errors."""

import math
from statistics import median

from dynuq.evaluation import Evaluation
from dynuq.evaluation.summary import Summary
from dynuq.report.words.coverage import judged_stratum, one_step_coverage
from dynuq.report.words.phrases import first_few
from dynuq.report.words.standing import AS_GOOD, shares, unlearned

_MISSES, _MISSES_BY_FAR = 0.85, 0.6  # shares in the 90% interval; errors twice too large leave 0.59 in it
_BIASED = 0.25  # of the squared error
_LEAST_MOVING = 100  # rows; fewer may be one or two contacts that came as a surprise
_OVERFITS = 1.5  # the validation RMSE over the training RMSE
_PERSISTENT, _ALTERNATING = 0.3, -0.2  # autocorrelations of the residuals


def advice(summary: Summary) -> str:
    """The most pressing comes first."""
    if changed := changed_targets(summary):
        return (
            f"The errors of {first_few(changed)} are biased or far larger than the model expects, so the "
            "system has changed, or these rows lie beyond the training data. Correct the model on such rows "
            "with dynuq.adapt(model, recent) or `dynuq adapt`. If you have many thousands, train "
            "further: dynuq.fit(new, init=model)."
        )
    return " ".join(filter(None, [_for_uncertainty(summary), _for_accuracy(summary)]))


def changed_targets(summary: Summary) -> list[str]:
    """Those whose intervals miss for a cause that wider intervals would only hide."""
    if not summary.has_density:
        return []
    # A function of the user's may claim any variance. A trained one is the size of the errors that it met.
    knows_its_errors = summary.recalibrated or "epochs" in summary.runs[0].config

    def has_changed(scores: Evaluation) -> bool:
        assert scores.coverage
        (name,) = scores.target_names
        limit = _MISSES if scores.bias.get(name, 0.0) > _BIASED else _MISSES_BY_FAR if knows_its_errors else 0
        return scores.coverage[0.9] < limit and scores.intervals["coverage_0.9"][1] < _MISSES

    moving = [each for each in summary.evaluations("moving") if each.n >= _LEAST_MOVING]
    seeds = [each.dimensions for each in moving or summary.evaluations()]
    return [name for name in seeds[0] if all(name in own and has_changed(own[name]) for own in seeds)]


def _for_uncertainty(summary: Summary) -> str | None:
    if not summary.has_density:
        return "Train with --loss beta-nll, since this model has no uncertainty."
    verdict = one_step_coverage(summary, judged_stratum([summary])).verdict
    if verdict not in ("too wide", "too narrow"):
        return None
    remedy = "on validation data that is like these rows" if summary.recalibrated else "to repair them"
    return f"Its intervals are {verdict}, so run `dynuq calibrate` {remedy}."


def _for_accuracy(summary: Summary) -> str:
    run, linear = summary.runs[0], shares(summary, "linear")
    if run.config.get("search"):
        return "For more accuracy, record more data or raise --effort."
    if suggestion := _of_time(summary):
        return suggestion
    if unlearned(summary) == run.evaluation.varying.target_names:
        return "It has learned next to nothing. Train for longer, and check that each action is in its row."
    if _overfits(summary):
        return "Collect more data, since it is much more accurate on its training rows than on others."
    if linear and linear.get(1, 1.0) <= AS_GOOD and linear[max(linear)] > 1 / AS_GOOD:
        return f"Its errors add up faster than a linear model's, so train with --unroll {max(linear)}."
    if min(_near_and_far(linear), default=0.0) > AS_GOOD:
        return (
            "A linear model does as well. If longer training (--effort 3) does not change that, then the "
            "system is linear, or the rest is noise, or the observation lacks a part of the state."
        )
    if run.config.get("head") == "gaussian" and summary.loss in ("nll", "beta-nll"):
        return "For more accuracy, train with --preset best, which takes several times as long."
    return "For more accuracy, collect more data or raise --effort."


def _near_and_far(by_steps: dict[int, float]) -> list[float]:
    """The share at the shortest horizon, and the median of all."""
    return [by_steps[min(by_steps)], median(by_steps.values())] if by_steps else []


def _of_time(summary: Summary) -> str | None:
    """What the residuals of consecutive steps suggest.

    Errors on a simulator's data persist too, but only because they are a smooth function of its state.
    """
    run = summary.runs[0]
    known = {name: own for name, own in run.evaluation.varying.autocorrelation.items() if math.isfinite(own)}
    beyond = 3 / math.sqrt(run.evaluation.n)  # what chance gives
    plain, with_past = (_near_and_far(shares(summary, name)) for name in ("linear", "linear_history"))
    past_helps = any(own > max(1, other) / AS_GOOD for own, other in zip(with_past, plain, strict=False))
    longer = "a longer --history" if run.config.get("history") else "--history"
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
