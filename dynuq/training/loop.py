"""The training loop: any number of members, side by side, on a regression problem."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dynuq._support.progress import progress_bar
from dynuq.distributions import HEADS
from dynuq.models.ensemble import Ensemble
from dynuq.models.network import Mlp
from dynuq.training.checkpoint import Checkpoint
from dynuq.training.continuing import continued
from dynuq.training.data import Examples, ResidentExamples, Whitening
from dynuq.training.fast.adam import Moments
from dynuq.training.fast.backend import FastBackend, TrainingState
from dynuq.training.fast.forking import shared
from dynuq.training.history import History
from dynuq.training.member import Member
from dynuq.training.scoring import Scores
from dynuq.training.selection import Selection
from dynuq.training.settings import Config


@dataclass(frozen=True)
class TrainingResult:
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
        train: Examples,
        validation: Examples | None,
        config: Config,
        device: torch.device,
        init: Ensemble | None = None,
        whiten: bool = True,
    ) -> None:
        self.config, self.device = config, device
        generators = [torch.Generator().manual_seed(member.seed) for member in members]
        reference = Whitening.fit(train)
        start = init and continued(init.to("cpu"), train)
        self._continued = start is not None
        if start is None:
            whitening = (reference if whiten else Whitening.none(train)).for_members(
                train, [member.rows if whiten else None for member in members]
            )
            start = self._new(train, whitening, generators)
        whitening = Whitening(start.inputs, start.targets)
        if config.bootstrap:
            pairs = zip(members, generators, strict=True)
            members = [member.resampled(len(train.inputs), own) for member, own in pairs]
        self._ensemble = replace(start, parameters=shared(start.parameters)).to(device)
        parameters = self._ensemble.parameters
        self._selection = Selection(parameters, members, config, keep_last=validation is None)
        self._scores = torch.stack(Scores.unknown(len(members))).repeat(2, 1, 1)
        self._history: list[History] = []
        self._roster = TrainingState(
            members,
            self._ensemble,
            Moments(*(shared(torch.zeros_like(start.parameters)).to(device) for _ in Moments._fields)),
            shared(torch.stack([own.get_state() for own in generators])),
            ResidentExamples(train, reference, whitening, device),
            validation and ResidentExamples(validation, reference, whitening, device),
        )
        self._crew = FastBackend(self._roster, self._selection.active.clone(), config)

    def run(
        self,
        progress: bool = False,
        label: str = "epoch",
        checkpoint: Checkpoint | None = None,
        watch: Callable[[int, Ensemble], None] | None = None,
    ) -> TrainingResult:
        """`watch` sees the weights at each validation. They go on changing."""
        epochs, selection = self.config.epochs, self._selection
        assert epochs
        epoch, note = 0, ""
        if stored := checkpoint and checkpoint.read():
            epoch = stored[0]
            self._restore(stored[1])
        with progress_bar(label, epochs, progress) as report, ExitStack() as at_work:
            at_work.enter_context(self.working())
            if self._continued and not stored:
                note = self._validate(0)
            while True:
                finished = epoch == epochs or not selection.active.any()
                if checkpoint and (finished or epoch == 0 or checkpoint.timer.due):
                    checkpoint.write(epoch, self._state(epoch))
                if finished:
                    break
                if self._crew.is_too_large_for(selection.active):
                    at_work.close()
                    self._crew.hand_back()
                    self._crew = FastBackend(self._roster, selection.active.clone(), self.config)
                    at_work.enter_context(self.working())
                self.train_epoch(epoch := epoch + 1)
                if selection.due(epoch).any():
                    note = self._validate(epoch)
                    if watch:
                        watch(epoch, self._ensemble)
                report(epoch, note)
        best = replace(self._ensemble, parameters=selection.best).to(self.device)
        return TrainingResult(
            best.holding_still(self._roster.train.constant_targets),
            selection.best_epoch.tolist(),
            selection.diverged_at.tolist(),
            History.joined(self._history),
        )

    def working(self) -> AbstractContextManager[None]:
        """Within this, epochs can be trained."""
        return self._crew.working()

    def train_epoch(self, epoch: int) -> None:
        self._crew.train(epoch, self._selection.active)

    def _live(self) -> dict[str, Tensor]:
        """The tensors that training changes in place."""
        return self._roster.changing | self._selection.state()

    def _state(self, epoch: int) -> dict[str, Tensor]:
        self._crew.hand_back()
        return self._live() | {
            "adam.steps": torch.tensor(float(epoch * self._crew.teams[0].steps)),
            "crew": self._crew.chosen,
            "history": History.joined(self._history).table,
        }

    def _restore(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self._live().items():
            tensor.copy_(state[name])
        self._history = [History(state["history"])]
        if "crew" in state and self.device.type == "cpu":  # the same teams round in the same way
            self._crew = FastBackend(self._roster, state["crew"].clone(), self.config)

    def _new(self, train: Examples, whitening: Whitening, generators: Sequence[torch.Generator]) -> Ensemble:
        config = self.config
        outputs = HEADS[config.head].outputs * train.targets.shape[1]
        network = Mlp((train.inputs.shape[1], *[config.width] * config.layers, outputs), config.activation)
        parameters = [network.initial_parameters(own, config.initialization) for own in generators]
        return Ensemble(network, config.head, torch.stack(parameters), *whitening)

    def _validate(self, epoch: int) -> str:
        """Score, record and select. Returns the progress bar's note."""
        selection = self._selection
        due = selection.due(epoch)
        self._crew.score(epoch, due, out=self._scores)
        self._crew.hand_back("parameters")
        train, val = (Scores(*each) for each in self._scores)
        train_ll, val_ll = (scores.ll.where(selection.has_ll, math.nan) for scores in (train, val))
        columns = {"train_ll": train_ll, "train_rmse": train.rmse, "val_ll": val_ll, "val_rmse": val.rmse}
        self._history.append(History.of_epoch(epoch, due, **columns))
        selection.update(epoch, train, val)

        sound = selection.diverged_at == 0
        part = "train" if val.rmse.isnan().all() else "val"
        ll, rmse = (columns[f"{part}_{name}"][sound].nanmedian() for name in ("ll", "rmse"))
        note = f"{part} LL {'–' if ll.isnan() else f'{ll:.2f}'}, RMSE {rmse:.3g}"
        targets = self._ensemble.targets.std.shape[2]
        about = ["median member"] * (len(sound) > 1) + [f"all {targets} targets"] * (targets > 1)
        note += f" ({', '.join(about)})" if about else ""
        return note if sound.all() else f"{note}, {(~sound).sum()} diverged"
