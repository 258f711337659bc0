"""What is left of an ensemble in which members may have diverged."""

from collections.abc import Callable

from dynuq.errors import DivergenceError, DivergenceWarning, warn_caller
from dynuq.training.config.settings import Config
from dynuq.training.engine.loop import TrainingResult

Warn = Callable[[Config, str], None]


def warn_user(config: Config, message: str) -> None:
    warn_caller(DivergenceWarning(message))


def survivors(
    result: TrainingResult, members: range, config: Config, warn: Warn, mistake: str | None
) -> list[int]:
    """The members that make up the model. One that diverged would spoil the mean, so it is a last resort.

    A `mistake` in the user's loss or network is the likely cause of a divergence, and is told in any case.
    """
    scored = [member for member in members if result.best_epoch[member] >= 0]
    sound = [member for member in scored if not result.diverged_at[member]]
    if len(sound) == len(members):
        if mistake:
            warn_caller(UserWarning(mistake))
        return sound
    first = min((epoch for member in members if (epoch := result.diverged_at[member])), default=config.epochs)
    what = (
        f"training diverged ({config.loss_spelling}, seed "
        f"{config.seed}): {len(members) - len(sound)} of {len(members)} members, the first by epoch {first}."
    )
    fix = mistake or f"Lower --learning-rate (now {config.learning_rate:g})."
    if not scored:
        raise DivergenceError(f"{what}\n{fix}")
    left = (
        f"The model has the other {len(sound)}." if sound else "The model has the best weights from before."
    )
    warn(config, f"{what}\n{left} {fix}")
    return sound or scored
