"""An `Evaluation` as JSON values."""

from typing import TYPE_CHECKING, Any

from dynuq.evaluation.coverage import LEVELS

if TYPE_CHECKING:
    from dynuq.evaluation.one_step.scores import Evaluation

_OF_THE_WHOLE = (
    *("target", "target_names", "constant_names", "overlap", "learned"),
    *("suspicious_rows", "variance_floor", "autocorrelation", "bias"),
)
_OF_EACH_PART = (
    *("n", "rmse", "ll", "target_std", "unchanged_rmse", "crps", "energy_score"),
    *("sharpness", "calibration_error", "worst_share"),
)


def evaluation_json(scores: "Evaluation") -> dict[str, Any]:
    return {
        **_part_json(scores),
        **{name: getattr(scores, name) for name in _OF_THE_WHOLE},
        "baselines": {name: {"rmse": rmse} for name, rmse in scores.baselines.items()},
        "left_out": scores.left_out._asdict(),
        "intervals": scores.intervals,
        "strata": {name: _part_json(part) for name, part in scores.strata.items()},
        "dimensions": {name: _part_json(part) for name, part in scores.dimensions.items()},
    }


def _part_json(scores: "Evaluation") -> dict[str, Any]:
    return {name: getattr(scores, name) for name in _OF_EACH_PART} | {
        "ause": scores.sparsification and scores.sparsification.area,
        "coverage": {str(level): scores.coverage and scores.coverage[level] for level in LEVELS},
        "decomposition": scores.decomposition.to_json(),
        "pit_histogram": None if scores.pit is None else scores.pit_histogram().tolist(),
    }
