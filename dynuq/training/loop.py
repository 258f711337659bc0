"""The training loop: any number of members, side by side, on a regression problem."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dynuq._progress import progress_bar
from dynuq.distributions import HEADS
from dynuq.ensemble import Ensemble
from dynuq.network import Network
from dynuq.training.checkpoint import Checkpoint
from dynuq.training.config import Config
from dynuq.training.data import ResidentTable, Table, Whitening
from dynuq.training.forking import shared
from dynuq.training.history import History
from dynuq.training.lanes import Lanes
from dynuq.training.member import Member
from dynuq.training.optimizer import Moments
from dynuq.training.scoring import Scores
from dynuq.training.selection import Selection
from dynuq.training.team import Team


@dataclass(frozen=True)
class Outcome:
    """Every member's best weights, on the training device, and its fate (see `Selection`)."""

    ensemble: Ensemble
    best_epoch: list[int]
    diverged_at: list[int]
    history: History


class Training:
    """A training in progress. `config` gives what all members share, with its lengths filled in.

    Without `validation`, members keep their last weights.
    """

    def __init__(
        self,
        members: Sequence[Member],
        train: Table,
        validation: Table | None,
        config: Config,
        device: torch.device,
        init: Ensemble | None = None,
        whiten: bool = True,
    ) -> None:
        self.config, self.device = config, device
        self._continued = init is not None
        generators = [torch.Generator().manual_seed(member.seed) for member in members]
        reference = Whitening.fit(train)
        whitening = (reference if whiten else Whitening.none(train)).for_members(
            train, [member.rows if whiten else None for member in members]
        )
        start = init.to("cpu").rewhitened(*whitening) if init else self._new(train, whitening, generators)
        self._random_states = shared(torch.stack([own.get_state() for own in generators]))
        self._ensemble = replace(start, parameters=shared(start.parameters).to(device))
        parameters = self._ensemble.parameters
        self._moments = Moments(*(shared(torch.zeros(parameters.shape)).to(device) for _ in Moments._fields))
        self._selection = Selection(parameters, members, config, keep_last=validation is None)
        self._history: list[History] = []

        self._train = ResidentTable(train, reference, whitening, device)
        held_out = validation and ResidentTable(validation, reference, whitening, device)
        assert config.epochs
        batch = min(config.batch_size, rows := len(self._train))
        self._lanes = Lanes(members, start.network, batch, config.epochs * rows // batch, device)
        self._teams = [
            Team(
                members[own],
                self._random_states[own],
                self._ensemble.select(own),
                self._moments.select(own),
                self._train.select(own),
                held_out and held_out.select(own),
                config,
            )
            for own in self._lanes.teams
        ]

    def run(
        self,
        progress: bool = False,
        label: str = "epoch",
        checkpoint: Checkpoint | None = None,
        watch: Callable[[int, Ensemble], None] | None = None,
    ) -> Outcome:
        """`watch` sees the weights at each validation. They go on changing."""
        epochs, selection = self.config.epochs, self._selection
        assert epochs
        epoch, note = 0, ""
        if stored := checkpoint and checkpoint.read():
            epoch = stored[0]
            self._restore(stored[1])
        with self.working(), progress_bar(label, epochs, progress) as report:
            if self._continued and not stored:
                note = self._validate(0)
            while True:
                finished = epoch == epochs or not selection.active.any()
                if checkpoint and (finished or epoch == 0 or checkpoint.timer.due):
                    checkpoint.write(epoch, self._state(epoch))
                if finished:
                    break
                self.train_epoch(epoch := epoch + 1)
                if selection.due(epoch).any():
                    note = self._validate(epoch)
                    if watch:
                        watch(epoch, self._ensemble)
                report(epoch, note)
        best = replace(self._ensemble, parameters=selection.best).to(self.device)
        return Outcome(
            best.holding_still(self._train.constant_targets),
            selection.best_epoch.tolist(),
            selection.diverged_at.tolist(),
            History.joined(self._history),
        )

    @contextmanager
    def working(self) -> Iterator[None]:
        """Within this, epochs can be trained."""
        with self._lanes.open(
            [work for team in self._teams for work in (team.epoch, team.score)]
        ) as self._do:
            yield

    def train_epoch(self, epoch: int) -> None:
        self._do([team.epoch for team in self._teams_with(self._selection.active)], epoch)

    def _teams_with(self, wanted: Tensor) -> list[Team]:
        """Those with a member that is `wanted` [E]. The others cost no time."""
        return [team for team, own in zip(self._teams, self._lanes.teams, strict=True) if wanted[own].any()]

    def _live(self) -> dict[str, Tensor]:
        """The tensors that training changes in place."""
        return {
            "parameters": self._ensemble.parameters,
            "adam.mean": self._moments.mean,
            "adam.square": self._moments.square,
            "generators": self._random_states,
            **self._selection.state(),
        }

    def _state(self, epoch: int) -> dict[str, Tensor]:
        return self._live() | {
            "adam.steps": torch.tensor(float(epoch * self._teams[0].steps)),
            "history": History.joined(self._history).table,
        }

    def _restore(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self._live().items():
            tensor.copy_(state[name])
        self._history = [History(state["history"])]

    def _new(self, train: Table, whitening: Whitening, generators: Sequence[torch.Generator]) -> Ensemble:
        config = self.config
        outputs = HEADS[config.head].outputs * train.targets.shape[1]
        network = Network(
            (train.inputs.shape[1], *[config.width] * config.layers, outputs), config.activation
        )
        parameters = [network.initial_parameters(own, config.initialization) for own in generators]
        return Ensemble(network, config.head, torch.stack(parameters), *whitening)

    def _validate(self, epoch: int) -> str:
        """Score, record and select. Returns the progress bar's note."""
        selection = self._selection
        due = selection.due(epoch)
        self._do([team.score for team in self._teams_with(due)], epoch)
        table = torch.cat([team.scores for team in self._teams], dim=2)
        train, val = (Scores(*each) for each in table)
        train_ll, val_ll = (scores.ll.where(selection.has_ll, math.nan) for scores in (train, val))
        columns = {"train_ll": train_ll, "train_rmse": train.rmse, "val_ll": val_ll, "val_rmse": val.rmse}
        self._history.append(History.of_epoch(epoch, due, **columns))
        selection.update(epoch, train, val)

        sound = selection.diverged_at == 0
        part = "train" if val.rmse.isnan().all() else "val"
        ll, rmse = (columns[f"{part}_{name}"][sound].nanmedian() for name in ("ll", "rmse"))
        note = f"{part} LL {'–' if ll.isnan() else f'{ll:.2f}'}, RMSE {rmse:.3g}"
        note += " (median member)" if len(sound) > 1 else ""
        return note if sound.all() else f"{note}, {(~sound).sum()} diverged"
