"""A model prepared for many steps without gradients, in which each member follows trajectories of its own."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from dynuq.distributions import Distribution, Prediction
from dynuq.models.components.features import Features
from dynuq.models.forward import ForwardPass
from dynuq.models.simulation.noise import Noise, Persistence, sample_with
from dynuq.models.simulation.steps import roll_out
from dynuq.task import Space


@dataclass(frozen=True, eq=False)
class Stepper:
    """What `Model.stepper` returns.

    Attributes:
        predict: The model's own, which is used if it has no `forward` pass.
        persistence: Of the noise in `rollout`.
        bounds: Of the observations.
    """

    features: Features
    predict: Callable[[Tensor, Tensor], Prediction]
    forward: ForwardPass | None
    members: int
    device: torch.device
    persistence: Persistence | None
    bounds: Space | None

    def __call__(self, state: Tensor, action: Tensor) -> Distribution:
        """Rows [B, ...] for all members, or each one's own [E, B, ...] -> a distribution over [E, B, D]."""
        forward = self.forward
        if state.ndim == 2:
            return forward(state, action) if forward else self.predict(state, action).members
        if forward and (forward.per_member or not forward.ensemble.recalibration):
            return forward(state, action)
        # Every member is shown every row, and its own are picked out.
        everyone = self(state.flatten(0, 1), action.flatten(0, 1))
        return everyone.map(lambda x: x.unflatten(1, (len(x), -1)).diagonal().movedim(-1, 0))

    @torch.no_grad()
    def rollout(
        self, start: Tensor, actions: Tensor, generator: torch.Generator | None, with_past: bool = False
    ) -> Tensor:
        """Each member's own trajectory: a start with its past [B, W] and [H, B, A] -> [H + 1, E, B, O].

        Without a generator, a member follows its mean. `with_past` keeps all W columns.
        """
        noise = Noise(self.persistence, generator) if generator else None

        def change_of(step: int, state: Tensor, action: Tensor) -> Tensor:
            if noise:
                return self._noisy_change(noise, step, state, action)
            return self.forward.means(state, action) if self.forward else self(state, action).mean

        past = self.features.past
        start, actions = start.expand(self.members, -1, -1), actions[:, None].expand(-1, self.members, -1, -1)
        width = past.width if with_past else past.observation_size
        states = start.new_empty(len(actions) + 1, *start.shape[:2], width)
        states[0] = start[..., :width]
        for step, (_, state) in enumerate(roll_out(self.features, change_of, start, actions, self.bounds), 1):
            states[step] = state if with_past else past.present(state)
        return states

    def variances_along(self, states: Tensor, actions: Tensor) -> Tensor:
        """[H, E, B, D]: the noise that each member expects at each step of a `rollout` with its past."""
        steps = zip(states[:-1], actions[:, None].expand(-1, self.members, -1, -1), strict=True)
        return torch.stack([self(state, action).variance for state, action in steps])

    def _noisy_change(self, noise: Noise, step: int, state: Tensor, action: Tensor) -> Tensor:
        """Members that are recalibrated apart take turns, so that their errors cancel as in their mean."""
        turn = step if self.forward and self.forward.per_member else 0
        members = self(state.roll(turn, 0), action)
        normals = noise.advance(*state.shape[:2])
        change = sample_with(members, None if normals is None else normals.roll(turn, 0), noise.generator)
        return change.roll(-turn, 0)
