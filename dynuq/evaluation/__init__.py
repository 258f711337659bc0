"""How good a model is, as numbers."""

from dynuq.evaluation.decomposition import Decomposition, decompose
from dynuq.evaluation.diagnostics import jacobian_variance, sampling_probability
from dynuq.evaluation.evaluating import evaluate
from dynuq.evaluation.rollouts import RolloutScores, evaluate_rollouts
from dynuq.evaluation.scores import Evaluation
from dynuq.evaluation.scoring_rules import crps, energy_score
from dynuq.evaluation.shift import ShiftDetection, detect_shift
from dynuq.evaluation.trial import Trial

__all__ = [
    "Decomposition",
    "Evaluation",
    "RolloutScores",
    "ShiftDetection",
    "Trial",
    "crps",
    "decompose",
    "detect_shift",
    "energy_score",
    "evaluate",
    "evaluate_rollouts",
    "jacobian_variance",
    "sampling_probability",
]
