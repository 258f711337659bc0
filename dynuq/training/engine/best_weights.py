"""Keeping each member's best weights, and stopping those that diverge or no longer improve."""

import math

import torch
from torch import Tensor

from dynuq.training.config.settings import Config
from dynuq.training.engine.members.metrics import Scores
from dynuq.training.engine.members.state import TrainingState

_BLOWN_UP = 100.0  # a training error of so many standard deviations of the target


class BestWeights:
    """Follows `weights`, which are changed in place, and keeps a copy of each member's best.

    Attributes:
        best: As `Ensemble.weights`.
        score: [E], of those, in float64 on the CPU. Higher is better.
    """

    def __init__(self, weights: dict[str, Tensor]) -> None:
        self._weights = weights
        self.best = {name: tensor.clone() for name, tensor in weights.items()}
        self.score = torch.full((len(weights["parameters"]),), -math.inf, dtype=torch.float64)

    def consider(self, scores: Tensor, among: Tensor | bool = True) -> Tensor:
        """Keep the present weights of those `among` the members [E] whose score is better, and say whose."""
        scores = scores.to(self.score)
        better = (scores > self.score) & among
        self.score[better] = scores[better]
        for name, now in self._weights.items():
            self.best[name] = torch.where(better.to(now.device)[:, None], now, self.best[name])
        return better


class Selection(BestWeights):
    """Each member's best weights so far, and whether it still counts.

    A stopped member may go on stepping with the others, but its best weights are final. Without validation
    rows, the latest sound weights count as the best.

    Attributes:
        best_epoch: [E]; -1 until a member has had a finite score.
        diverged_at: [E]; 0 unless the member has diverged.
    """

    def __init__(self, state: TrainingState, config: Config) -> None:
        assert config.epochs and config.validate_every
        super().__init__(state.ensemble.weights)
        members = state.members
        self._keep_last, self._robust = state.validation is None, config.robust
        self._patience, self._every = config.patience or math.inf, config.validate_every
        self._last_epoch = torch.tensor([member.epochs or config.epochs for member in members])
        self.has_ll = torch.tensor([member.objective.fits_variance for member in members])
        self.best_epoch = torch.full((len(members),), -1)
        self.diverged_at = torch.zeros(len(members), dtype=torch.long)
        self.active = torch.ones(len(members), dtype=torch.bool)

    @property
    def tensors(self) -> dict[str, Tensor]:
        """All that changes, by its name in a checkpoint."""
        best = {"best" if name == "parameters" else f"best.{name}": each for name, each in self.best.items()}
        fates = {"best_epoch": self.best_epoch, "diverged_at": self.diverged_at, "active": self.active}
        return best | fates | {"best_score": self.score}

    def due(self, epoch: int) -> Tensor:
        """[E]: whose turn it is to be scored."""
        return self.active & ((self._last_epoch == epoch) | (epoch % self._every == 0))

    def next_due(self, epoch: int) -> int:
        """The first later epoch after which some member is to be scored."""
        return min(epoch + self._every - epoch % self._every, int(self._last_epoch[self.active].min()))

    def update(self, epoch: int, training: Scores, validation: Scores) -> None:
        due = self.due(epoch)
        sound = (training.relative_rmse < _BLOWN_UP) & self._weights["parameters"].isfinite().all(1).cpu()
        if epoch > 0:  # epoch 0 scores weights that were handed in, perhaps from other data
            self.diverged_at[due & ~sound] = epoch
            self.active &= sound | ~due

        if self._keep_last:
            self.score.fill_(-math.inf)
            current = torch.zeros_like(self.score)
        elif self._robust:
            current = torch.where(self.has_ll, validation.capped_ll, -validation.capped_rmse)
        else:
            current = torch.where(self.has_ll, validation.ll, -validation.rmse)
        self.best_epoch[self.consider(current, due & self.active)] = epoch
        spent = (epoch - self.best_epoch.clamp(min=0) >= self._patience) | (epoch >= self._last_epoch)
        self.active &= ~(due & spent)
