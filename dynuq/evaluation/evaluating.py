"""Run a model over held-out transitions, in float64."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from dynuq.distributions import Prediction
from dynuq.errors import InputError, unknown
from dynuq.evaluation.bootstrap import episode_numbers
from dynuq.evaluation.scores import Evaluation, Rows
from dynuq.evaluation.scoring_rules import energy_score, predictive_crps
from dynuq.features import target_columns
from dynuq.model import DynamicsModel
from dynuq.task import Task
from dynuq.transitions import Transitions

_CHUNK = 2048
_SAMPLES = 32  # a row; their noise averages out over the rows


@torch.no_grad()
def evaluate(
    model: DynamicsModel, data: Transitions, *, target: str | None = None, seed: int = 0
) -> Evaluation:
    """Score a model on transitions that neither training nor model selection saw.

    Args:
        target: "object" or "state". By default the object's displacement, where the Task has an
            object and the model predicts it, and otherwise all that the model predicts.
        seed: Of the draws behind the scores that have no closed form.
    """
    features = model._features
    features.check(data)
    target, columns = scored_columns(model, target)
    dimensions = [features.columns.index(column) for column in columns]
    generator = torch.Generator().manual_seed(seed)

    chunks = defaultdict(list)
    for prediction, actual in predictions(model, data):
        for name, values in _row_scores(
            prediction.marginal(dimensions), actual[:, dimensions], generator
        ).items():
            chunks[name].append(values.cpu().numpy())
    arrays = {name: np.concatenate(chunks.pop(name)) for name in list(chunks)}
    rows = Rows(**arrays, episodes=episode_numbers(data), strata=_strata(features.task, data))
    floors = model._ensemble.floor.amin(0)[0, dimensions].cpu().numpy()
    return Evaluation(target, [model.target_names[d] for d in dimensions], data.fingerprint(), rows, floors)


def predictions(model: DynamicsModel, data: Transitions) -> Iterator[tuple[Prediction, Tensor]]:
    """Predictions and their targets, a piece of the data at a time."""
    for start in range(0, len(data), _CHUNK):
        obs, action, next_obs = (
            torch.from_numpy(np.array(array[start : start + _CHUNK], dtype=np.float64)).to(model.device)
            for array in (data.observations, data.actions, data.next_observations)
        )
        yield model.predict(obs, action), model._features.targets(obs, next_obs)


def _row_scores(prediction: Prediction, target: Tensor, generator: torch.Generator) -> dict[str, Tensor]:
    samples = prediction.sample(_SAMPLES, generator)
    crps = predictive_crps(prediction, samples, target)
    scores = {"targets": target, "residuals": target - prediction.mean, "crps": crps}
    scores["energy"] = energy_score(samples, target) if target.shape[1] > 1 else crps[:, 0]
    if not prediction.members.has_density:
        return scores
    return scores | {
        "variances": prediction.variance,
        "pit": prediction.cdf(target),
        "log_probs": prediction.log_prob(target),
        "marginal_log_probs": prediction.members.log_prob(target).logsumexp(0)
        - np.log(len(prediction.members.mean)),
    }


def _strata(task: Task, data: Transitions) -> dict[str, np.ndarray]:
    masks = {}
    if task.object_position:
        moving = task.moves(data.observations, data.next_observations)
        masks = {"resting": ~moving, "moving": moving}
    if data.contacts is not None:
        masks["contact"] = data.contacts
    return {name: mask for name, mask in masks.items() if mask.any()}


def scored_columns(model: DynamicsModel, target: str | None) -> tuple[str, tuple[int, ...]]:
    """What `evaluate`'s `target` comes to for this model: its name, and its observation columns."""
    features = model._features
    if target is None:
        if features.task.object_position and {*features.task.object_position} <= {*features.columns}:
            target = "object"
        elif features.covers_state:
            target = "state"
        else:
            return "columns", features.columns
    if target not in ("object", "state"):
        raise unknown("target", target, ["object", "state"])
    if target == "object" and not features.task.object_position:
        raise InputError("this model's Task names no object.\nLeave --target out, or train with --task.")
    columns = target_columns(features.task, features.observation_size, target)
    if not {*columns} <= {*features.columns}:
        raise InputError(
            f"this model predicts only {', '.join(model.target_names)}, so it cannot be scored on "
            f"the {target}.\nLeave --target out, or train with --target {target}."
        )
    return target, columns
