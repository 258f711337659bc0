"""Processes among which a large search shares out its problems.

A rollout is many small operations. Torch's threads share only the matrix products among them, and Python's
lose as much to its global interpreter lock as they gain.
"""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dynuq._support.blas import single_blas_thread
from dynuq._support.devices import threads
from dynuq._support.forking import Fork, can_fork
from dynuq.agents.planning.costs import Costs

_LEAST_STEPS = 4000  # of a core's trajectories in one iteration; fewer gain too little


class Helpers:
    """They exist only within a `with` block, since a fork keeps all of its parent's files and ports open."""

    def __init__(self) -> None:
        self._owners: list[int] = []  # the process that has entered each block
        self._forks: list[Fork] = []
        self._copied: tuple = ()  # what they know

    def __reduce__(self) -> tuple:
        return type(self), ()

    def __enter__(self) -> None:
        self._owners.append(os.getpid())

    def __exit__(self, *error: object) -> None:
        self._owners.pop()
        if not self._owners:
            self._end_forks()

    def search(self, costs: Costs, guesses: Tensor, generator: torch.Generator) -> Tensor:
        """What the optimizer of the costs' settings finds."""
        world, settings = costs.world, costs.settings
        plans = len(guesses) * getattr(settings.optimizer, "candidates", 0)
        steps = world.model.members * plans * settings.horizon
        cores = min(torch.get_num_threads(), len(guesses), steps // _LEAST_STEPS)
        if not (self._owners[:1] == [os.getpid()] and cores > 1 and costs.is_divisible and can_fork()):
            return settings.optimizer(costs, guesses, generator)
        try:
            with single_blas_thread, threads(1):
                if self._copied != (world, settings, cores):
                    self._end_forks()
                    self._forks += (Fork("planning", partial(_of_share, costs)) for _ in range(cores - 1))
                    self._copied = (world, settings, cores)
                return settings.optimizer(partial(self._shared_out, costs), guesses, generator)
        except BaseException:
            self._end_forks()  # or an answer that was not read would pass for the next one
            raise

    def _shared_out(self, costs: Costs, plans: Tensor) -> Tensor:
        whole = (plans, costs.obs, costs.goal, torch.from_numpy(costs.steps))
        own, *others = (
            [None if each is None else each.numpy()[rows] for each in whole]
            for rows in np.array_split(np.arange(len(plans)), 1 + len(self._forks))
        )
        for fork, share in zip(self._forks, others, strict=True):
            fork.ask(share)
        parts = [_of_share(costs, own), *(fork.answer() for fork in self._forks)]
        return costs.as_numbers(torch.from_numpy(np.concatenate(parts)))

    def _end_forks(self) -> None:
        self._copied = ()
        while self._forks:
            self._forks.pop().end()


@torch.inference_mode()
def _of_share(costs: Costs, arrays: list[Any]) -> np.ndarray:
    """Arrays go in and out, since torch would send a tensor through a file of its own."""
    plans, obs, goal, steps = arrays
    goal = None if goal is None else torch.from_numpy(goal)
    share = replace(costs, obs=torch.from_numpy(obs), goal=goal, steps=steps)
    return share.raw(torch.from_numpy(plans)).numpy()
