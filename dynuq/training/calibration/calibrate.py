"""`calibrate`: make a model's uncertainty honest on validation data, one step ahead and many."""

from copy import copy
from dataclasses import fields, replace
from typing import Any, TypeVar

import torch

from dynuq._support.validation import Positive, checked
from dynuq.errors import InputError, warn_of_data
from dynuq.models.base import Model
from dynuq.models.components.correction import Correction
from dynuq.models.components.seen_rows import RowSample
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.external import RecalibratedModel
from dynuq.models.forward import ForwardPass
from dynuq.models.networks.recalibration import Recalibration
from dynuq.readings import warn_of_bad_readings
from dynuq.training.calibration.one_step import fit_recalibration, focus_on_motion, share_of_work
from dynuq.training.calibration.rollout_noise import fit_persistence
from dynuq.training.data.examples import Computed, Examples, as_examples
from dynuq.transitions import Transitions

AnyModel = TypeVar("AnyModel", bound=Model)

_HARMLESS_SHARE = 0.1  # of training rows; states at rest may repeat by themselves


def calibrate(model: AnyModel, data: Transitions, *, effort: float = 1.0) -> AnyModel:
    """A copy of the model whose uncertainty is repaired on validation data. Its mean stays the same.

    An earlier recalibration is replaced. The data must be neither the training nor the test data. The copy
    can be saved unless the model is from `from_function`, or overrides `predict`.

    Args:
        effort: Below 0.5, it does less work, and repairs less.
    """
    sound = model.sound_rows(data).with_known_next()
    if not model.predict(model.observations(sound[:1]), sound.actions[:1]).members.has_density:
        raise InputError("a model trained with MSE has no variance to recalibrate.\nTrain with beta-nll.")
    if model.config.get("robust", True):
        warn_of_bad_readings(data.bad_readings(), "the recalibration data", model.task)
    return recalibrated(model, _unseen(model, sound), checked("effort", effort, Positive))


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


def recalibrated(model: Model, data: Transitions, effort: float | None = None) -> Any:
    """`calibrate`, on rows that have been checked. The `effort` is that of its training, unless given."""
    effort = effort or model.config.get("effort", 1.0)
    result = recalibrated_one_step(model, data, effort)
    result.persistence = fit_persistence(result, model.features.past.attached(data), share_of_work(effort))
    return result


def recalibrated_one_step(model: Model, data: Transitions, effort: float | None = None) -> Any:
    rows, size = model.features.past.attached(data), model.features.past.width
    raw, forward = _with_recalibration(model, None), model.forward_pass()
    joined = Computed(lambda *both: torch.cat(both, dim=1), rows.observations, rows.actions)
    members, examples = lambda *both: raw.predict(*both).members, as_examples(model.features, rows)
    if (bare := raw.forward_pass()) and bare.trend and model.features.frames:
        members, examples = _in_frames(bare, rows, examples)
    fitted = fit_recalibration(
        lambda x: members(x[:, :size], x[:, size:]),
        replace(examples, inputs=joined),
        forward.ensemble.floor if forward else model.variance_floor,
        focus_on_motion(model.features.task, rows),
        effort or model.config.get("effort", 1.0),
    )
    result = _with_recalibration(model, fitted)
    result.config = model.config | {"calibrate": True}
    result.seen = model.seen | {"recalibration": RowSample.of(data)}
    result.calibration_fingerprint = data.fingerprint()
    return result


def _in_frames(forward: ForwardPass, rows: Transitions, examples: Examples) -> tuple[Any, Examples]:
    """A recalibration acts on the ensemble's own outputs, so the errors are turned into their frames."""
    features, device = forward.features, forward.ensemble.parameters.device
    network = replace(
        forward, trend=None, correction=forward.correction and Correction(forward.correction.gains)
    )

    @torch.no_grad()
    def targets(*step: torch.Tensor) -> torch.Tensor:
        state, action, after = (each.to(device) for each in step)
        errors = features.targets(state, after) - forward.means(state, action).mean(0)
        return (network.means(state, action).mean(0) + features.frames.local(state, errors)).cpu()

    arrays = (rows.observations, rows.actions, rows.next_observations)
    return network, replace(examples, targets=Computed(targets, *arrays))


def _with_recalibration(model: Model, recalibration: Recalibration | None) -> Model:
    """With this one in place of any that it has. The model itself is left as it is."""
    if isinstance(model, DynamicsModel) and model.forward_pass():
        result = copy(model)
        result.ensemble = replace(model.ensemble, recalibration=recalibration)
        result.correction = model.correction and model.correction.unwidened()
        return result
    original = model.original if isinstance(model, RecalibratedModel) else model
    if recalibration is None:
        return original
    facts = {each.name: getattr(original, each.name) for each in fields(Model)}
    return RecalibratedModel(**facts, original=original, recalibration=recalibration)
