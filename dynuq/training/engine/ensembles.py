"""What the training loop is told of an ensemble, and what it makes of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from dynuq.errors import DivergenceError, DivergenceWarning, warn_caller
from dynuq.models.networks.ensemble import Ensemble
from dynuq.training.config.resolve import objective_of
from dynuq.training.config.settings import Config
from dynuq.training.engine.learning_curve import LearningCurve
from dynuq.training.engine.members.member import Member, member_seed

Warn = Callable[[Config, str], None]


def warn_user(config: Config, message: str) -> None:
    warn_caller(DivergenceWarning(message))


@dataclass(frozen=True, eq=False)
class EnsemblePlan:
    """One ensemble's settings, with their lengths filled in. Rows that are None are all of the examples."""

    config: Config
    rows: Tensor | None = None
    validation_rows: Tensor | None = None
    seeds: Sequence[int] = ()  # of the members, if they are not to follow from the configuration's

    def members(self) -> list[Member]:
        config = self.config
        shared = (config.beta or 0.0, config.learning_rate, self.rows, self.validation_rows, config.epochs)
        objective = objective_of(config)
        seeds = self.seeds or [member_seed(config.seed, k) for k in range(config.members)]
        return [Member(seed, objective, *shared) for seed in seeds]


@dataclass(frozen=True)
class TrainingResult:
    """Each member's weights, the epoch that they are from, and its fate (see `Selection`).

    Attributes:
        mistake: One in the user's loss. It is the likely cause of a divergence, and is told in any case.
    """

    ensemble: Ensemble
    best_epoch: list[int]
    diverged_at: list[int]
    history: LearningCurve
    mistake: str | None = None

    def of_plan(self, index: int, config: Config) -> Self:
        """The part of one of several ensembles that trained side by side."""
        members = range(index * config.members, (index + 1) * config.members)
        part = self._select([*members])
        ensemble = replace(part.ensemble, has_variance=objective_of(config).fits_variance)
        return replace(part, ensemble=ensemble, history=self.history.select(members))

    def survivors(self, config: Config, warn: Warn = warn_user) -> Self:
        """The members that make up the model. One that diverged would spoil the mean, so it is a last resort.

        Raises:
            DivergenceError: If no member ever had usable weights.
        """
        count = len(self.best_epoch)
        scored = [member for member in range(count) if self.best_epoch[member] >= 0]
        sound = [member for member in scored if not self.diverged_at[member]]
        if len(sound) == count:
            if self.mistake:
                warn_caller(UserWarning(self.mistake))
            return self
        first = min(filter(None, self.diverged_at), default=config.epochs)
        what = (
            f"training diverged ({config.loss_spelling}, seed {config.seed}): "
            f"{count - len(sound)} of {count} members, the first by epoch {first}."
        )
        fix = self.mistake or f"Lower --learning-rate (now {config.learning_rate:g})."
        if not scored:
            raise DivergenceError(f"{what}\n{fix}")
        left = f"the other {len(sound)}" if sound else "the best weights from before"
        warn(config, f"{what}\nThe model has {left}. {fix}")
        return self._select(sound or scored)

    def _select(self, members: list[int]) -> Self:
        return replace(
            self,
            ensemble=self.ensemble.select(members),
            best_epoch=[self.best_epoch[member] for member in members],
            diverged_at=[self.diverged_at[member] for member in members],
        )
