"""Real and imagined transitions, from which an off-policy agent draws its batches."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import torch
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from torch import Tensor

from dynuq.task import Task
from dynuq.tasks import observations


class Rows(NamedTuple):
    """Transitions as SAC learns from them, with actions in [-1, 1]. Without goals, `goal` has no columns.

    Attributes:
        discount: The weight of `next_obs`'s value. It is γⁿ where `reward` is the return of n steps.
        next_goal: The goal that goes with `next_obs`.
    """

    obs: Tensor
    action: Tensor
    next_obs: Tensor
    goal: Tensor
    reward: Tensor
    terminated: Tensor
    discount: Tensor
    next_goal: Tensor

    @classmethod
    def join(cls, parts: Iterable["Rows"]) -> Self:
        return cls(*(torch.cat(column).to(torch.get_default_dtype()) for column in zip(*parts, strict=True)))

    def take(self, index: Tensor) -> Self:
        return type(self)(*(column.index_select(0, index) for column in self))


class MixedBuffer:
    """Stands in for a replay buffer while an agent trains.

    Attributes:
        sampled: The number of rows that it has given.
        real_ratio: The share of real ones among them.
    """

    def __init__(
        self, task: Task, real: Rows, imagined: Iterable[Rows], real_ratio: float, generator: torch.Generator
    ) -> None:
        self._task, self._generator, self._rows = task, generator, Rows.join([real, *imagined])
        self._real, self._all, self.sampled = len(real.obs), len(self._rows.obs), 0
        self.real_ratio = real_ratio if self._all > self._real else 1.0

    def sample(self, batch_size: int, env: Any = None, batches: int = 1) -> Any:
        """SB3's samples, of several batches one after another."""
        real, generator = round(batch_size * self.real_ratio), self._generator
        index = [
            torch.randint(first, stop, (batches, count), generator=generator, device=generator.device)
            for first, stop, count in ((0, self._real, real), (self._real, self._all, batch_size - real))
            if count
        ]
        rows = self._rows.take(torch.cat(index, dim=1).flatten())
        self.sampled += len(rows.obs)
        goal, next_goal = (rows.goal, rows.next_goal) if self._task.goal_space else (None, None)
        before = observations.pack(self._task, rows.obs, goal)
        after = observations.pack(self._task, rows.next_obs, next_goal)
        samples = ReplayBufferSamples if goal is None else DictReplayBufferSamples
        ended, reward, discount = (
            column[:, None] for column in (rows.terminated, rows.reward, rows.discount)
        )
        return samples(before, rows.action, after, ended, reward, discount)
