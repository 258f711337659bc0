"""A model prepared for many steps without gradients, in which each member follows trajectories of its own."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dynuq.distributions import Distribution, Prediction
from dynuq.models.components.features import Features
from dynuq.models.forward import ForwardPass
from dynuq.models.replay.programs import Programs, in_blocks
from dynuq.models.simulation.noise import Noise, Persistence, sample_with
from dynuq.task import Space

CACHED_ROWS = 1024  # about as many rows of activations as a CPU's cache holds beside the weights


@dataclass(frozen=True, eq=False)
class Stepper:
    """What `Model.stepper` returns.

    Attributes:
        predict: The model's own, which is used if it has no `forward` pass.
        persistence: Of the noise in `rollout`.
        bounds: Of the observations.
        programs: For its rollouts. Replaying pays off only for a stepper that makes many.
    """

    features: Features
    predict: Callable[[Tensor, Tensor], Prediction]
    forward: ForwardPass | None
    members: int
    device: torch.device
    persistence: Persistence | None
    bounds: Space | None
    programs: Programs = field(default_factory=partial(Programs, replays=False))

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
        width = start.shape[-1] if with_past else self.features.observation_size
        given = (start.expand(self.members, -1, -1), actions, generator, width)
        return self._in_blocks(self._rollout, *given)

    def variances_along(self, states: Tensor, actions: Tensor) -> Tensor:
        """[H, E, B, D]: the noise that each member expects at each step of a `rollout` with its past."""
        variance = partial(self.programs, self._variance)
        steps = zip(states[:-1], actions[:, None].expand(-1, self.members, -1, -1), strict=True)
        return torch.stack([self._in_blocks(variance, *step) for step in steps])

    def _in_blocks(self, function: Callable[..., tuple[Tensor]], *arguments: Any) -> Tensor:
        if not self.programs.replays:
            return function(*arguments)[0]
        return in_blocks(function, -2, max(CACHED_ROWS // self.members, 1), True, *arguments)[0]

    def _rollout(
        self, state: Tensor, actions: Tensor, generator: torch.Generator | None, width: int
    ) -> tuple[Tensor]:
        noise = Noise(self.persistence, generator) if generator else None
        # Members that are recalibrated apart take turns, so that their errors cancel as in their mean.
        turns = self.members if noise and self.forward and self.forward.per_member else 1
        states = state.new_empty(len(actions) + 1, *state.shape[:2], width)
        states[0] = state[..., :width]
        with ExitStack() as stack:
            step = None
            for index, action in enumerate(actions[:, None].expand(-1, self.members, -1, -1)):
                normals, turn = noise.advance(*state.shape[:2]) if noise else None, index % turns
                given = (_rolled(state, turn), action, _rolled(normals, turn), generator)
                step = step or stack.enter_context(self.programs.prepared(self._step, *given))
                state = _rolled(step(*given), -turn)
                states[index + 1] = state if width == state.shape[-1] else state[..., :width]
        return (states,)

    def _step(
        self, state: Tensor, action: Tensor, normals: Tensor | None, generator: torch.Generator | None
    ) -> Tensor:
        if generator:
            change = sample_with(self(state, action), normals, generator)
        else:
            change = self.forward.means(state, action) if self.forward else self(state, action).mean
        return self.features.advanced(state, action, change, self.bounds)

    def _variance(self, state: Tensor, action: Tensor) -> tuple[Tensor]:
        return (self(state, action).variance,)


def _rolled(values: Any, turn: int) -> Any:
    return values.roll(turn, 0) if turn and values is not None else values
