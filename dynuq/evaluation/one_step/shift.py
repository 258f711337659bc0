"""Whether the members' disagreement notices data from another policy."""

from dataclasses import dataclass, field

import numpy as np
import torch

from dynuq.errors import InputError
from dynuq.evaluation.one_step.evaluate import predictions
from dynuq.models.base import Model
from dynuq.transitions import Transitions


@dataclass(frozen=True, eq=False)
class ShiftDetection:
    """The ROC curve of flagging rows whose epistemic variance is high.

    Attributes:
        auroc: The chance that a transition of the other data has a higher epistemic variance than a
            familiar one. Guessing gives 0.5.
        false_alarms: Rising shares of the familiar rows that are flagged.
        detected: The share of the other rows that is flagged at each.
    """

    auroc: float
    false_alarms: np.ndarray = field(repr=False)
    detected: np.ndarray = field(repr=False)


@torch.no_grad()
def detect_shift(model: Model, familiar: Transitions, other: Transitions) -> ShiftDetection:
    """Rank transitions by the sum over targets of epistemic variance / the training targets' variance.

    Args:
        familiar: Held-out transitions from the policy that gave the training data.
    """
    from scipy.stats import ecdf, mannwhitneyu

    if model.members < 2:
        raise InputError("one network has no epistemic variance.\nTrain with --members 2 or more.")
    typical = model.target_std.square()

    def disagreement(data: Transitions, role: str) -> np.ndarray:
        data = model.sound_rows(data, role)
        each = [
            (prediction.epistemic / typical).sum(-1)
            for prediction, _ in predictions(model, model.features.past.attached(data))
        ]
        return torch.cat(each).nan_to_num(torch.finfo(torch.float64).max).cpu().numpy()

    known, new = disagreement(familiar, "the familiar data"), disagreement(other, "the other data")
    auroc = mannwhitneyu(new, known, method="asymptotic").statistic / (len(new) * len(known))
    thresholds = np.append(np.unique(np.append(known, new))[::-1], -np.inf)
    shown = thresholds[np.linspace(0, len(thresholds) - 1, min(len(thresholds), 500)).astype(int)]
    return ShiftDetection(float(auroc), ecdf(known).sf.evaluate(shown), ecdf(new).sf.evaluate(shown))
