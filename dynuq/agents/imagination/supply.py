"""When an agent that acts refits its model and imagines anew. `MBPO` and `Imagination` share it."""

from typing import Any

from dynuq.agents.imagination.mixed_buffer import MixedBuffer
from dynuq.agents.imagination.rollouts import Imaginer
from dynuq.agents.imagination.settings import RolloutSettings
from dynuq.agents.online.learner import ModelKeeper
from dynuq.agents.online.refits import Refits

REFIT_EVERY, REFIT_GROWTH = 250, 0.01

_LOOK_EVERY = 250  # real steps; gathering and screening all rows takes too long for every draw


class PoolSupplier(ModelKeeper):
    """It has the fields of `RolloutSettings` as attributes.

    Attributes:
        blown_up: The number of imagined steps that were dropped, since the model's prediction was absurd.
    """

    _refits = Refits(anew=2.0, settled=5000, steps_a_row=1.2, rate=6e-3)

    def _start_supplying(self, settings: RolloutSettings, refit_growth: float) -> None:
        vars(self).update(vars(settings))
        self.refit_growth, self.blown_up = refit_growth, 0
        self._imaginer, self._imagined_at, self._looked_at = Imaginer(), 0, 0

    def _pool_for(self, agent: Any) -> MixedBuffer | None:
        """None while there is too little data for a model."""
        refitted, steps = self._refit_if_due(agent), self.real_steps
        if self.dynamics is None:
            return None
        settings, imaginer = RolloutSettings.of(self), self._imaginer
        stale = refitted or imaginer.pool is None
        if not stale and steps < self._imagined_at + settings.rollout_every:
            return imaginer.pool
        if stale or steps >= self._looked_at + max(_LOOK_EVERY, REFIT_GROWTH * steps):
            data = self.transitions
            assert data
            imaginer.look_at(data, self.dynamics, self.task, agent)
            self._looked_at = steps
        imaginer.draw(agent, settings, steps, seed=(agent.seed or 0) * 1_000_003 + steps)
        self._imagined_at, self.blown_up = steps, self.blown_up + imaginer.blown_up
        agent.logger.record("model/blown_up", self.blown_up)
        return imaginer.pool
