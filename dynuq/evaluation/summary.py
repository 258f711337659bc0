"""All the scores of a run, and the summary of runs that differ only in their seed."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dynuq.evaluation import bootstrap
from dynuq.evaluation.multistep.replay import HORIZON
from dynuq.evaluation.multistep.rollouts import RolloutScores, evaluate_rollouts
from dynuq.evaluation.multistep.traces import Traces, trace
from dynuq.evaluation.one_step.evaluate import evaluate
from dynuq.evaluation.one_step.scores import Evaluation
from dynuq.evaluation.one_step.shift import ShiftDetection, detect_shift
from dynuq.models.base import Model
from dynuq.transitions import Transitions

Score = Callable[[Any], float | None]


@dataclass(frozen=True)
class ScoredRun:
    """The scores of one model.

    `rollouts` is None if the model cannot simulate. `shift` is None without other data.
    `cautions` are sentences that must be shown beside the scores. `is_log` says that the data is of no
    environment that dynuq knows.
    """

    name: str
    config: Mapping[str, Any]
    members: int
    history: Sequence[Mapping[str, float]]
    evaluation: Evaluation
    rollouts: RolloutScores | None = None
    shift: ShiftDetection | None = None
    cautions: Sequence[str] = ()
    traces: Traces | None = None
    is_log: bool = False
    step_seconds: float | None = None

    @classmethod
    def measure(
        cls,
        name: str,
        model: Model,
        data: Transitions,
        other: Transitions | None = None,
        target: str | None = None,
        seed: int = 0,
        horizon: int = HORIZON,
    ) -> Self:
        scores = evaluate(model, data, target=target, seed=seed)
        data = model.sound_rows(data)
        rollouts = traces = None
        if model.features.covers_state:
            rollouts = evaluate_rollouts(model, data, horizon=horizon, target=target, seed=seed)
            traces = trace(model, data, horizon, target, seed)
        shift = detect_shift(model, data, other) if other else None
        config = model.config | {"calibrate": model.calibration_fingerprint is not None}
        cautions = [f"{each[0].upper()}{each[1:]}".replace("\n", " ") for each in model.cautions]
        is_log = model.features.task.observation_space is None
        about = (cautions, traces, is_log, model.step_seconds or data.step_seconds)
        return cls(name, config, model.members, model.history, scores, rollouts, shift, *about)

    def to_json(self) -> dict[str, Any]:
        scores = self.evaluation.to_json()
        if self.rollouts:
            for name in self.rollouts.baselines:
                scores["baselines"][name]["horizon_rmse"] = float(self.rollouts.baseline_rmse(name)[-1])
        return {
            "run": self.name,
            **{name: self.config[name] for name in ("loss", "beta", "seed")},
            **({"loss_function": self.config["loss_function"]} if "loss_function" in self.config else {}),
            "members": self.members,
            "recalibrated": self.config["calibrate"],
            **scores,
            "step_seconds": self.step_seconds,
            "cautions": list(self.cautions),
            "auroc": self.shift and self.shift.auroc,
            "rollouts": self.rollouts and self.rollouts.to_json(),
        }


@dataclass(frozen=True, eq=False)
class Summary:
    """One line of the results table: runs that differ only in their seed.

    Attributes:
        members: The size of each seed's ensemble, as configured.
        runs: One for each seed that gave a model.
        failed_seeds: Seeds that diverged without giving one.
        name: The user's own for this line, if any.
    """

    loss: str
    beta: float | None
    members: int
    runs: Sequence[ScoredRun]
    failed_seeds: int = 0
    name: str = ""

    @classmethod
    def of(cls, runs: Sequence[ScoredRun], name: str = "") -> Self:
        """A loss function of the user's own goes by its name."""
        config = runs[0].config
        loss = config.get("loss_function") or config["loss"]
        return cls(loss, config["beta"], config["members"], runs, name=name)

    @property
    def rmse(self) -> tuple[float | None, float | None]:
        return _mean_and_std([run.evaluation.rmse for run in self.runs])

    @property
    def ll(self) -> tuple[float | None, float | None]:
        return _mean_and_std([run.evaluation.ll for run in self.runs if run.evaluation.ll is not None])

    @property
    def lost_members(self) -> int:
        """Members that diverged and are missing from the runs."""
        return sum(self.members - run.members for run in self.runs)

    @property
    def recalibrated(self) -> bool:
        return any(run.config["calibrate"] for run in self.runs)

    @property
    def has_density(self) -> bool:
        return self.ll[0] is not None

    def evaluations(self, stratum: str | None = None) -> list[Evaluation]:
        """Each seed's scores, on all rows or on those of a stratum that it has."""
        each = [run.evaluation for run in self.runs]
        return [one.strata[stratum] for one in each if stratum in one.strata] if stratum else each

    def term(self, name: str) -> float:
        """The seeds' mean of an attribute of `Decomposition`."""
        return mean_of(self.evaluations(), lambda one: getattr(one.decomposition, name))

    def replicates(self, score: str, stratum: str | None = None) -> np.ndarray:
        """The mean score with both episodes and seeds resampled. NaN where it is undefined."""
        each = np.array([own[score] for one in self.evaluations(stratum) if score in (own := one.replicates)])
        if not len(each):
            return np.full(bootstrap.REPLICATES, math.nan)
        rng = np.random.default_rng(zlib.crc32(repr(sorted(self.runs[0].config.items())).encode()))
        return np.take_along_axis(each, rng.integers(len(each), size=each.shape), axis=0).mean(0)

    def to_json(self) -> dict[str, Any]:
        runs = [run.to_json() for run in self.runs]
        return {
            "loss": self.loss,
            "beta": self.beta,
            "members": self.members,
            "seeds": len(self.runs),
            "failed_seeds": self.failed_seeds,
            **dict(zip(("rmse", "rmse_std", "ll", "ll_std"), (*self.rmse, *self.ll), strict=True)),
            "intervals": {score: bootstrap.interval(self.replicates(score)) for score in ("rmse", "ll")},
            **{
                group: {name: mean_of(runs, lambda run: run[group][name]) for name in runs[0][group]}  # noqa: B023
                for group in ("coverage", "decomposition")
                if runs
            },
            "runs": runs,
        }


