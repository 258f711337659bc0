"""Lets programs that were written for full-size trainings and searches run in seconds."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

from dynuq.agents import ICEM
from dynuq.training.config import resolve
from dynuq.training.config.settings import Config

_EFFORT = 0.05


@contextmanager
def short_trainings() -> Iterator[None]:
    """Every part of a training still runs, and none for long."""
    with_lengths = resolve.with_lengths

    def one_epoch(config: Config, *rows: int) -> Config:
        history = 1 if config.search and config.history is None else config.history
        return replace(with_lengths(config, *rows), epochs=1, effort=_EFFORT, history=history)

    with patch.object(resolve, "with_lengths", one_epoch):
        yield


@contextmanager
def shortened() -> Iterator[None]:
    """Trainings are short, a planner's search is one small round, and reports have two figures."""
    search = ICEM.__call__

    def one_round(optimizer: ICEM, *given: Any) -> Any:
        return search(replace(optimizer, candidates=16, elites=4, iterations=1), *given)

    with (
        short_trainings(),
        patch.object(ICEM, "__call__", one_round),
        patch.dict(os.environ, DYNUQ_FIGURES="pit,shift"),
    ):
        yield
