"""Keep a model up to date with an agent's growing data."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dynuq.errors import DataWarning
from dynuq.models.dynamics import DynamicsModel
from dynuq.task import Task
from dynuq.training.config.presets import UNCALIBRATED
from dynuq.training.config.resolve import resolve
from dynuq.training.config.schedule import steps_an_epoch, with_lengths
from dynuq.training.config.settings import Config
from dynuq.training.fit import fit
from dynuq.transitions import Transitions

HELD_OUT = 10  # every tenth row validates, so no row ever changes sides as the data grows

_FURTHER_STEPS = 1500
_NEW_STEPS = (1500, 6000)  # two for each row, within these limits
_VALIDATIONS = 20
_LEAST_FURTHER_STEPS = 300


class Refits(NamedTuple):
    """How an agent's model follows its data.

    Attributes:
        anew: Once the data has grown so many times, new weights do better than the old ones trained further.
        settled: From so many rows on, the old weights hold more than a new training could give.
        steps_a_row: A further training takes so many updates for each new row, and at most 1,500.
        rate: Its learning rate.
    """

    anew: float = 1.5
    settled: float = math.inf
    steps_a_row: float = math.inf
    rate: float = 3e-3

    def starts_anew(self, rows: int, rows_at_new_weights: float) -> bool:
        return self.anew * rows_at_new_weights <= rows < self.settled

    def further_steps(self, new_rows: int) -> float:
        return min(max(self.steps_a_row * new_rows, _LEAST_FURTHER_STEPS), _FURTHER_STEPS)


THOROUGH = Refits()
"""For a planner, which is only as good as its model."""
QUICK = Refits(anew=2.0, settled=5000, steps_a_row=1.2, rate=6e-3)
"""For imagined rollouts, which are short, and whose agents refit often."""


def config_of(settings: Mapping[str, Any]) -> Config:
    """Of an agent's `model_settings`."""
    return resolve({name: value for name, value in settings.items() if name != "watch"}, base=UNCALIBRATED)


def parts_of(
    data: Transitions, places: np.ndarray, task: Task, config: Config
) -> tuple[Transitions, Transitions]:
    """The rows to train on, and those held out. A row's place [B] decides its side."""
    # A past or a free run needs its rows side by side.
    block = 2 * ((config.history or 0) + (config.unroll or 0)) + 1
    held_out = places // block % HELD_OUT == HELD_OUT - 1
    if held_out.sum() < block or held_out.all():
        held_out = np.arange(len(data)) >= len(data) - block
    useful = task.physics.within_workspace(data.observations)
    if not (config.physics and (useful & held_out).any() and (useful & ~held_out).any()):
        useful[:] = True
    return data[useful & ~held_out], data[useful & held_out]


def refit(
    train: Transitions,
    val: Transitions,
    task: Task,
    init: DynamicsModel | None,
    defaults: Mapping[str, Any],
    settings: Mapping[str, Any],
    refits: Refits,
    new_rows: int,
) -> DynamicsModel:
    """A new model, or `init` trained a little further. The user's `settings` outrank those chosen here."""
    config = config_of(settings)
    steps = refits.further_steps(new_rows) if init else np.clip(2 * (len(train) + len(val)), *_NEW_STEPS)
    epochs = math.ceil(config.effort * steps / steps_an_epoch(config, len(train)))
    if not init:  # a large dataset gets at least the usual length
        epochs = max(epochs, with_lengths(config, len(train), len(val)).epochs or 0)
    chosen = {
        **defaults,
        "calibrate": config.calibrate,
        "epochs": epochs,
        "validate_every": math.ceil(epochs / _VALIDATIONS),
    }
    chosen |= {"learning_rate": refits.rate, **settings, "network": None, "prior": None} if init else settings
    if not config.unroll:  # the epochs hold it already
        chosen["effort"] = None
    with warnings.catch_warnings():  # an agent repeats itself, and its user cannot choose the rows
        warnings.filterwarnings("ignore", ".* validation rows are also training rows", DataWarning)
        warnings.filterwarnings("ignore", "the training actions are too poor", DataWarning)
        warnings.filterwarnings("ignore", "init could not be trained further", DataWarning)
        warnings.filterwarnings("ignore", "training further did not improve init", DataWarning)
        return fit(train, val, task=task, init=init, progress=False, **chosen)
