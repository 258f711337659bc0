"""A crew: the members that still take steps, in teams and lanes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from dynuq.models.ensemble import Ensemble
from dynuq.training.data import ResidentExamples
from dynuq.training.fast.adam import Moments
from dynuq.training.fast.cores import CorePlan
from dynuq.training.fast.forking import shared
from dynuq.training.member import Member
from dynuq.training.settings import Config
from dynuq.training.trainer import Trainer

_LEAST_ACTIVE = 0.85  # of a crew; with fewer, a smaller one earns its making


class TrainingState(NamedTuple):
    """All the members of a training, what changes as they train, and their data."""

    members: Sequence[Member]
    ensemble: Ensemble
    moments: Moments
    random_states: Tensor
    train: ResidentExamples
    validation: ResidentExamples | None

    @property
    def changing(self) -> dict[str, Tensor]:
        return {
            "parameters": self.ensemble.parameters,
            "adam.mean": self.moments.mean,
            "adam.square": self.moments.square,
            "generators": self.random_states,
        }

    def copy_of(self, chosen: list[int]) -> "TrainingState":
        """These members, as neighbours in memory that forks share. For a CPU."""
        parameters, mean, square, states = (shared(each[chosen]) for each in self.changing.values())
        return TrainingState(
            [self.members[index] for index in chosen],
            replace(self.ensemble.select(chosen), parameters=parameters),
            Moments(mean, square),
            states,
            self.train.select(chosen),
            self.validation and self.validation.select(chosen),
        )


class FastBackend:
    """Trains the `chosen` [E] members of a roster. Masks and scores are of the whole roster.

    A batched step needs neighbours, so a crew that leaves members out trains copies.
    """

    def __init__(self, roster: TrainingState, chosen: Tensor, config: Config) -> None:
        assert config.epochs
        self.chosen, self._roster, self._device = chosen, roster, roster.ensemble.parameters.device
        self._own = own = roster if chosen.all() else roster.copy_of(chosen.nonzero()[:, 0].tolist())
        batch = min(config.batch_size, rows := len(own.train))
        self._lanes = CorePlan(
            own.members, own.ensemble.network, batch, config.epochs * rows // batch, self._device
        )
        self.teams = [
            Trainer(
                own.members[places],
                own.random_states[places],
                own.ensemble.select(places),
                own.moments.select(places),
                own.train.select(places),
                own.validation and own.validation.select(places),
                config,
            )
            for places in self._lanes.teams
        ]

    def is_too_large_for(self, active: Tensor) -> bool:
        """Never on a GPU, where a step waits for launches and idle members are as good as free.

        Nor with a user's own loss, which may tell the members apart by their places.
        """
        members = self._own.members
        return (
            self._device.type == "cpu"
            and 0 < int(active.sum()) < _LEAST_ACTIVE * len(members)
            and not any(member.has_users_loss for member in members)
        )

    @contextmanager
    def working(self) -> Iterator[None]:
        """Within this, it can train and score."""
        works = [work for team in self.teams for work in (team.epoch, team.score)]
        with self._lanes.open(works) as self._do:
            yield

    def train(self, epoch: int, wanted: Tensor) -> None:
        self._do([team.epoch for team in self._teams_with(wanted)], epoch)

    def score(self, epoch: int, wanted: Tensor, out: Tensor) -> None:
        """Write `Trainer.scores` to its members' places in `out` [2, scores, E], for those that are `wanted`."""
        self._do([team.score for team in self._teams_with(wanted)], epoch)
        out[..., wanted] = torch.cat([team.scores for team in self.teams], dim=2)[..., wanted[self.chosen]]

    def hand_back(self, *names: str) -> None:
        """Bring the roster's `changing` tensors up to date: those named, or else all."""
        if self._own is not self._roster:
            for name in names or self._own.changing:
                self._roster.changing[name][self.chosen] = self._own.changing[name]

    def _teams_with(self, wanted: Tensor) -> list[Trainer]:
        """Those with a member that is `wanted`. The others cost no time."""
        own = wanted[self.chosen]
        return [team for team, places in zip(self.teams, self._lanes.teams, strict=True) if own[places].any()]
