"""When an agent imagines anew, and how much."""

import math
from collections import deque
from typing import Any

import torch

from dynuq.agents.imagination.mixed_buffer import MixedBuffer, Rows
from dynuq.agents.imagination.rollouts import Rollouts, with_returns
from dynuq.agents.imagination.settings import RolloutSettings
from dynuq.agents.online.learner import ModelLearner

_REUSE = 2  # times that an imagined row is sampled, on average
_LEAST_ROWS = 1000
# Gathering and screening all real rows takes too long for every draw. It waits for so many, and this share.
_GATHER_EVERY, _GATHER_GROWTH = 250, 0.01


class Imaginer:
    """Keeps a pool of real and imagined transitions, for an SB3 agent whose actor is like SAC's.

    Attributes:
        pool: The real rows and the retained `draws`. It is None before the first draw.
        blown_up: The number of imagined steps that were dropped, since the model's prediction was absurd.
        mean_length: Of the latest draw's rollouts.
    """

    def __init__(self, settings: RolloutSettings) -> None:
        self.settings = settings
        self.pool: MixedBuffer | None = None
        self.draws: deque[Rows] = deque()
        self.blown_up = 0
        self.mean_length = 0.0
        self._rollouts: Rollouts | None = None
        self._gathered_at = self._drawn_at = 0

    def pool_for(self, agent: Any, learner: ModelLearner, clock: int) -> MixedBuffer | None:
        """The pool, or None while there is no model.

        It is drawn anew for a new model, and when `clock` has moved on by `rollout_every`.
        """
        if learner.model is None:
            return None
        rollouts, steps = self._rollouts, learner.real_steps
        if rollouts and rollouts.model is not learner.model:
            rollouts = None
        if rollouts and clock < self._drawn_at + self.settings.rollout_every:
            return self.pool
        if rollouts is None or steps >= self._gathered_at + max(_GATHER_EVERY, _GATHER_GROWTH * steps):
            data = learner.transitions
            assert data
            curiosity, reach = self.settings.curiosity, self._reach(clock)
            rollouts = Rollouts(agent, learner.model, data, learner.task, curiosity, reach)
            self._gathered_at = steps
        self.pool = self._draw(agent, rollouts, clock)
        self._rollouts, self._drawn_at = rollouts, clock
        agent.logger.record("model/rollout_length", self.mean_length)
        agent.logger.record("model/blown_up", self.blown_up)
        return self.pool

    def _reach(self, clock: int) -> float:
        return self.mean_length / self.settings.length_at(clock)

    def _draw(self, agent: Any, rollouts: Rollouts, clock: int) -> MixedBuffer:
        settings = self.settings
        generator = torch.Generator(agent.device).manual_seed((agent.seed or 0) * 1_000_003 + clock)
        longest = settings.length_at(clock)
        sampled = self.pool.sampled * (1 - self.pool.real_ratio) if self.pool else 0
        wanted = max(sampled / _REUSE, _LEAST_ROWS)
        parts, rows, started, reach = [], 0, 0, self._reach(clock)
        for _ in range(1 if settings.rollouts else 2):  # a second time if they came out shorter than before
            if rows < 0.8 * wanted:
                count = settings.rollouts or math.ceil((wanted - rows) / max(self.mean_length or longest, 1))
                steps, blown_up = rollouts.run(agent, settings, count, longest, generator, reach)
                parts.append(with_returns(steps, settings.return_steps))
                rows += len(steps.rollout)
                started += count
                self.blown_up += blown_up
                self.mean_length = rows / started
        self.draws = deque([*self.draws, Rows.join(parts)], settings.retain)
        real = rollouts.real._replace(discount=agent.gamma * rollouts.real.discount)
        return MixedBuffer(rollouts.task, real, self.draws, settings.real_share(self.mean_length), generator)
