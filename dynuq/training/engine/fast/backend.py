"""Divides the members that still train among several trainers, and the trainers among the cores."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor

from dynuq._support.forking import shared
from dynuq.models.networks.mlp import Mlp
from dynuq.training.config.settings import Config
from dynuq.training.engine.fast.backprop import tuned_forward
from dynuq.training.engine.fast.cores import CorePlan, EpochWork
from dynuq.training.engine.fast.step import TunedStep
from dynuq.training.engine.members.epoch import Trainer
from dynuq.training.engine.members.metrics import Scores
from dynuq.training.engine.members.state import TrainingState
from dynuq.training.engine.members.step import PlainStep

# Below this share of active members, dropping the stopped ones saves more time than regrouping costs.
_LEAST_ACTIVE = 0.85
_STEPPING = "crew"  # the name of `stepping` in checkpoints


class FastBackend:
    """A faster `Trainer`. On a CPU it trains contiguous copies of the members, shared with its forks.

    Attributes:
        stepping: [E], the members that it trains. Some of them may have stopped.
    """

    def __init__(self, state: TrainingState, config: Config, stored: Mapping[str, Tensor]) -> None:
        self._state, self._config, self._workers = state, config, ExitStack()
        self._on_cpu = state.ensemble.parameters.is_cpu
        # A resumed training groups its members as before, since the grouping decides the rounding.
        resumed = self._on_cpu and _STEPPING in stored
        self.stepping = stored[_STEPPING] if resumed else torch.ones(len(state.members), dtype=torch.bool)

    @contextmanager
    def working(self) -> Iterator[None]:
        with self._workers:
            self._start_workers()
            yield

    def train(self, epochs: range, active: Tensor) -> None:
        if self._should_regroup(active):
            self._workers.close()
            self.checkpoint_tensors()
            self.stepping = active.clone()
            self._start_workers()
        self._do(self._of_groups_with(active, self._epochs), epochs)

    def score(self, due: Tensor) -> Tensor:
        self._do(self._of_groups_with(due, self._scorings), range(1))
        self._hand_back("parameters")
        scores = _no_scores(len(due))
        scores[..., self.stepping] = self._scores
        return scores

    def checkpoint_tensors(self) -> Mapping[str, Tensor]:
        self._hand_back(*self._own.changing)
        return self._state.changing | {_STEPPING: self.stepping}

    def _start_workers(self) -> None:
        config, state, chosen = self._config, self._state, self.stepping.nonzero()[:, 0].tolist()
        assert config.epochs and isinstance(state.ensemble.network, Mlp)
        self._own = own = state.select(chosen, shared) if self._on_cpu else state
        rows = len(own.train) // own.train.images
        batch, device = min(config.batch_size, rows), own.ensemble.parameters.device
        plan = CorePlan(own.members, state.ensemble.network, batch, config.epochs * rows // batch, device)
        self._groups, self._scores = plan.groups, shared(_no_scores(len(chosen)))
        step = TunedStep if own.curvature is None else PlainStep
        trainers = [Trainer(own.select(group), config, step, tuned_forward) for group in plan.groups]
        self._epochs: list[EpochWork] = [trainer.steps for trainer in trainers]
        self._scorings: list[EpochWork] = [
            partial(_score, trainer, self._scores[..., group])
            for trainer, group in zip(trainers, plan.groups, strict=True)
        ]
        self._do = self._workers.enter_context(plan.open(self._epochs + self._scorings))

    def _should_regroup(self, active: Tensor) -> bool:
        """Whether to drop the stopped members and form new groups.

        Never on a GPU, where a step's time goes to launching kernels and idle members cost almost nothing.
        Never with a user's own loss either, which may identify the members by their index.
        """
        members = self._own.members
        few = 0 < int(active.sum()) < _LEAST_ACTIVE * len(members)
        return self._on_cpu and few and not any(member.has_users_loss for member in members)

    def _of_groups_with(self, wanted: Tensor, works: list[EpochWork]) -> list[EpochWork]:
        """The work of the groups that have a `wanted` [E] member. The others cost no time."""
        own = wanted[self.stepping]
        return [work for work, group in zip(works, self._groups, strict=True) if own[group].any()]

    def _hand_back(self, *names: str) -> None:
        for name in names if self._on_cpu else ():
            self._state.changing[name][self.stepping] = self._own.changing[name]


def _score(trainer: Trainer, out: Tensor, epoch: int) -> Iterator[None]:
    out.copy_(trainer.score())
    yield


def _no_scores(members: int) -> Tensor:
    return torch.stack(Scores.unknown(members)).repeat(2, 1, 1)
