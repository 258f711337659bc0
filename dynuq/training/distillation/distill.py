"""`distill`: ask a model about many rows, and teach one network its answers."""

import math
from dataclasses import fields, replace
from typing import Any

import torch

from dynuq._support.devices import for_training
from dynuq.errors import InputError
from dynuq.evaluation.cross_fit import as_doubles
from dynuq.models.base import Model
from dynuq.models.components.features import Features
from dynuq.models.components.mirrors import with_images
from dynuq.models.components.past import Rows
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.networks.ensemble import Ensemble
from dynuq.models.networks.mlp import Mlp
from dynuq.models.networks.student import LEAST_MEMBERS, Student
from dynuq.training.calibration.one_step import fit_recalibration, focus_on_motion
from dynuq.training.config.resolve import for_data
from dynuq.training.config.settings import Config
from dynuq.training.data.examples import as_examples
from dynuq.training.distillation.answers import Teacher, sensible
from dynuq.training.distillation.imitation import can_start_from, trained_student
from dynuq.training.distillation.questions import draw_questions
from dynuq.transitions import Transitions

_LEAST_ROWS = 100
_HELD_OUT = 0.1
_LEAST_SEEN = 1_500_000  # rows in all of a student's batches, however small the data
_FROM_NEW_WEIGHTS = 3  # times as many updates
_EPOCHS = 10  # over the questions, unless that would take too many of them
_MOST_NUMBERS = 40_000_000  # in the questions and their answers
_OUTCOMES = 10_000


@for_training()
def distill(
    model: Model,
    data: Transitions,
    *,
    layers: int | None = None,
    width: int | None = None,
    effort: float = 1.0,
    seed: int = 0,
    progress: bool = True,
) -> DynamicsModel:
    """A model of one network, which has learned this model's mean and both its uncertainties.

    It is trained on the model's device, and the model is left as it is. docs/distilling.md says more.

    Args:
        data: Says where the model will be used, as its training data does. The student learns
            the model's predictions there, and not what really followed.
        layers, width: Of the hidden layers. By default they are those of a member, or else 3 and 128.
        effort: Multiplies the updates, which follow from the data's size.
    """
    if not isinstance(model, Model) or not isinstance(data, Transitions):
        raise InputError(
            "distill takes a model and dynuq.Transitions.\n"
            "For files, use dynuq.DynamicsModel.load(path) and dynuq.Transitions.load(path)."
        )
    forward = model.forward_pass()
    config = _settings(model, {"layers": layers, "width": width, "effort": effort, "seed": seed})
    start = forward.ensemble if forward and can_start_from(forward.ensemble, config) else None
    taught, held_out = _parts(model, data, seed)
    config, count = _with_lengths(for_data(config, taught, held_out), model, len(taught), start is None)
    teacher, generator = Teacher(model, forward).uncalibrated, torch.Generator().manual_seed(seed % 2**64)

    with torch.no_grad():
        real, focus = _real_rows(model.features, taught, count, generator)
        whitening = teacher.whitening(real)
        doubt = teacher.examples(real, whitening).targets[:][:, len(model.target_names) :].norm(dim=1)
        questions = draw_questions(model, real, focus, doubt, count, generator)
        examples = sensible(teacher.examples(questions, whitening))
        has_variance = model.predict(real.observations[:1], real.actions[:1]).members.has_density
    ensemble = trained_student(examples, whitening, config, start, model.device, progress)
    ensemble = replace(ensemble, has_variance=has_variance)
    if has_variance:
        ensemble = _recalibrated(ensemble, Teacher(model, forward), held_out, config.effort, generator)

    facts = {each.name: getattr(model, each.name) for each in fields(Model)}
    facts |= {"config": _stored(model, config), "history": [], "sample_rows": Rows.sample(taught)}
    facts |= {"trend": forward.trend, "correction": forward.correction} if forward else {}
    facts["features"] = teacher.features
    return DynamicsModel(**facts, ensemble=ensemble)


def _settings(model: Model, given: dict[str, Any]) -> Config:
    forward, usual = model.forward_pass(), dict[str, Any]()
    network = forward and forward.ensemble.network
    if isinstance(mlp := network.mlp if isinstance(network, Student) else network, Mlp):
        usual = {"layers": len(mlp.sizes) - 2, "width": mlp.sizes[1], "activation": mlp.activation}
    members = max(model.members, LEAST_MEMBERS) if model.members > 1 else 1
    usual |= {"members": members, "precision": model.config.get("precision", Config.precision)}
    return Config(**usual | {name: own for name, own in given.items() if own is not None}, validate_every=1)


def _parts(model: Model, data: Transitions, seed: int) -> tuple[Transitions, Transitions]:
    """The rows to teach with, and those on which to recalibrate, with their past."""
    sound = model.sound_rows(data).with_known_next()
    if len(sound) < _LEAST_ROWS:
        raise InputError(
            f"distill needs at least {_LEAST_ROWS} sound transitions; got {len(sound)}.\n"
            "Give the model's training data."
        )
    taught, held_out = model.features.past.attached(sound).split((1 - _HELD_OUT, _HELD_OUT), seed)
    return taught, held_out


def _with_lengths(config: Config, model: Model, rows: int, is_new: bool) -> tuple[Config, int]:
    """With its epochs, and the number of questions. It gets as many updates as `fit` would give a member."""
    assert config.epochs
    seen = max(config.epochs * rows, _LEAST_SEEN * config.effort) * (_FROM_NEW_WEIGHTS if is_new else 1)
    most = _MOST_NUMBERS / (model.features.past.width + model.features.input_size + 3 * len(model.target_std))
    count = math.ceil(max(min(seen / _EPOCHS, most), config.batch_size))
    return replace(config, epochs=math.ceil(seen / count)), count


def _real_rows(
    features: Features, taught: Transitions, most: int, generator: torch.Generator
) -> tuple[Rows, torch.Tensor]:
    """Some of them and of their mirror images, and how much each counts."""
    states, actions, _ = map(as_doubles, with_images(features, taught))
    chosen = torch.randperm(len(actions), generator=generator)[:most]
    return Rows(states[chosen], actions[chosen]), focus_on_motion(features.task, taught)[chosen % len(taught)]


def _recalibrated(
    student: Ensemble, teacher: Teacher, held_out: Transitions, effort: float, generator: torch.Generator
) -> Ensemble:
    """Its intervals come to be as honest as the teacher's. Few rows are each given several outcomes."""
    chosen = torch.linspace(0, len(held_out) - 1, math.ceil(_OUTCOMES * min(max(effort, 0.1), 1))).long()
    rows = Rows(*(as_doubles(each)[chosen] for each in (held_out.observations, held_out.actions)))
    real = as_examples(teacher.features, held_out, trend=teacher.forward.trend if teacher.forward else None)
    with torch.no_grad():
        outcomes = teacher.outcomes(rows, real.targets[chosen], generator)
    focus = focus_on_motion(teacher.features.task, held_out[chosen.numpy()])
    fitted = fit_recalibration(student, outcomes, student.floor, focus, effort, teacher.growth)
    return replace(student, recalibration=fitted)


def _stored(model: Model, config: Config) -> dict[str, Any]:
    """The teacher's settings, with the student's network."""
    own = {name: getattr(config, name) for name in ("layers", "width", "activation", "head", "members")}
    return model.config | own | {"network": None}
