"""Run a model over held-out transitions, in float64."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dynuq._support.devices import cpu_by_default
from dynuq.distributions import Gaussian, Prediction
from dynuq.errors import InputError, unknown, warn_of_data
from dynuq.evaluation.baselines import baseline_rmse, linear_bias, linear_errors
from dynuq.evaluation.bootstrap import episode_numbers
from dynuq.evaluation.one_step.decomposition import normal_residuals
from dynuq.evaluation.one_step.learned import learned_scores
from dynuq.evaluation.one_step.left_out import LeftOut
from dynuq.evaluation.one_step.scores import Evaluation, Rows, describe_overlap
from dynuq.evaluation.scoring_rules import energy_score, predictive_crps
from dynuq.models.base import Model
from dynuq.models.components.features import target_columns
from dynuq.readings import describe_bad_readings
from dynuq.task import Task
from dynuq.transitions import Transitions

_CHUNK = 2048
_SAMPLES = 32  # draws for each transition; their noise averages out over the transitions


def evaluate(model: Model, data: Transitions, *, target: str | None = None, seed: int = 0) -> Evaluation:
    """Score a model on transitions that neither training nor model selection saw.

    Bad readings and rows of weight 0 count in no score. The result's `left_out` lists them.

    Args:
        target: "object" or "state". By default the object's displacement, where the Task has an
            object and the model predicts it, and otherwise all that the model predicts.
        seed: Seeds the random draws for the scores that have no closed form.

    Warns:
        DataWarning: If the model has trained on some of the rows, or they hold bad readings.
    """
    sound = model.sound_rows(data)
    scores = scores_of(model, sound, target, seed)
    left_out = LeftOut.of(data, model.config.get("robust", True))
    if left_out.bad_readings:
        found = describe_bad_readings(data.bad_readings(), "the scored data", model.task)
        warn_of_data(f"{found}\nThose values count in no score.")
    if flattering := scores.overlap.keys() & {"training", "recalibration", "adaptation"}:
        seen = describe_overlap({part: scores.overlap[part] for part in sorted(flattering)})
        warn_of_data(f"{seen}, which flatters the model.\nScore it on data that it has not seen.")
    return _beside_least_squares(model, sound, replace(scores, left_out=left_out))


@cpu_by_default()
def _beside_least_squares(model: Model, data: Transitions, scores: Evaluation) -> Evaluation:
    """With the baselines, and with the bias that a linear fit finds in the model's errors."""
    features, names = model.features, scores.target_names
    dimensions = scored_dimensions(model, scores.target if scores.target != "columns" else None)
    linear = linear_errors(features, data, np.arange(scores.n)[None])
    errors = {name: np.sqrt(np.mean(own[0][:, dimensions] ** 2, axis=0)) for name, own in linear.items()}
    errors["no_change"] = np.array([each.unchanged_rmse for each in scores.dimensions.values()])
    bias = linear_bias(features, features.past.attached(data), scores.residuals)
    return replace(
        scores, dimension_baselines=baseline_rmse(errors), bias=dict(zip(names, bias.tolist(), strict=True))
    )


@torch.no_grad()
@cpu_by_default()
def scores_of(model: Model, data: Transitions, target: str | None = None, seed: int = 0) -> Evaluation:
    """`evaluate` without its warnings and baselines, for rows that have been checked and screened."""
    features = model.features
    given, data = data, features.past.attached(data)
    target, dimensions = scored_columns(model, target)[0], scored_dimensions(model, target)
    varying = varying_dimensions(model, data, dimensions)
    generator, chunks = torch.Generator().manual_seed(seed % 2**64), defaultdict(list)
    for prediction, actual in predictions(model, data):
        scores = _row_scores(prediction.marginal(dimensions), actual[:, dimensions], varying, generator)
        for name, values in scores.items():
            chunks[name].append(values.cpu().numpy())
    arrays = {name: np.concatenate(chunks.pop(name)) for name in list(chunks)}
    rows = Rows(**arrays, episodes=episode_numbers(data), strata=_strata(features.task, data))
    floors = model.variance_floor[dimensions].cpu().numpy()
    names = [model.target_names[d] for d in dimensions]
    constant = [name for index, name in enumerate(names) if index not in varying]
    known = given.with_known_next()
    about = (model.overlap(known), learned_scores(model, known))
    correlations = dict(zip(names, _autocorrelation(rows.residuals, data).tolist(), strict=True))
    return Evaluation(
        target, names, given.fingerprint(), rows, floors, constant, *about, autocorrelation=correlations
    )


