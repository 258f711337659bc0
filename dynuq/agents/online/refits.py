"""How an agent's model is refitted as its data grows: on which rows, and for how long."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dynuq.task import Task
from dynuq.training.config.resolve import resolve_uncalibrated
from dynuq.training.config.schedule import steps_an_epoch, with_lengths
from dynuq.training.config.settings import Config
from dynuq.transitions import Transitions

HELD_OUT = 10  # every tenth row validates, so no row ever changes sides as the data grows
ANEW = 2  # once the data has grown so many times, new weights do better than the old ones trained further
ANEW_UNTIL_FOR_SAC = 5000  # rows; imagined rollouts are short, and can do with old weights from then on

_NEW_STEPS = (1500, 6000)  # two for each row, within these limits
_FURTHER_STEPS, _STEPS_A_NEW_ROW, _FURTHER_RATE = (300, 1500), 1.2, 6e-3
_VALIDATIONS = 20


def refit_settings(config: Config, train: int, val: int, new_rows: int | None) -> dict[str, Any]:
    """For a fit on so many rows. `new_rows` is None if it starts from new weights."""
    if new_rows is None:  # a large dataset gets at least the usual length
        steps = np.clip(2 * (train + val), *_NEW_STEPS)
        least, own = with_lengths(config, train, val).epochs or 0, {}
    else:
        steps = np.clip(_STEPS_A_NEW_ROW * new_rows, *_FURTHER_STEPS)
        least, own = 0, {"learning_rate": _FURTHER_RATE}
    epochs = max(math.ceil(config.effort * steps / steps_an_epoch(config, train)), least)
    return own | {"epochs": epochs, "validate_every": math.ceil(epochs / _VALIDATIONS)}


def config_of(settings: Mapping[str, Any]) -> Config:
    """Of an agent's `model_settings`."""
    return resolve_uncalibrated({name: value for name, value in settings.items() if name != "watch"})


def with_defaults(config: Config, defaults: Mapping[str, Any]) -> Config:
    """The user's settings outrank these, and these a preset's or an earlier model's."""
    unset = {name: value for name, value in defaults.items() if name not in config.given}
    return replace(config, **unset, given=config.given.union(unset))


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
