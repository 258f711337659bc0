"""What `dynuq.adapt` adds to a trained model: a gain on each action, and an offset on each target."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from dynuq.distributions import Distribution, Prediction
from dynuq.models.components.past import Past

_SHARPNESS = (0.5, 2.0, 8.0, 32.0)
_FREQUENCIES, _WAVES = (0.7, 2.0), 32  # so many sines of each typical frequency
_REACH = 8.0  # in standard deviations; beyond it the terms stop growing, or a run that strays would explode


class Terms(NamedTuple):
    """The P functions that each target's offset is a weighted sum of.

    They are a constant, the whitened inputs, sines of random mixtures of those, and tanhs of the change that
    the network predicts for that target. The last tell moving from resting, as friction does.

    Attributes:
        centre, scale: [in], of the inputs.
        waves: [in + 1, sines], their frequencies and then their phases.
        sharpness: [D, tanhs].
    """

    centre: Tensor
    scale: Tensor
    waves: Tensor
    sharpness: Tensor

    @classmethod
    def draw(cls, centre: Tensor, scale: Tensor, target_std: Tensor) -> Self:
        generator, size = torch.Generator().manual_seed(0), len(centre)
        frequencies = torch.tensor(_FREQUENCIES, device="cpu").repeat_interleave(_WAVES) / size**0.5
        waves = torch.randn(
            size + 1, len(frequencies), generator=generator, dtype=torch.float32, device="cpu"
        )
        waves = torch.cat([waves[:-1] * frequencies, torch.pi * waves[-1:]]).to(centre.device, torch.float32)
        return cls(centre, scale, waves, (target_std.new_tensor(_SHARPNESS) / target_std[:, None]).float())

    @property
    def group_sizes(self) -> list[int]:
        return [1, len(self.centre), *[_WAVES] * len(_FREQUENCIES), self.sharpness.shape[1]]

    def __call__(self, inputs: Tensor, change: Tensor) -> Tensor:
        """[..., in] and [..., D] -> [D, rows, P], in float32."""
        whitened = ((inputs - self.centre) / self.scale).float().clamp(-_REACH, _REACH).flatten(0, -2)
        sines = torch.addmm(self.waves[-1], whitened, self.waves[:-1]).sin()
        shared = torch.cat([pad(whitened, (1, 0), value=1.0), sines], dim=-1)
        own = (change.float().flatten(0, -2).T[..., None] * self.sharpness[:, None]).tanh()
        return torch.cat([shared.expand(len(own), -1, -1), own], dim=-1)


class Offset(NamedTuple):
    """A Bayesian linear regression of the network's errors, for each target.

    Attributes:
        weights: [D, P, 1], of the terms.
        root: [D, P, P]. Times its transpose, it is the weights' covariance.
        widening: [3, D], the factors on the three `variance_parts`, whose sum is the new variance.
        correlation: [D], the least with which a simulation's noise carries over from step to step.
    """

    terms: Terms
    weights: Tensor
    root: Tensor
    widening: Tensor
    correlation: Tensor

    def __call__(self, inputs: Tensor, members: Distribution) -> Distribution:
        """Moved by the offset, and stretched about their mean. Members with rows of their own keep apart."""
        before = Prediction(members) if inputs.ndim == 2 else members
        mean, variance = before.mean, before.variance
        terms = self.terms(inputs, mean)
        shift = _by_row(terms @ self.weights, mean)
        doubt = _by_row((terms @ self.root).square().sum(-1, keepdim=True), mean)
        parts = zip(self.widening, variance_parts(variance, doubt, shift), strict=True)
        stretch = (sum(factor * part for factor, part in parts) / variance).sqrt()
        return members.moved(-mean).affine(stretch, mean + shift)

    def moved(self, inputs: Tensor, means: Tensor) -> Tensor:
        """The members' means alone, [E, B, D]."""
        mean = means.mean(0) if inputs.ndim == 2 else means
        return means + _by_row(self.terms(inputs, mean) @ self.weights, mean)

    @property
    def touched(self) -> Tensor:
        """[D]: the targets that it moves or widens."""
        return self.weights.flatten(1).any(1) | (self.widening[0] > 1)

    def unwidened(self) -> Self:
        widening = pad(torch.ones_like(self.widening[:1]), (0, 0, 0, 2))
        return self._replace(widening=widening, correlation=0 * self.correlation)

    def to(self, device: torch.device | str) -> Self:
        terms = Terms(*(each.to(device) for each in self.terms))
        return type(self)(terms, *(each.to(device) for each in self[1:]))


class Correction(NamedTuple):
    """The model sees each action times its gain [A], and the offset is added to what it then predicts."""

    gains: Tensor
    offset: Offset | None = None

    def acting(self, past: Past, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """Both with the gains on all their actions, the past ones too."""
        if past.steps:
            observation = (past.observation_size, 0)
            each_step = pad(self.gains, observation, value=1.0).repeat(past.steps)
            state = state * pad(each_step, observation, value=1.0)
        return state, action * self.gains

    def unwidened(self) -> Self:
        return self._replace(offset=self.offset and self.offset.unwidened())

    def to(self, device: torch.device | str) -> Self:
        return type(self)(self.gains.to(device), self.offset and self.offset.to(device))


def variance_parts(variance: Tensor, doubt: Tensor, shift: Tensor) -> list[Tensor]:
    """The model's own variance, the regression's, and the squared offset, for what the terms cannot fit."""
    return [variance, doubt, shift.square()]


def _by_row(values: Tensor, like: Tensor) -> Tensor:
    """[D, rows, 1] -> [..., D]."""
    return values[..., 0].T.reshape(like.shape).to(like.dtype)
