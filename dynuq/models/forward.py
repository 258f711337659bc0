"""The forward pass: from states and actions to what each member of a trained ensemble predicts."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import torch
from torch import Tensor

from dynuq.distributions import Distribution, Point, Prediction
from dynuq.distributions.prediction import predict_by_rows
from dynuq.models.components.correction import Correction, Offset
from dynuq.models.components.features import Features
from dynuq.models.components.trend import Trend
from dynuq.models.jacobians import by_inputs
from dynuq.models.networks.ensemble import Ensemble
from dynuq.models.networks.frozen import FrozenEnsemble, FrozenStudent
from dynuq.models.networks.mlp import Mlp
from dynuq.models.networks.student import Student
from dynuq.models.replay.programs import Programs


@dataclass(frozen=True, eq=False)
class _WithMoments(Prediction):
    """With its mean and its variance, which cost a program less than it costs torch to compute one."""

    moments: tuple[Tensor, ...] = field(default=(), repr=False)

    @property
    def mean(self) -> Tensor:
        return self.moments[0].clone() if self.moments else super().mean

    @property
    def variance(self) -> Tensor:
        return self.moments[1].clone() if self.moments else super().variance


@dataclass(frozen=True, eq=False)
class ForwardPass:
    """The features' inputs go through the ensemble, and the trend is added to the result.

    States and actions are rows [B, ...] for all members, or each member's own [E, B, ...].

    Attributes:
        correction: That of an adapted model. It changes the actions before all that, and the result after it.
        per_member: As for `Ensemble`. Without it, a recalibrated ensemble cannot take each member's own rows.
    """

    features: Features
    ensemble: Ensemble
    trend: Trend | None
    correction: Correction | None = None
    per_member: bool = False

    def __call__(self, state: Tensor, action: Tensor) -> Distribution:
        """A distribution of the targets, over [E, B, D]."""
        state, action, inputs = self._given(state, action)
        members = self.ensemble(inputs, self.per_member)
        if self.trend:
            members = self.trend.applied(self.features, state, action, inputs, members)
        return self.offset(inputs, members) if self.offset else members

    def predict(self, state: Tensor, action: Tensor) -> Prediction:
        """For [..., W] and [..., A]. One row is replayed, since the calls into torch are all its work."""
        if state.numel() != state.shape[-1] or not self._programs.replays:
            return predict_by_rows(self, state, action)
        members, *moments = self._programs(self._with_moments, state, action)
        return _WithMoments(members, tuple(moments))

    def _with_moments(self, state: Tensor, action: Tensor) -> tuple[Distribution, Tensor, Tensor]:
        prediction = predict_by_rows(self, state, action)
        return prediction.members, prediction.mean, prediction.variance

    @torch.no_grad()
    def jacobians(self, state: Tensor, action: Tensor) -> tuple[Tensor, ...]:
        """As `Model.linearize`, if it `is_own`."""
        is_one_row = state.numel() == state.shape[-1]
        return (
            self._programs(self._jacobians, state, action) if is_one_row else self._jacobians(state, action)
        )

    def _jacobians(self, state: Tensor, action: Tensor) -> tuple[Tensor, ...]:
        return by_inputs(self.features, partial(predict_by_rows, self), state, action)

    def means(self, state: Tensor, action: Tensor) -> Tensor:
        """[E, B, D]: each member's mean before recalibration, which takes less work."""
        state, action, inputs = self._given(state, action)
        means = self.ensemble.means(inputs)
        if self.trend:
            means = self.trend.applied(self.features, state, action, inputs, Point(means)).mean
        return self.offset.moved(inputs, means) if self.offset else means

    @property
    def has_one_member(self) -> bool:
        """Whether `one_member` serves: it is a frozen student's, and is recalibrated exactly."""
        is_student = isinstance(self.ensemble, FrozenStudent) and self.ensemble.has_variance
        is_shifted = self.trend is None or self.trend.only_shifts(self.features)
        return is_student and is_shifted and not (self.offset or self.per_member)

    def one_member(self, state: Tensor, action: Tensor, member: Tensor) -> tuple[Distribution, Tensor]:
        """As `FrozenStudent.one_member`."""
        assert isinstance(self.ensemble, FrozenStudent)
        state, action, inputs = self._given(state, action)
        own, epistemic = self.ensemble.one_member(inputs, member)
        return own.moved(self.trend(self.features, state, action, inputs)) if self.trend else own, epistemic

    @property
    def offset(self) -> Offset | None:
        return self.correction.offset if self.correction else None

    @property
    def is_own(self) -> bool:
        """Whether it runs no code of the user's, so that `Programs` may replay it."""
        return isinstance(self.ensemble.network, Mlp | Student) and not (self.trend and self.trend.prior)

    @cached_property
    def _programs(self) -> Programs:
        return Programs(self.is_own)

    def _given(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The state and the action as the network sees them, and its inputs."""
        if self.correction:
            state, action = self.correction.acting(self.features.past, state, action)
        return state, action, self.features.inputs(state, action)

    def frozen(self) -> Self:
        """For many steps without gradients. A user's network has no quicker form."""
        kind = {Mlp: FrozenEnsemble, Student: FrozenStudent}.get(type(self.ensemble.network))
        return replace(self, ensemble=kind(self.ensemble)) if kind else self
