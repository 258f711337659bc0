"""Whether a model notices data from another policy, or from a system that has changed."""

from dataclasses import dataclass, field

import numpy as np
import torch

from dynuq.evaluation.one_step.evaluate import predictions
from dynuq.models.base import Model
from dynuq.transitions import Transitions

_SIGNALS = ("disagreement", "errors")


@dataclass(frozen=True, eq=False)
class ShiftDetection:
    """The ROC curve of flagging rows by the better of two signals.

    Attributes:
        auroc: The chance that a transition of the other data has a higher signal than a familiar one.
            Guessing gives 0.5.
        false_alarms: Rising shares of the familiar rows that are flagged.
        detected: The share of the other rows that is flagged at each.
        signal: "disagreement", which rises in unfamiliar states, or "errors", which rise if the dynamics
            have changed.
        aurocs: That of each signal.
    """

    auroc: float
    false_alarms: np.ndarray = field(repr=False)
    detected: np.ndarray = field(repr=False)
    signal: str = "disagreement"
    aurocs: dict[str, float] = field(default_factory=dict)


@torch.no_grad()
def detect_shift(model: Model, familiar: Transitions, other: Transitions) -> ShiftDetection:
    """Rank transitions by the members' disagreement, and by the model's errors.

    The disagreement is the sum over targets of epistemic variance / the training targets' variance. The
    errors' signal is the largest squared error / predicted variance.

    Args:
        familiar: Held-out transitions from the policy and the system that gave the training data.
    """
    from scipy.stats import ecdf, mannwhitneyu

    known, new = _signals(model, familiar, "the familiar data"), _signals(model, other, "the other data")
    each = mannwhitneyu(new, known, axis=1, method="asymptotic").statistic / (new.shape[1] * known.shape[1])
    best = each.argmax() if model.members > 1 else 1
    known, new = known[best], new[best]
    thresholds = np.append(np.unique(np.append(known, new))[::-1], -np.inf)
    shown = thresholds[np.linspace(0, len(thresholds) - 1, min(len(thresholds), 500)).astype(int)]
    curve = (ecdf(known).sf.evaluate(shown), ecdf(new).sf.evaluate(shown))
    return ShiftDetection(
        float(each[best]), *curve, _SIGNALS[best], dict(zip(_SIGNALS, each.tolist(), strict=True))
    )


def _signals(model: Model, data: Transitions, role: str) -> np.ndarray:
    """[2, B]."""
    parts = []
    for prediction, actual in predictions(model, model.features.past.attached(model.sound_rows(data, role))):
        disagreement = (prediction.epistemic / model.target_std.square()).sum(-1)
        errors = (actual - prediction.mean).square() / (prediction.variance + model.variance_floor)
        parts.append(torch.stack([disagreement, errors.amax(-1)]))
    return torch.cat(parts, dim=1).nan_to_num(torch.finfo(torch.float64).max).cpu().numpy()