def _autocorrelation(residuals: np.ndarray, data: Transitions) -> np.ndarray:
    """[D], between one step and the next. NaN without such pairs."""
    rows, centred = np.flatnonzero(data.continues()), residuals - residuals.mean(0)
    earlier, later = centred[rows], centred[rows + 1]
    with np.errstate(all="ignore"):
        return (earlier * later).sum(0) / np.sqrt((earlier**2).sum(0) * (later**2).sum(0))


def varying_dimensions(model: Model, data: Transitions, dimensions: list[int]) -> list[int]:
    """Indices into `dimensions`, without the targets that are constant and are predicted exactly.

    Such targets would show perfect accuracy, intervals that are too wide, and the highest LL that the
    variance floor allows. If all targets are like that, all are kept.
    """
    prediction, actual = next(predictions(model, data))
    errors = (prediction.mean - actual).abs().amax(0) - 1e-12 * actual[0].abs()
    exact = [d for d in dimensions if errors[d] <= 0]
    columns = {d: model.features.columns[d] for d in exact}
    constant = {
        d
        for d, c in columns.items()
        if not np.ptp(1.0 * data.next_observations[:, c] - data.observations[:, c])
    }
    return [index for index, d in enumerate(dimensions) if d not in constant] or [*range(len(dimensions))]


def predictions(model: Model, data: Transitions) -> Iterator[tuple[Prediction, Tensor]]:
    """Predictions and their targets, a piece at a time, for transitions with their past."""
    for start in range(0, len(data), _CHUNK):
        obs, action, next_obs = (
            torch.from_numpy(np.array(array[start : start + _CHUNK], dtype=np.float64)).to(model.device)
            for array in (data.observations, data.actions, data.next_observations)
        )
        yield model.predict(obs, action), model.features.targets(obs, next_obs)


def _row_scores(
    prediction: Prediction, target: Tensor, varying: list[int], generator: torch.Generator
) -> dict[str, Tensor]:
    samples = prediction.sample(_SAMPLES, generator)
    crps = predictive_crps(prediction, samples, target)
    scores = {"targets": target, "residuals": target - prediction.mean, "crps": crps}
    scores["energy"] = (
        energy_score(samples[..., varying], target[:, varying]) if len(varying) > 1 else crps[:, varying[0]]
    )
    if not prediction.members.has_density:
        return scores
    scores |= {
        "variances": prediction.variance,
        "pit": prediction.cdf(target),
        "log_probs": prediction.marginal(varying).log_prob(target[:, varying]),
        "marginal_log_probs": prediction.members.log_prob(target).logsumexp(0)
        - np.log(len(prediction.members.mean)),
    }
    if not isinstance(prediction.members, Gaussian):
        scores["normal_residuals"] = normal_residuals(
            scores["pit"], scores["marginal_log_probs"], scores["variances"]
        )
    return scores


def _strata(task: Task, data: Transitions) -> dict[str, np.ndarray]:
    masks = {}
    if task.object_position:
        moving = task.moves(data.observations, data.next_observations)
        masks = {"resting": ~moving, "moving": moving}
    if data.contacts is not None:
        masks["contact"] = data.contacts
    return {name: mask for name, mask in masks.items() if mask.any()}


def scored_dimensions(model: Model, target: str | None) -> list[int]:
    """The places of `scored_columns` among the targets."""
    return [*map(model.features.columns.index, scored_columns(model, target)[1])]


def scored_columns(model: Model, target: str | None) -> tuple[str, tuple[int, ...]]:
    """Resolve `evaluate`'s `target` for this model, to a name and the observation columns that it covers."""
    features = model.features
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
