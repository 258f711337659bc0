"""How a model stands against the baselines at each horizon, with its columns weighed alike."""

import math
from collections.abc import Sequence

import numpy as np

from dynuq.evaluation import Evaluation, RolloutScores
from dynuq.evaluation.baselines import NEGLIGIBLE, share_of
from dynuq.evaluation.summary import ScoredRun, Summary, mean_of, ranked

AS_GOOD = 0.9  # two errors count as alike unless one is under this share of the other

_LEAST_ROLLOUTS = 20


def all_rollouts(summary: Summary) -> list[RolloutScores]:
    return [run.rollouts for run in summary.runs if run.rollouts]


def judged_rollouts(summary: Summary) -> list[RolloutScores]:
    return [run.judged for run in all_rollouts(summary)]


def compared_rollouts(summary: Summary) -> list[RolloutScores]:
    """The judged ones or, if those are too few, all. A model may also go wrong while the object rests."""
    runs = judged_rollouts(summary)
    return runs if runs and has_enough(runs).any() else all_rollouts(summary)


def which_rollouts(summary: Summary, runs: Sequence[RolloutScores]) -> str:
    """Words to follow the subject of a sentence about these."""
    moving = any(run.rollouts and run.rollouts.moving in runs for run in summary.runs)
    return " where the object has moved" if moving else ""


def relative_rmse(scores: Evaluation) -> float | None:
    """Over the targets' standard deviation."""
    return scores.rmse / scores.target_std if scores.target_std else None


def seeds_mean(curves: Sequence[np.ndarray]) -> np.ndarray:
    """As far as all of them go."""
    steps = min(map(len, curves))
    return np.mean([curve[:steps] for curve in curves], axis=0)


def has_enough(runs: Sequence[RolloutScores]) -> np.ndarray:
    """[H]: whether enough rollouts reach each step to judge it."""
    return seeds_mean([run.n for run in runs]) >= _LEAST_ROLLOUTS


def shares(summary: Summary, baseline: str) -> dict[int, float]:
    """The model's error as a share of the baseline's, for each number of steps at which that is known."""
    found = {1: mean_of(summary.runs, lambda run: _one_step_share(run, baseline))}
    if runs := compared_rollouts(summary):
        curve = seeds_mean([_rollout_shares(run, baseline) for run in runs])
        found |= {int(step) + 1: float(curve[step]) for step in np.flatnonzero(has_enough(runs)) if step}
    return {steps: share for steps, share in found.items() if not math.isnan(share)}


def _rollout_shares(run: RolloutScores, baseline: str) -> np.ndarray:
    return share_of(run.dimension_rmse, run.baselines[baseline], run.baselines["no_change"], run.usual_change)


def _one_step_share(run: ScoredRun, baseline: str) -> float | None:
    scores = run.evaluation.varying
    if not (theirs := scores.dimension_baselines):
        return None
    return float(share_of(scores.dimension_rmse, theirs[baseline], theirs["no_change"], scores.usual_change))


def by_accuracy(summaries: Sequence[Summary]) -> list[Summary]:
    """Those that have scores, with the most accurate one step ahead first."""
    return sorted(ranked(summaries, "rmse"), key=lambda each: shares(each, "no_change").get(1, math.inf))


def unlearned(summary: Summary) -> list[str]:
    """The targets that no seed predicts better than no change does, one step ahead or in rollouts.

    A target that stands still in these rows, and is predicted to, is not among them.
    """
    learned = {name for run in summary.runs for name in _learned(run)}
    return [name for name in summary.runs[0].evaluation.varying.target_names if name not in learned]


def _learned(run: ScoredRun) -> list[str]:
    names = [
        name
        for name, own in run.evaluation.dimensions.items()
        if own.rmse <= max(AS_GOOD * own.unchanged_rmse, NEGLIGIBLE * own.usual_change[0])
    ]
    if run.rollouts and (enough := has_enough([ahead := run.rollouts.judged])).any():
        errors, unchanged = (
            own[enough].mean(0) for own in (ahead.dimension_rmse, ahead.baselines["no_change"])
        )
        names += [ahead.target_names[d] for d in np.flatnonzero(errors <= AS_GOOD * unchanged)]
    return names
