"""How good a model is, as numbers."""

from dynuq.evaluation.scores import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]
