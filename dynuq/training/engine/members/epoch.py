"""An epoch: each member takes steps through its rows, in an order of its own."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain

import torch
from torch import Tensor

from dynuq.training.config.schedule import rate_factors, steps_an_epoch
from dynuq.training.config.settings import Config
from dynuq.training.engine.members.metrics import MakeForward, Scorer, Scores, plain_forward
from dynuq.training.engine.members.state import TrainingState
from dynuq.training.engine.members.step import PlainStep

Step = Callable[[Tensor, Tensor, int, Sequence[torch.Generator]], None]
"""As `PlainStep` is called."""

_PROBE_ROWS = 1024  # training rows that are scored, for the learning curve and to notice divergence
_FLUSH_EVERY = 256  # steps; Adam's mean shrinks by 1e-12 in that time


class Trainer:
    """Trains all the members of a state as one batch.

    The order of rows is drawn on the CPU, so that every device sees the same batches.
    """

    def __init__(
        self,
        state: TrainingState,
        config: Config,
        make_step: Callable[[TrainingState, Config], Step] = PlainStep,
        make_forward: MakeForward = plain_forward,
    ) -> None:
        self._state, self._config, self._step = state, config, make_step(state, config)
        count, constant = state.train_rows.shape[1], state.train.constant_targets
        # A constant target is predicted exactly in the end, and its LL until then is noise.
        scored = ~constant | constant.all() | (not config.robust)
        parts = [(state.train, state.train_rows[:, :: math.ceil(count / _PROBE_ROWS)])]
        parts += [(state.validation, state.validation_rows)] if state.validation else []
        self._scorers = [Scorer(state.ensemble, data, rows, scored, make_forward) for data, rows in parts]

    def working(self) -> AbstractContextManager[None]:
        """Within this, it can train and score."""
        return nullcontext()

    def train(self, epochs: range, active: Tensor) -> None:
        """These epochs, for at least the `active` [E] members."""
        for _ in chain.from_iterable(map(self.steps, epochs)):
            pass

    def steps(self, epoch: int) -> Iterator[None]:
        """Trains an epoch, counted from 1, and yields after every step."""
        with _resumed(self._state.random_states) as generators:
            batches = self._batches(generators)
            factors = rate_factors(self._config, epoch, len(batches)).to(batches.device)
            earlier = (epoch - 1) * len(batches)
            for done, (rows, factor) in enumerate(zip(batches, factors, strict=True), earlier):
                if done % _FLUSH_EVERY == 0:
                    self._state.moments.flush()
                self._step(rows, factor, done + 1, generators)
                yield

    def score(self, due: Tensor | None = None) -> Tensor:
        """[2, scores, E]: `Scores` on training and on validation rows, for at least the `due` [E] members."""
        scores = [scorer() for scorer in self._scorers] + [Scores.unknown(len(self._state.members))]
        return torch.stack([torch.stack(each) for each in scores[:2]])

    def checkpoint_tensors(self) -> Mapping[str, Tensor]:
        return self._state.changing

    def _batches(self, generators: Sequence[torch.Generator]) -> Tensor:
        """Row numbers [steps, E, B]. A short last batch is filled up from the first."""
        (members, count), drawn = self._state.train_rows.shape, self._state.epoch_rows
        steps, size = steps_an_epoch(self._config, drawn), min(self._config.batch_size, drawn)
        batches, wanted = torch.empty(steps, members, size, dtype=torch.int32), steps * size
        for rows, own, place in zip(self._state.train_rows, generators, batches.unbind(1), strict=True):
            order = rows.index_select(0, torch.randperm(count, generator=own))
            order = order[:wanted] if wanted <= count else torch.cat([order, order[: wanted - count]])
            place.copy_(order.view_as(place))
        return batches.to(self._state.ensemble.parameters.device)


@contextmanager
def _resumed(states: Tensor) -> Iterator[list[torch.Generator]]:
    generators = [torch.Generator().set_state(state.clone()) for state in states]
    yield generators
    torch.stack([own.get_state() for own in generators], out=states)
