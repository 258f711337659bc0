"""What a teacher predicts, as examples for its student."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from dynuq.distributions import Distribution, Prediction, StudentT
from dynuq.errors import InputError
from dynuq.models.base import Model
from dynuq.models.components.features import Features
from dynuq.models.components.past import Rows
from dynuq.models.external import RecalibratedModel
from dynuq.models.forward import ForwardPass
from dynuq.models.networks.whitening import Scaling
from dynuq.training.data.examples import Examples, Whitening

_CHUNK = 2048
_ABSURD = 1e3  # standard deviations of the data
_ALIKE = 200  # rows of about the same predicted width


@dataclass(frozen=True, eq=False)
class Teacher:
    """The part of a model that a student replaces: its ensemble or, without a `forward` pass, all of it."""

    model: Model
    forward: ForwardPass | None

    @property
    def uncalibrated(self) -> Self:
        """A planner follows the members' means before recalibration, so a student must know those."""
        if self.forward:
            ensemble = replace(self.forward.ensemble, recalibration=None)
            return replace(self, forward=replace(self.forward, ensemble=ensemble))
        return replace(self, model=self.model.original) if isinstance(self.model, RecalibratedModel) else self

    @property
    def features(self) -> Features:
        """The student's. Without a trend, it predicts a quaternion's change, which needs the sign."""
        return self.model.features if self.forward else replace(self.model.features, has_matrices=False)

    def growth(self, variance: Tensor) -> Tensor:
        """The share by which its recalibration widens the members' spread, at these variances [B, D]."""
        recalibration = self.forward.ensemble.recalibration if self.forward else None
        if isinstance(self.model, RecalibratedModel):
            recalibration = self.model.recalibration
        return recalibration.factors(variance)[0] if recalibration else torch.zeros_like(variance)

    def whitening(self, real: Rows) -> Whitening:
        """For the student. Its targets have the model's scale, so that their uncertainties compare."""
        if self.forward:
            ensemble = self.forward.ensemble.to("cpu")
            return Whitening(ensemble.inputs.select([0]), ensemble.targets.select([0]))
        answers = ((inputs, Prediction(members).mean.nan_to_num()) for inputs, members in self._answers(real))
        inputs, means = (Scaling.fit(each) for each in zip(*answers, strict=True))
        return Whitening(inputs, means._replace(std=self.model.target_std.to(means.std)[None, None]))

    def examples(self, rows: Rows, whitening: Whitening) -> Examples:
        """Whitened, one for each row. The targets [B, 3D] are the mean, the noise's width and the spread."""
        parts = []
        for inputs, members in self._answers(rows):
            prediction = Prediction(members)
            widths = (each.sqrt() / whitening.targets.std[0] for each in _variances(members))
            targets = torch.cat([whitening.targets.whiten(prediction.mean)[0], *widths], dim=1)
            parts.append((whitening.inputs.whiten(inputs)[0], targets.float()))
        inputs, targets = map(torch.cat, zip(*parts, strict=True))
        return Examples(inputs, targets)

    def outcomes(self, rows: Rows, real: Tensor, generator: torch.Generator) -> Examples:
        """What might follow these rows if they were new to the teacher, given what `real` [B, D] did follow.

        Its real errors are too small if it has trained on them. So errors are drawn from its predictions, and
        dealt out among rows of a like width in the order of the real ones. That order shows whether a student
        that differs from its teacher is the nearer to the truth.
        """
        inputs, parts = zip(*self._answers(rows), strict=True)
        prediction = Prediction(type(parts[0]).join(parts, dim=1))
        mean, width = prediction.mean, torch.add(*_variances(prediction.members)).sqrt()
        drawn, errors = ((each - mean) / width for each in (prediction.sample((), generator), real))
        for alike in width.argsort(0).tensor_split(max(len(width) // _ALIKE, 1)):
            in_order = alike.gather(0, errors.gather(0, alike).argsort(0))
            errors.scatter_(0, in_order, drawn.gather(0, alike).sort(0).values)
        return Examples(torch.cat(inputs), mean + width * errors)

    def _answers(self, rows: Rows) -> Iterator[tuple[Tensor, Distribution]]:
        """The network's inputs and the members' predictions on the CPU, a piece at a time."""
        features, correction = self.features, self.forward and self.forward.correction
        for part in zip(*(each.split(_CHUNK) for each in rows), strict=True):
            state, action = (each.to(self.model.device) for each in part)
            seen = correction.acting(features.past, state, action) if correction else (state, action)
            inputs = features.inputs(*seen)
            members = self.forward.ensemble(inputs) if self.forward else self.model.predict(*seen).members
            yield inputs.cpu(), members.map(Tensor.cpu)


def _variances(members: Distribution) -> tuple[Tensor, Tensor]:
    """Of the noise and of the members' means. A Student-t's tails are left to the student's recalibration."""
    noise = members.squared_scale if isinstance(members, StudentT) else members.variance
    return noise.mean(0), Prediction(members).epistemic


def sensible(examples: Examples) -> Examples:
    """Without the rows at which a trajectory has blown up, or a user's function is not defined."""
    kept = torch.cat([values[:] for values in examples.columns], dim=1).abs().amax(1) < _ABSURD
    if kept.float().mean() < 0.5:
        raise InputError(
            "the model's predictions on this data are absurd or not finite.\nUse data like its training data."
        )
    return examples.take(kept)
