"""What a report opens with: how accurate the best model is, how far it can be trusted, and what to try."""

import math
from collections.abc import Iterator

import numpy as np

from dynuq.evaluation import RolloutScores
from dynuq.evaluation.summary import Summary, comparable
from dynuq.report.words.advice import advice
from dynuq.report.words.names import Results, labels
from dynuq.report.words.phrases import first_few, in_seconds, in_steps, listed, number
from dynuq.report.words.reach import reach
from dynuq.report.words.standing import (
    AS_GOOD,
    all_rollouts,
    by_accuracy,
    compared_rollouts,
    has_enough,
    judged_rollouts,
    seeds_mean,
    shares,
    unlearned,
    which_rollouts,
)

_BASELINES = {
    "no_change": "assuming no change",
    "linear": "a linear model",
    "linear_history": "a linear model with history",
}
_BY_CHANCE = 0.95  # the median of a few dozen particles adds some percent to a true model's RMSE


def verdicts(results: Results) -> dict[str, list[str]]:
    """For each dataset, of its most accurate model. Where they do not compare, of each."""
    sentences = {}
    for dataset, summaries in results.items():
        names, order = labels(summaries), by_accuracy(summaries)
        sentences[dataset] = [
            sentence
            for each in (order[:1] if comparable(order) else order)
            for sentence in _verdict(each, names[each] if len(summaries) > 1 else "The model")
        ]
    return sentences


def _verdict(summary: Summary, name: str) -> list[str]:
    accuracy = [*_accuracy(summary, name), *_rotations(summary), *_unlearned(summary)]
    trust, to_try = [_trust(summary), *_better_baselines(summary), *_lower_rmse(summary)], advice(summary)
    return [" ".join(accuracy), " ".join(trust), f"What to try next: {to_try[0].lower()}{to_try[1:]}"]


def _accuracy(summary: Summary, name: str) -> Iterator[str]:
    by_baseline = {words: shares(summary, baseline) for baseline, words in _BASELINES.items()}

    def against(steps: int) -> list[str]:
        known = {words: own[steps] for words, own in by_baseline.items() if steps in own}
        return [f"{_as_share(share)} that of {words}" for words, share in known.items() if share < math.inf]

    opening = f"{name} has an RMSE of {number(summary.rmse[0], 3)} one step{in_seconds(1, summary)} ahead"
    if not against(1):
        yield f"{opening}."
    elif (columns := len(summary.runs[0].evaluation.varying.target_names)) == 1:
        yield f"{opening}, which is {listed(against(1))}."
    else:
        yield f"{opening}. With its {columns} columns weighed alike, its error is {listed(against(1))}."
    if (last := max(shares(summary, "no_change"), default=1)) > 1 and against(last):
        where = which_rollouts(summary, compared_rollouts(summary))
        yield f"After {in_steps(last, summary)}{where}, it is {listed(against(last))}."


def _rotations(summary: Summary) -> Iterator[str]:
    runs = all_rollouts(summary)
    if runs and all(run.degrees for run in runs) and (steps := _last_step(runs)):
        each = [np.mean([own["model"] for own in run.degrees.values()], axis=0) for run in runs]
        subject = "rotation is" if len(runs[0].degrees) == 1 else "rotations are"
        error = number(seeds_mean(each)[steps - 1], 2)
        yield f"After {in_steps(steps, summary)}, its {subject} off by {error} degrees on average."


def _last_step(runs: list[RolloutScores]) -> int:
    """That enough rollouts reach, or 0."""
    return int(np.flatnonzero(has_enough(runs)).max(initial=-1)) + 1


def _as_share(share: float) -> str:
    return f"{number(share, 2)} times" if share >= 2 else f"{share:.{0 if share >= 0.02 else 2}%} of"


def _better_baselines(summary: Summary) -> Iterator[str]:
    """A baseline is named if it beats the model at a horizon at which no simpler one does."""
    said: set[int] = set()
    for baseline, words in _BASELINES.items():
        steps = [steps for steps, share in shares(summary, baseline).items() if share > 1 / AS_GOOD]
        if not said.issuperset(steps):
            yield f"{words.capitalize()} is better than this model at {_span(steps)}."
        said.update(steps)


def _lower_rmse(summary: Summary) -> Iterator[str]:
    """As the table of baselines has it: in the data's units, and also where the object should have rested."""
    runs = all_rollouts(summary)
    if not runs or (steps := _last_step(runs)) < 2:
        return
    own = seeds_mean([run.rmse for run in runs])[steps - 1]
    theirs = {
        words: seeds_mean([run.baseline_rmse(baseline) for run in runs])[steps - 1]
        for baseline, words in _BASELINES.items()
    }
    best = next(words for words, rmse in theirs.items() if not rmse * _BY_CHANCE > min(theirs.values()))
    if theirs[best] < _BY_CHANCE * own:
        yield (
            f"Over all free runs of {in_steps(steps, summary)}, {best} has a lower RMSE than this model: "
            f"{number(theirs[best], 3)} against {number(own, 3)}."
        )


def _span(steps: list[int]) -> str:
    if len(steps) == 1:
        return f"step {steps[0]}"
    if len(steps) == steps[-1] - steps[0] + 1:
        return f"steps {steps[0]} to {steps[-1]}"
    return f"{len(steps)} of the steps from {steps[0]} to {steps[-1]}"


def _unlearned(summary: Summary) -> Iterator[str]:
    if 0 < len(names := unlearned(summary)) < len(summary.runs[0].evaluation.varying.target_names):
        yield f"It predicts {first_few(names)} no better than assuming no change does."


def _trust(summary: Summary) -> str:
    if not compared_rollouts(summary):
        return "It predicts only a part of the state, so it cannot look further than one step."
    if (found := reach(summary)) is None:
        where = which_rollouts(summary, judged_rollouts(summary))
        return f"There are too few transitions{where or ' here'} to say how far ahead it can be trusted."
    if not found.steps:
        return f"It should not be trusted for planning: at every horizon, {found.after}."
    first, last = found.steps[0], in_steps(found.steps[-1], summary)
    last = f"about {last}" if found.after else last
    opening = (
        f"It can be trusted from {first} to {last} ahead" if found.before else f"It can be trusted for {last}"
    )
    if found.after:
        text = f"{opening}. After that, {found.after}."
    else:
        bands = ", and its 90% bands hold most outcomes" if summary.has_density else ""
        text = (
            f"{opening}, which is as far as could be checked: its error stays under half that of assuming no "
            f"change{bands}."
        )
    if found.before:
        text += f" Before step {first}, {found.before}."
    return f"{text} That does not cover {first_few(names)}." if (names := unlearned(summary)) else text
