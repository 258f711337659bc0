"""The forward pass: from states and actions to what each member of a trained ensemble predicts."""

from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from dynuq.distributions import Distribution
from dynuq.models.components.correction import Correction, Offset
from dynuq.models.components.features import Features
from dynuq.models.components.trend import Trend
from dynuq.models.networks.ensemble import Ensemble
from dynuq.models.networks.frozen import FrozenEnsemble
from dynuq.models.networks.mlp import Mlp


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
        members = members.moved(self.trend(self.features, state, action, inputs)) if self.trend else members
        return self.offset(inputs, members) if self.offset else members

    def means(self, state: Tensor, action: Tensor) -> Tensor:
        """[E, B, D]: each member's mean before recalibration, which takes less work."""
        state, action, inputs = self._given(state, action)
        means = self.ensemble.means(inputs)
        means = means + self.trend(self.features, state, action, inputs) if self.trend else means
        return self.offset.moved(inputs, means) if self.offset else means

    @property
    def offset(self) -> Offset | None:
        return self.correction.offset if self.correction else None

    def _given(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The state and the action as the network sees them, and its inputs."""
        if self.correction:
            state, action = self.correction.acting(self.features.past, state, action)
        return state, action, self.features.inputs(state, action)

    def frozen(self) -> Self:
        """For many steps without gradients. Only the built-in network has a quicker form."""
        if not isinstance(self.ensemble.network, Mlp):
            return self
        return replace(self, ensemble=FrozenEnsemble(self.ensemble))
