"""A few plain sentences that follow from the numbers."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from dynuq.evaluation.summary import Summary, comparable, differ, mean_coverage, mean_of, ranked, winner
from dynuq.report.words.advice import changed_targets
from dynuq.report.words.cautions import cautions
from dynuq.report.words.coverage import TOLERANCE, judged_stratum, one_step_coverage, rollout_coverage
from dynuq.report.words.names import Results, labels
from dynuq.report.words.phrases import first_few, in_steps, listed, number
from dynuq.report.words.standing import judged_rollouts, relative_rmse, which_rollouts

Names = Mapping[Summary, str]

_CONCENTRATED = 0.3  # Gaussian errors put 8% of their squares in the worst 1% of rows
_DOMINANT = 0.8  # of the squared error, in one column
_DETECTS = 0.8
_SIGNALS = {"disagreement": "members' disagreement", "errors": "size of the errors"}


def findings(results: Results) -> dict[str, list[str]]:
    """For each dataset."""
    topics = (_changed, _accuracy, _largest_column, _lead, _intervals, _rollouts, _floor, _worst_rows)
    sentences = {}
    for dataset, summaries in results.items():
        names = {each: label for each, label in labels(summaries).items() if each.runs}
        sentences[dataset] = cautions(summaries) + [
            sentence for topic in (*topics, _learned, _shift) for sentence in topic(names)
        ]
    return sentences


def _changed(names: Names) -> Iterator[str]:
    for summary, name in names.items():
        if changed := changed_targets(summary):
            yield (
                f"These rows seem to come from a changed system: {first_few(changed)} did not behave as "
                f"{name if len(names) > 1 else 'the model'} expects."
            )


def _accuracy(names: Names) -> Iterator[str]:
    if not comparable(list(names)):
        yield "These runs were scored on different rows or targets, so none is marked as the best."
        return
    if not (order := ranked(list(names), "rmse")):
        return
    best = order[0]
    share = mean_of(best.evaluations(), relative_rmse)
    size = f"{share:.1%} of the targets' standard deviation"
    if not math.isfinite(share):
        size = number(best.rmse[0], 3)
    if len(order) == 1:
        yield f"The RMSE is {size}."
    elif winner(order, "rmse"):
        yield f"{names[best]} has the lowest RMSE, {size}."
    else:
        level = listed([names[other] for other in order[1:] if not differ(best, other, "rmse")])
        yield f"{names[best]} has the lowest RMSE, {size}, but is within the error bars of {level}."


def _largest_column(names: Names) -> Iterator[str]:
    for best in ranked(list(names), "rmse")[:1]:
        scores = best.runs[0].evaluation.varying
        squares = scores.dimension_rmse**2
        if len(squares) > 1 and squares.max() > _DOMINANT * squares.sum():
            name, share = scores.target_names[squares.argmax()], squares.max() / squares.sum()
            yield f"The RMSE is in the data's units, and {name} alone holds {share:.0%} of the squared error."


def _lead(names: Names) -> Iterator[str]:
    if len(order := ranked(list(names), "ll")) < 2 or not comparable(order):
        return
    best, second = order[:2]
    lead, reduction = (best.term(name) - second.term(name) for name in ("ll", "reduction"))
    if math.isfinite(lead):
        doubt = "" if differ(best, second, "ll") else ", which is within the error bars"
        yield (
            f"{names[best]} leads {names[second]} by {number(lead)} nats of LL{doubt}. Of that, the size of "
            f"its errors gives {number(reduction)}, and its uncertainty {number(lead - reduction)}."
        )


def _intervals(names: Names) -> Iterator[str]:
    dense, verdicts = [each for each in names if each.has_density], defaultdict(list)
    stratum = judged_stratum(dense)
    subject = "One step ahead, intervals" + (" on moving transitions" if stratum else "")
    for summary in dense:
        verdict, held = one_step_coverage(summary, stratum)
        verdicts[subject, verdict].append((names[summary], held))
    return _of_coverage(verdicts)


def _rollouts(names: Names) -> Iterator[str]:
    """At the last step that all of a row's seeds reach with a quarter of their most rollouts."""
    verdicts = defaultdict(list)
    for summary, name in names.items():
        runs = judged_rollouts(summary)
        if not (runs and summary.has_density):
            continue
        steps = min(int((run.n >= run.n.max() / 4).nonzero()[0][-1]) + 1 for run in runs)
        if steps > 1:
            subject = f"{in_steps(steps, summary)} ahead, bands{which_rollouts(summary, runs)}"
            verdict, held = rollout_coverage(runs, steps)
            verdicts[subject, verdict].append((name, held))
    return _of_coverage(verdicts)


def _of_coverage(verdicts: Mapping[tuple[str, str], list[tuple[str, list[float]]]]) -> Iterator[str]:
    """One sentence for all the rows that share a subject and a verdict."""
    for (subject, verdict), rows in verdicts.items():
        held = ["/".join(f"{100 * share:.0f}" for share in shares) + f"% for {name}" for name, shares in rows]
        yield f"{subject} are {verdict}: those of 50/90/95% hold {listed(held)}."


def _floor(names: Names) -> Iterator[str]:
    resting = [one for each in names if each.has_density for one in each.evaluations("resting")]
    if all(one.at_floor for one in resting) and mean_coverage(resting, 0.5) > 0.5 + TOLERANCE:
        yield (
            "Resting transitions vary by less than the variance floor allows σ to be, so even the best "
            f"model's intervals over-cover there: the 50% ones hold {mean_coverage(resting, 0.5):.0%}."
        )


def _worst_rows(names: Names) -> Iterator[str]:
    for best in ranked(list(names), "rmse")[:1]:
        if (share := mean_of(best.evaluations(), lambda one: one.worst_share)) > _CONCENTRATED:
            yield f"The worst 1% of rows hold {share:.0%} of the squared error of {names[best]}."


def _learned(names: Names) -> Iterator[str]:
    """Rows that were trained side by side share one reward model, so each sentence is said once."""
    owners = defaultdict(list)
    for summary, name in names.items():
        scores = summary.runs[0].evaluation.learned
        if reward := scores.get("reward"):
            error, std = (number(reward[score], 3) for score in ("rmse", "std"))
            owners["reward", f"has an RMSE of {error}, where a constant would have {std}"].append(name)
        if ends := scores.get("terminated"):
            owners["termination", _of_endings(ends)].append(name)
    for (what, verdict), own in owners.items():
        whose = f" of {listed(own)}" if len(own) < len(names) else ""
        yield f"The learned {what}{whose} {verdict}."


def _of_endings(ends: Mapping[str, float]) -> str:
    """An ending that comes by chance cannot be found row by row, so its number comes first."""
    text = f"expects {ends['expected']:,.0f} terminals, and there are {ends['terminals']:,}"
    if not (ends["found"] or ends["false_alarms"]):
        return f"{text}. It gives no single row a chance over one half"
    return f"{text}. It finds {ends['found']:,} of them, with {ends['false_alarms']:,} false alarms"


def _shift(names: Names) -> Iterator[str]:
    verdicts = defaultdict(list)
    for summary, name in names.items():
        if math.isfinite(auroc := mean_of(summary.runs, lambda run: run.shift and run.shift.auroc)):
            signals = sorted({_SIGNALS[run.shift.signal] for run in summary.runs if run.shift})
            verdict = "detects" if round(auroc, 2) >= _DETECTS else "does not reliably detect"
            verdicts[f"The {' or the '.join(signals)} {verdict}"].append(f"{auroc:.2f} for {name}")
    for verdict, scores in verdicts.items():
        yield f"{verdict} the other data: AUROC {listed(scores)}."
