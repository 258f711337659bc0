"""`calibrate`: make a model's uncertainty honest on validation data, one step ahead and many."""

from copy import copy
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch

from dynuq.errors import InputError, warn_of_data
from dynuq.models.base import Model
from dynuq.models.components.seen_rows import RowSample
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.external import RecalibratedModel
from dynuq.readings import warn_of_bad_readings
from dynuq.task import Task
from dynuq.training.calibration.one_step import fit_recalibration
from dynuq.training.calibration.rollout_noise import fit_persistence
from dynuq.training.data.examples import Computed, as_examples
from dynuq.transitions import Transitions

AnyModel = TypeVar("AnyModel", bound=Model)

_HARMLESS_SHARE = 0.1  # of training rows; states at rest may repeat by themselves
_RESTING_COUNTS, _CONTACT_COUNTS = 0.1, 3.0


def calibrate(model: AnyModel, data: Transitions) -> AnyModel:
    """A copy of the model whose uncertainty is repaired on validation data. Its mean stays the same.

    An earlier recalibration is replaced. The data must be neither the training nor the test data. The copy
    can be saved unless the model is from `from_function`, or overrides `predict`.
    """
    sound = model.sound_rows(data).with_known_next()
    if not model.predict(model.observations(sound[:1]), sound.actions[:1]).members.has_density:
        raise InputError("a model trained with MSE has no variance to recalibrate.\nTrain with beta-nll.")
    if model.config.get("robust", True):
        warn_of_bad_readings(data.bad_readings(), "the recalibration data", model.task)
    return recalibrated(model, _unseen(model, sound))


def _unseen(model: Model, data: Transitions) -> Transitions:
    """Errors on training rows are too small, and would make the intervals too narrow."""
    if not (share := model.overlap(data).get("training")):
        return data
    cause, sample = f"the model trained on {share:.0%} of the recalibration rows", model.seen.get("training")
    if sample and sample.is_whole and not (known := sample.holds(data)).all():
        warn_of_data(f"{cause}.\nThey are left out.")
        return data[~known]
    if share > _HARMLESS_SHARE:
        raise InputError(f"{cause}, so its intervals would come out too narrow.\nUse validation data.")
    return data


def recalibrated(model: Model, data: Transitions) -> Any:
    """`calibrate`, on rows that have been checked."""
    result = recalibrated_one_step(model, data)
    result.persistence = fit_persistence(result, model.features.past.attached(data))
    return result


def recalibrated_one_step(model: Model, data: Transitions) -> Any:
    model = model.original if isinstance(model, RecalibratedModel) else model
    rows = model.features.past.attached(data)
    focus = _focus(model.features.task, rows)
    result: Model
    if isinstance(model, DynamicsModel) and model.predicts_by_ensemble:
        raw, result = replace(model.ensemble, recalibration=None), copy(model)
        examples = as_examples(model.features, rows, trend=model.trend)
        result.ensemble = replace(raw, recalibration=fit_recalibration(raw, examples, raw.floor, focus))
    else:
        size = model.features.past.width
        joined = Computed(lambda *both: torch.cat(both, dim=1), rows.observations, rows.actions)
        fitted = fit_recalibration(
            lambda x: model.predict(x[:, :size], x[:, size:]).members,
            replace(as_examples(model.features, rows), inputs=joined),
            model.variance_floor,
            focus,
        )
        result = RecalibratedModel(model, fitted)
    result.config, result.history = model.config | {"calibrate": True}, model.history
    result.cautions = model.cautions
    result.seen = model.seen | {"recalibration": RowSample.of(data)}
    result.calibration_fingerprint = data.fingerprint()
    return result


def _focus(task: Task, data: Transitions) -> torch.Tensor | None:
    """Intervals matter where something happens. Resting rows and contacts would else be judged by number."""
    if not task.object_position:
        return None
    weights = np.where(task.moves(data.observations, data.next_observations), 1.0, _RESTING_COUNTS)
    return torch.from_numpy(
        weights if data.contacts is None else np.where(data.contacts, _CONTACT_COUNTS, weights)
    )