def mean_of(items: Sequence[Any], score: Score) -> float:
    """NaN if there are no items, or the score of one is undefined."""
    return float(np.mean(np.array([score(item) for item in items] or [None], dtype=float)))


def mean_coverage(evaluations: Sequence[Evaluation], level: float) -> float:
    return mean_of(evaluations, lambda one: one.coverage and one.coverage[level])


def comparable(summaries: Sequence[Summary]) -> bool:
    """Whether all were scored on the same transitions and targets."""
    scored = {
        frozenset((each.data_fingerprint, *each.varying.target_names) for each in summary.evaluations())
        for summary in summaries
    }
    return len(scored) <= 1


def ranked(summaries: Sequence[Summary], score: str) -> list[Summary]:
    """Best first, by "rmse" or "ll", of those that have the score."""
    values = {
        each: value
        for each in summaries
        if (value := getattr(each, score)[0]) is not None and not math.isnan(value)
    }
    return sorted(values, key=values.__getitem__, reverse=score == "ll")


def differ(first: Summary, second: Summary, score: str) -> bool:
    """Whether the 95% interval of their paired difference excludes zero by more than a rounding error."""
    with np.errstate(invalid="ignore"):
        low, high = bootstrap.interval(first.replicates(score) - second.replicates(score))
    rounding = 1e-9 * abs(getattr(first, score)[0] or 0)
    return comparable([first, second]) and (low > rounding or high < -rounding)


def winner(summaries: Sequence[Summary], score: str) -> Summary | None:
    """The best, if it differs from each of the others."""
    order = ranked(summaries, score)
    return order[0] if len(order) > 1 and all(differ(order[0], other, score) for other in order[1:]) else None


def _mean_and_std(values: Sequence[float]) -> tuple[float | None, float | None]:
    """The sample standard deviation, which one value does not have."""
    if not values:
        return None, None
    with np.errstate(invalid="ignore"):
        return float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None
