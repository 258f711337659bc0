"""How a search scores its candidates: by their free runs on validation rows."""

import math
from dataclasses import replace

import numpy as np
import torch

from dynuq.errors import InputError
from dynuq.models.dynamics import DynamicsModel
from dynuq.stretches import steps_ahead, steps_behind
from dynuq.training.config.settings import Config
from dynuq.training.data.checked import TrainingData
from dynuq.training.multistep.free_runs import FreeRuns, dynamics_of
from dynuq.transitions import Transitions

_HISTORIES = (0, 1, 2, 4, 6, 10, 16, 32)
_HORIZON, _RUNS, _LONGEST = 200, 128, 5000
_FIFTHS = (0, 2)  # that also take a turn at validating


class FreeRunScorer:
    """Scores are `FreeRuns.score`. Every candidate runs from the same starts.

    Attributes:
        usual_length: Of an unbroken stretch of rows.
        histories: Those that are worth trying.
    """

    def __init__(self, data: TrainingData, config: Config) -> None:
        train, self._val = data.for_dynamics(config.robust)
        self.data, self._behind = data, steps_behind(self._val)
        self.usual_length = int(min(np.median(steps_behind(x) + steps_ahead(x)) for x in (train, self._val)))
        if self.usual_length < 2:
            raise InputError(
                "a search needs transitions in a row, each starting exactly where the last one ended.\n"
                "Keep the rows in their order, or use the default preset."
            )
        room = self.usual_length // 4
        self.histories = [k for k in _HISTORIES if k <= room] if config.history is None else [config.history]
        self._first = min(max(self.histories), self._behind.max())

    def score(self, model: DynamicsModel) -> float:
        return self._score(model, self._behind >= self._first, _HORIZON)

    def whole_score(self, model: DynamicsModel) -> float:
        """Of runs through whole episodes."""
        return self._score(model, self._behind == self._first, _LONGEST)

    @torch.no_grad()
    def _score(self, model: DynamicsModel, starting: np.ndarray, horizon: int) -> float:
        past, rows = model.features.past, np.flatnonzero(starting)
        runs = FreeRuns(model.features, past.attached(self._val), model.device)
        places = np.searchsorted(past.usable(self._val), rows[:: math.ceil(len(rows) / _RUNS)])
        starts = torch.from_numpy(places).to(model.device).expand(model.members, -1)
        return float(
            runs.score(runs(dynamics_of(model, model.ensemble.parameters), starts, horizon).averaged())
        )


def further_scorers(scorer: FreeRunScorer, config: Config) -> list[FreeRunScorer]:
    """On other splits of the same rows. One short stretch would favour whatever happens to suit it."""
    rows = Transitions.join(scorer.data.for_dynamics(config.robust))
    fifth = np.argsort(rows.in_time()[0]) * 5 // len(rows)
    parts = ((rows[fifth != k], rows[fifth == k]) for k in _FIFTHS)
    splits = (replace(scorer.data, train=train, val=val, sound=(train, val)) for train, val in parts)
    longest = replace(config, history=max(scorer.histories))
    return [
        FreeRunScorer(own, longest)
        for own in splits
        if np.median(steps_ahead(own.val)) > max(scorer.histories) + 1
    ]
