"""The scores of a search's trials so far, which outlive an interruption."""

from collections.abc import Callable

import torch

from dynuq.training.engine.checkpoint import Checkpoint


class Trials:
    """`run` tells apart the searches that share a checkpoint."""

    def __init__(self, checkpoint: Checkpoint | None = None, run: int = 0) -> None:
        self._checkpoint, self._run = checkpoint, run
        stored = checkpoint.read()[1] if checkpoint else {}
        self._scores = {name: float(score) for name, score in stored.items()}

    def score(self, trial: str, measure: Callable[[], float]) -> float:
        """`measure` is called only if the trial has no score yet."""
        if (name := f"run {self._run}, {trial}") not in self._scores:
            self._scores[name] = measure()
            if self._checkpoint:
                stored = {key: torch.tensor(own, dtype=torch.float64) for key, own in self._scores.items()}
                self._checkpoint.write(0, stored)
        return self._scores[name]
