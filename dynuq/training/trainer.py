"""A team: neighbouring members whose steps are one batched operation."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from dynuq.models.ensemble import Ensemble
from dynuq.training.data import ResidentExamples
from dynuq.training.fast.adam import Moments
from dynuq.training.fast.forking import shared
from dynuq.training.fast.step import Step, Stepper
from dynuq.training.hardware import bf16_share
from dynuq.training.member import Member
from dynuq.training.schedule import rate_factors, steps_an_epoch
from dynuq.training.scoring import Scorer, Scores
from dynuq.training.settings import Config

_PROBE_ROWS = 1024  # training rows that are scored, for the learning curve and to notice divergence
_FLUSH_EVERY = 256  # steps; Adam's mean shrinks by 1e-12 in that time


class Trainer:
    """Trains `ensemble`'s parameters in place. Every argument is of these members alone.

    Random numbers are drawn on the CPU, so that every device sees the same batches. Between epochs the
    generators' states rest in `random_states` [E, bytes], from where any process can take the next epoch.

    Attributes:
        scores: The latest, on some of the training rows and on the validation rows, as [2, scores, E].
    """

    def __init__(
        self,
        members: Sequence[Member],
        random_states: Tensor,
        ensemble: Ensemble,
        moments: Moments,
        train: ResidentExamples,
        validation: ResidentExamples | None,
        config: Config,
    ) -> None:
        self._states, self._config, self._device = random_states, config, ensemble.parameters.device
        self.scores = shared(torch.stack(Scores.unknown(len(members))).expand(2, -1, -1))
        self._rows = _row_numbers([member.rows for member in members], len(train))
        count = self._rows.shape[1]
        # A constant target is predicted exactly in the end, and its LL until then is noise.
        scored = ~train.constant_targets | train.constant_targets.all() | (not config.robust)
        self._scorers = [Scorer(ensemble, train, self._rows[:, :: math.ceil(count / _PROBE_ROWS)], scored)]
        if validation is not None:
            rows = _row_numbers([member.validation_rows for member in members], len(validation))
            self._scorers.append(Scorer(ensemble, validation, rows, scored))
        self._batch, self.steps = min(config.batch_size, count), steps_an_epoch(config, count)
        self._stepper = Stepper(ensemble.network, ensemble.parameters, moments, train, members, config)
        self._built: dict[torch.dtype, Step] = {}

    def epoch(self, epoch: int) -> Iterator[None]:
        """One pass, each member in its own order. Yields after every step."""
        step, adam = self._step_for(epoch), self._stepper.adam
        factors = rate_factors(self._config, epoch, self.steps).to(self._device)
        done = (epoch - 1) * self.steps
        adam.steps.fill_(done)
        with _resumed(self._states) as generators:
            for index, (rows, factor) in enumerate(
                zip(self._batches(generators), factors, strict=True), done
            ):
                if index % _FLUSH_EVERY == 0:
                    adam.flush()
                step(rows, factor, *self._dropout_factors(generators))
                yield

    def score(self, epoch: int) -> Iterator[None]:
        for place, scorer in zip(self.scores, self._scorers, strict=False):
            torch.stack(scorer(), out=place)
            yield

    def _step_for(self, epoch: int) -> Step:
        assert self._config.epochs
        in_bf16 = epoch <= bf16_share(self._config, self._device) * self._config.epochs
        dtype = torch.bfloat16 if in_bf16 else torch.float32
        if dtype not in self._built:
            self._built = {dtype: self._stepper.build(self._batch, dtype)}
        return self._built[dtype]

    def _batches(self, generators: Sequence[torch.Generator]) -> Tensor:
        """Row numbers [steps, E, B]. A short last batch is filled up from the first."""
        count, wanted = self._rows.shape[1], self.steps * self._batch
        batches = torch.empty(self.steps, len(self._rows), self._batch, dtype=torch.int32)
        for rows, own, place in zip(self._rows, generators, batches.unbind(1), strict=True):
            order = rows.index_select(0, torch.randperm(count, generator=own))
            order = order[:wanted] if wanted <= count else torch.cat([order, order[: wanted - count]])
            place.copy_(order.view_as(place))
        return batches.to(self._device)

    def _dropout_factors(self, generators: Sequence[torch.Generator]) -> Sequence[Tensor]:
        """For each hidden layer, [E, units, B]: zero, or what keeps a unit's mean as it is."""
        if not (share := self._config.dropout):
            return ()
        shape = (self._config.layers, self._config.width, self._batch)
        draws = torch.stack(
            [torch.rand(shape, generator=own, dtype=torch.float32) for own in generators], dim=1
        )
        return draws.ge_(share).div_(1 - share).to(self._device).unbind()


@contextmanager
def _resumed(states: Tensor) -> Iterator[list[torch.Generator]]:
    generators = [torch.Generator().set_state(state.clone()) for state in states]
    yield generators
    torch.stack([own.get_state() for own in generators], out=states)


def _row_numbers(rows: Sequence[Tensor | None], count: int) -> Tensor:
    """[E, rows], which takes no memory for each member if none has rows of its own."""
    everything = torch.arange(count, dtype=torch.int32)
    if all(own is None for own in rows):
        return everything.expand(len(rows), -1)
    return torch.stack([everything if own is None else own.int() for own in rows])
