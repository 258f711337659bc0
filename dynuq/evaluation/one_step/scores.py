"""What a model did on each held-out transition, and every score that follows from that."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dynuq.distributions.base import VARIANCE_FLOOR
from dynuq.errors import InputError
from dynuq.evaluation import bootstrap
from dynuq.evaluation.coverage import LEVELS
from dynuq.evaluation.one_step.decomposition import Decomposition, decompose_residuals
from dynuq.evaluation.one_step.left_out import LeftOut
from dynuq.evaluation.one_step.ranking import Sparsification, sparsification

# The attributes that go into JSON as they are.
_OF_THE_WHOLE = ("target", "target_names", "constant_names", "overlap", "learned", "suspicious_rows")
_OF_THE_ERRORS = ("autocorrelation", "bias", "intervals")
_OF_THE_MEAN = ("n", "rmse", "target_std", "unchanged_rmse", "worst_share")
_OF_THE_DISTRIBUTION = ("ll", "crps", "energy_score", "sharpness", "calibration_error")


@dataclass(frozen=True, eq=False)
class Rows:
    """Arrays with one row a transition. Those after `strata` are None for a model without a density."""

    targets: np.ndarray  # [B, D]
    residuals: np.ndarray  # [B, D]
    crps: np.ndarray  # [B, D]
    energy: np.ndarray  # [B]
    episodes: np.ndarray  # [B]
    strata: dict[str, np.ndarray]  # masks [B]
    variances: np.ndarray | None = None  # [B, D]
    pit: np.ndarray | None = None  # [B, D]
    marginal_log_probs: np.ndarray | None = None  # [B, D]
    log_probs: np.ndarray | None = None  # [B]
    normal_residuals: np.ndarray | None = None  # [B, D], as `decompose_residuals` takes them

    def where(self, mask: np.ndarray) -> Self:
        return replace(self, **{name: array[mask] for name, array in self._arrays().items()}, strata={})

    def columns(self, chosen: list[int]) -> Self:
        """The scores that are joint over the columns stay as they are."""
        own: dict[str, Any] = {
            name: each[:, chosen] for name, each in self._arrays().items() if each.ndim == 2
        }
        return replace(self, **own)

    def column(self, d: int) -> Self:
        log_probs = None if self.marginal_log_probs is None else self.marginal_log_probs[:, d]
        return replace(self.columns([d]), energy=self.crps[:, d], log_probs=log_probs)

    def _arrays(self) -> dict[str, np.ndarray]:
        return {f.name: array for f in fields(self) if isinstance(array := getattr(self, f.name), np.ndarray)}


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """A model's scores on some transitions, in the data's units. docs/evaluating.md defines them.

    Scores pool the rows, and the dimensions that are not constant.
    `strata` and `dimensions` hold the same for each part.
    An MSE model has None for those that need a density.

    Attributes:
        target: What was scored: "object", "state" or "columns".
        target_names: The observation columns whose change was scored.
        data_fingerprint: `Transitions.fingerprint` of the rows that were scored.
        constant_names: Those of `target_names` that never vary and are predicted exactly.
        overlap: `Model.overlap` with the data.
        learned: Where the model has learned them, the scores of "reward" (its `rmse`, and the rewards' `std`)
            and of "terminated" (how many `terminals` there are, how many it `expected`, and, of the rows
            with a chance over one half, how many it `found` and how many are `false_alarms`).
        left_out: How many `rows` count in no score, and which have `bad_readings` or are `weightless`.
        dimension_baselines: For each of `baselines`, each target's RMSE [D].
        bias: For each target, the share of the squared error that is linear in the observation and action.
        autocorrelation: For each target, the correlation between the residuals of consecutive steps.
    """

    target: str
    target_names: list[str]
    data_fingerprint: str
    _rows: Rows
    _floors: np.ndarray  # [D], in the data's units
    constant_names: list[str] = field(default_factory=list)
    overlap: dict[str, float] = field(default_factory=dict)
    learned: dict[str, dict[str, Any]] = field(default_factory=dict)
    left_out: LeftOut = field(default_factory=LeftOut)
    dimension_baselines: dict[str, np.ndarray] = field(default_factory=dict)
    bias: dict[str, float] = field(default_factory=dict)
    autocorrelation: dict[str, float] = field(default_factory=dict)

    def __repr__(self) -> str:
        ll = "–" if self.ll is None else f"{self.ll:.2f}"
        seen = f" ({describe_overlap(self.overlap)})" if self.overlap else ""
        without = f", without {self.left_out.rows:,} that do not count" if self.left_out.rows else ""
        return f"RMSE {self.rmse:.3g}, LL {ll} on {self.subject}, {self.n:,} transitions{without}{seen}"

    @cached_property
    def varying(self) -> Self:
        """The same scores, with arrays that leave the constant dimensions out."""
        if not self.constant_names:
            return self
        places = [d for d, name in enumerate(self.target_names) if name not in self.constant_names]
        return self._only(places, self._rows.columns(places))

    @property
    def _pooled(self) -> Rows:
        return self.varying._rows  # noqa: SLF001

    @property
    def subject(self) -> str:
        """What was scored, in words."""
        words = {"object": "the object's displacement", "state": "the whole state's change"}
        subject = words.get(self.target, f"the change of {', '.join(self.target_names)}")
        constant = ", ".join(self.constant_names)
        return f"{subject} without the constant {constant}" if constant else subject

    @property
    def n(self) -> int:
        return len(self.residuals)

    @property
    def residuals(self) -> np.ndarray:
        """[B, D], target minus predictive mean."""
        return self._rows.residuals

    @property
    def variances(self) -> np.ndarray | None:
        """[B, D], predictive."""
        return self._rows.variances

    @property
    def standardised_residuals(self) -> np.ndarray | None:
        """[B, D], residuals over predicted standard deviations."""
        return None if self.variances is None else self.residuals / np.sqrt(self.variances)

    @property
    def pit(self) -> np.ndarray | None:
        """[B, D], the predicted chance of a lower target. An honest model's are uniform."""
        return self._rows.pit

    @cached_property
    def rmse(self) -> float:
        return math.sqrt(self._squares().mean())

    @cached_property
    def target_std(self) -> float:
        """The RMSE of the best constant prediction, over the same dimensions as `rmse`."""
        return math.sqrt(self._pooled.targets.var(axis=0).mean())

    @cached_property
    def unchanged_rmse(self) -> float:
        """The RMSE of predicting that nothing changes."""
        return math.sqrt(np.mean(self._pooled.targets**2))

    @property
    def baselines(self) -> dict[str, float]:
        """The RMSE of "no_change", "linear" and "linear_history". The last two may be NaN."""
        return {name: math.sqrt(np.mean(own**2)) for name, own in self.varying.dimension_baselines.items()}

    @property
    def dimension_rmse(self) -> np.ndarray:
        """[D], each target's RMSE."""
        return np.sqrt(np.mean(self.residuals**2, axis=0))

    @property
    def usual_change(self) -> np.ndarray:
        """[D], each target's standard deviation in the training data."""
        return np.sqrt(self._floors / VARIANCE_FLOOR)

    @property
    def suspicious_rows(self) -> list[int]:
        """The rows with a bad reading."""
        return list(self.left_out.bad_readings)

    @cached_property
    def ll(self) -> float | None:
        return None if self._rows.log_probs is None else float(self._rows.log_probs.mean())

    @property
    def crps(self) -> float:
        return float(self._pooled.crps.mean())

    @property
    def energy_score(self) -> float:
        return float(self._rows.energy.mean())

    @property
    def sharpness(self) -> float | None:
        """The root of the mean predicted variance."""
        return None if (variances := self.varying.variances) is None else math.sqrt(variances.mean())

    @cached_property
    def coverage(self) -> dict[float, float] | None:
        """The share of targets inside the central 50%, 90% and 95% intervals."""
        return None if self.pit is None else dict(zip(LEVELS, self.reliability(LEVELS).tolist(), strict=True))

    def reliability(self, levels: ArrayLike) -> np.ndarray:
        """As `coverage`, at any levels."""
        distances = np.sort(np.abs(2 * self._required_pit() - 1), axis=None)
        return np.searchsorted(distances, np.asarray(levels), side="right") / distances.size

    def pit_histogram(self, bins: int = 10) -> np.ndarray:
        """Densities of equal bins on [0, 1]. An honest model's are all 1."""
        pit = self._required_pit()
        return np.histogram(pit.clip(0, 1), bins, range=(0, 1))[0] * bins / pit.size

    @cached_property
    def calibration_error(self) -> float | None:
        """The mean gap between a central interval's level and what it holds, over 100 levels."""
        levels = np.linspace(0, 1, 100)
        return None if self.pit is None else float(np.abs(self.reliability(levels) - levels).mean())

    @cached_property
    def sparsification(self) -> Sparsification | None:
        variances = self.varying.variances
        return None if variances is None else sparsification(self._squares(), variances.mean(1))

    @cached_property
    def worst_share(self) -> float:
        """The share of the squared error that the worst 1% of rows hold."""
        squares = np.sort(self._squares())
        return float(squares[-math.ceil(self.n / 100) :].sum() / squares.sum()) if squares[-1] else math.nan

    @cached_property
    def decomposition(self) -> Decomposition:
        if self.constant_names:
            return self.varying.decomposition
        own = self._rows
        return decompose_residuals(
            own.residuals, own.variances, own.targets, self.ll, self._floors, own.normal_residuals
        )

    @property
    def at_floor(self) -> bool:
        """Whether the targets vary by less than the variance floor, so that no interval can be honest."""
        return bool((self._rows.targets.var(axis=0) < self._floors).all())

    @cached_property
    def strata(self) -> dict[str, Self]:
        """Scores of "resting", "moving" and "contact" transitions, if any. Contacts overlap the others."""
        return {
            name: replace(self, _rows=self._rows.where(mask), dimension_baselines={})
            for name, mask in self._rows.strata.items()
        }

    @cached_property
    def dimensions(self) -> dict[str, Self]:
        return {
            name: replace(self._only([d], self._rows.column(d)), target="columns")
            for d, name in enumerate(self.target_names)
        }

    @cached_property
    def replicates(self) -> dict[str, np.ndarray]:
        """Scores on resampled episodes. All models get the same resamples of the same data."""
        rows = {"rmse": self._squares(), "crps": self._pooled.crps.mean(1)}
        if self._rows.log_probs is not None and self.pit is not None:
            rows["ll"] = self._rows.log_probs
            levels = np.abs(2 * self._required_pit() - 1)
            rows |= {f"coverage_{level}": (levels <= level).mean(1) for level in LEVELS}
        means = bootstrap.resampled_means(
            np.stack([*rows.values()]), self._rows.episodes, int(self.data_fingerprint, 16)
        )
        return dict(zip(rows, means, strict=True)) | {"rmse": np.sqrt(means[0])}

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """95% intervals of "rmse", "ll", "crps" and "coverage_0.5" and so on, by bootstrap over episodes."""
        return {name: bootstrap.interval(values) for name, values in self.replicates.items()}

    def to_json(self) -> dict[str, Any]:
        return {
            **_part_json(self),
            **{name: getattr(self, name) for name in (*_OF_THE_WHOLE, *_OF_THE_ERRORS)},
            "variance_floor": VARIANCE_FLOOR,
            "baselines": {name: {"rmse": rmse} for name, rmse in self.baselines.items()},
            "left_out": self.left_out._asdict(),
            "strata": {name: _part_json(part) for name, part in self.strata.items()},
            "dimensions": {name: _part_json(part) for name, part in self.dimensions.items()},
        }

    def _only(self, places: list[int], rows: Rows) -> Self:
        """Of the targets at these places, which `rows` hold."""
        return replace(
            self,
            target_names=[self.target_names[d] for d in places],
            _rows=rows,
            _floors=self._floors[places],
            constant_names=[],
            dimension_baselines={name: own[places] for name, own in self.dimension_baselines.items()},
        )

    def _squares(self) -> np.ndarray:
        return np.mean(self.varying.residuals**2, axis=1)

    def _required_pit(self) -> np.ndarray:
        if self.varying.pit is None:
            raise InputError("a model trained with MSE has no variance, and so no intervals. Use beta-nll.")
        return self.varying.pit


def _part_json(scores: Evaluation) -> dict[str, Any]:
    return {name: getattr(scores, name) for name in (*_OF_THE_MEAN, *_OF_THE_DISTRIBUTION)} | {
        "ause": scores.sparsification and scores.sparsification.area,
        "coverage": {str(level): scores.coverage and scores.coverage[level] for level in LEVELS},
        "decomposition": scores.decomposition.to_json(),
        "pit_histogram": None if scores.pit is None else scores.pit_histogram().tolist(),
    }


def describe_overlap(overlap: Mapping[str, float]) -> str:
    shares = [
        f"{share:.0%} of the rows were {part} rows"
        for part, share in sorted(overlap.items(), key=lambda each: -each[1])
    ]
    return " and ".join([*shares[:1], *(share.replace(" of the rows", "") for share in shares[1:])])
