"""How good a model is, as numbers."""

from dynuq.evaluation.diagnostics import jacobian_variance, sampling_probability
from dynuq.evaluation.multistep.rollouts import RolloutScores, evaluate_rollouts
from dynuq.evaluation.one_step.decomposition import Decomposition, decompose
from dynuq.evaluation.one_step.evaluate import evaluate
from dynuq.evaluation.one_step.scores import Evaluation
from dynuq.evaluation.one_step.shift import ShiftDetection, detect_shift
from dynuq.evaluation.scoring_rules import crps, energy_score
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
