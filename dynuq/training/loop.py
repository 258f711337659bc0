"""The training loop: any number of members, side by side, on a regression problem."""

import math
from collections.abc import Mapping, Sequence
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
from dynuq.training.hardware import bf16_share
from dynuq.training.member import Member
from dynuq.training.schedule import rate_factors, steps_an_epoch
from dynuq.training.selection import Selection, score
from dynuq.training.step import Stepper

_PROBE_ROWS = 1024  # training rows that are scored, for the learning curve and to notice divergence
_HISTORY = {
    "epoch": int,
    "member": int,
    "train_ll": float,
    "train_rmse": float,
    "val_ll": float,
    "val_rmse": float,
}


@dataclass(frozen=True)
class Outcome:
    """Every member's best weights, on the training device, and its fate (see `Selection`)."""

    ensemble: Ensemble
    best_epoch: list[int]
    diverged_at: list[int]
    history: list[dict[str, float]]


class Training:
    """A training in progress. `config` gives what all members share, with its lengths filled in."""

    def __init__(
        self,
        members: Sequence[Member],
        train: Table,
        validation: Table,
        config: Config,
        device: torch.device,
        init: Ensemble | None = None,
    ) -> None:
        self.config, self.device = config, device
        self._continued = init is not None
        self._generators = [torch.Generator().manual_seed(member.seed) for member in members]
        reference = Whitening.fit(train)
        whitening = reference.for_members(train, [each.rows for each in members])
        start = init.to("cpu").rewhitened(*whitening) if init else self._new_ensemble(train, whitening)
        self._ensemble = replace(start, parameters=start.parameters.to(device))

        self._train = ResidentTable(train, reference, whitening, device)
        self._validation = ResidentTable(validation, reference, whitening, device)
        self._rows = _row_numbers([member.rows for member in members], train)
        if config.bootstrap:
            count = self._rows.shape[1]
            draws = [torch.randint(count, (count,), generator=own) for own in self._generators]
            self._rows = self._rows.gather(1, torch.stack(draws))
        self._probe = self._rows[:, :: math.ceil(self._rows.shape[1] / _PROBE_ROWS)].to(device)
        self._validation_rows = _row_numbers([each.validation_rows for each in members], validation).to(
            device
        )

        parameters = self._ensemble.parameters
        self._stepper = Stepper(start.network, parameters, self._train, members, config)
        self._selection = Selection(parameters, members, config.patience)
        self._history: list[dict[str, float]] = []

    def run(
        self, progress: bool = False, label: str = "epoch", checkpoint: Checkpoint | None = None
    ) -> Outcome:
        epochs, every, selection = self.config.epochs, self.config.validate_every, self._selection
        assert epochs and every
        epoch, note = 0, ""
        if stored := checkpoint and checkpoint.read():
            epoch = stored[0]
            self._restore(stored[1])
        elif self._continued:
            note = self._validate(0)
        with progress_bar(label, epochs, progress) as report:
            while True:
                finished = epoch == epochs or not selection.active.any()
                if checkpoint and (finished or epoch == 0 or checkpoint.timer.due):
                    checkpoint.write(epoch, self._state())
                if finished:
                    break
                self.train_epoch(epoch := epoch + 1)
                if epoch % every == 0 or epoch == epochs:
                    note = self._validate(epoch)
                report(epoch, note)
        best = (
            replace(self._ensemble, parameters=selection.best)
            .to(self.device)
            .holding_still(self._train.constant_targets)
        )
        return Outcome(best, selection.best_epoch.tolist(), selection.diverged_at.tolist(), self._history)

    def train_epoch(self, epoch: int) -> None:
        """One pass, each member in its own order. The last batch is filled up from the first."""
        assert self.config.epochs
        members, count = self._rows.shape
        steps, batch = steps_an_epoch(self.config, count), min(self.config.batch_size, count)
        # Drawn on the CPU, so that every device sees the same batches.
        batches = torch.empty(steps, members, batch, dtype=torch.int32)
        for member, generator in enumerate(self._generators):
            order = self._rows[member][torch.randperm(count, generator=generator)]
            batches[:, member] = torch.cat([order, order[: steps * batch - count]]).view(steps, batch)
        in_bf16 = epoch <= bf16_share(self.config, self.device) * self.config.epochs
        self._stepper.epoch(
            batches.to(self.device),
            rate_factors(self.config, epoch, steps).to(self.device),
            torch.bfloat16 if in_bf16 else torch.float32,
        )

    def _live(self) -> dict[str, Tensor]:
        """The tensors that training changes in place."""
        return {
            "parameters": self._ensemble.parameters,
            **self._stepper.adam.state(),
            **self._selection.state(),
        }

    def _state(self) -> dict[str, Tensor]:
        history = [[record[name] for name in _HISTORY] for record in self._history]
        return self._live() | {
            "generators": torch.stack([generator.get_state() for generator in self._generators]),
            "history": torch.tensor(history, dtype=torch.float64),
        }

    def _restore(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self._live().items():
            tensor.copy_(state[name])
        for generator, stored in zip(self._generators, state["generators"], strict=True):
            generator.set_state(stored.clone())
        self._history = [
            {name: kind(value) for (name, kind), value in zip(_HISTORY.items(), row, strict=True)}
            for row in state["history"].tolist()
        ]

    def _new_ensemble(self, train: Table, whitening: Whitening) -> Ensemble:
        config = self.config
        outputs = HEADS[config.head].outputs * train.targets.shape[1]
        network = Network(
            (train.inputs.shape[1], *[config.width] * config.layers, outputs), config.activation
        )
        parameters = torch.stack([network.initial_parameters(generator) for generator in self._generators])
        return Ensemble(network, config.head, parameters, *whitening)

    def _validate(self, epoch: int) -> str:
        """Score, record and select. Returns the progress bar's note."""
        selection = self._selection
        train = score(self._ensemble, self._train, self._probe)
        val = score(self._ensemble, self._validation, self._validation_rows)
        train_ll, val_ll = (scores.ll.where(selection.has_ll, math.nan) for scores in (train, val))
        columns = {"train_ll": train_ll, "train_rmse": train.rmse, "val_ll": val_ll, "val_rmse": val.rmse}
        for member in selection.active.nonzero()[:, 0].tolist():
            self._history.append(
                {"epoch": epoch, "member": member} | {k: v[member].item() for k, v in columns.items()}
            )
        selection.update(epoch, train, val)

        sound = selection.diverged_at == 0
        ll = val_ll[sound].nanmedian()
        note = f"val LL {'–' if ll.isnan() else f'{ll:.2f}'}, RMSE {val.rmse[sound].nanmedian():.3g}"
        note += " (median member)" if len(sound) > 1 else ""
        return note if sound.all() else f"{note}, {(~sound).sum()} diverged"


def _row_numbers(rows: Sequence[Tensor | None], table: Table) -> Tensor:
    """[E, rows], which takes no memory for each member if none has rows of its own."""
    everything = torch.arange(len(table.inputs), dtype=torch.int32)
    if all(own is None for own in rows):
        return everything.expand(len(rows), -1)
    return torch.stack([everything if own is None else own for own in rows])
