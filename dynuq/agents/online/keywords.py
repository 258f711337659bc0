"""What SB3's keywords may be, for `checked_keywords`. SB3 would fail on most mistakes late, or never."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, StrictBool
from pydantic_core import PydanticCustomError
from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from dynuq._support.validation import Count, Finite, Natural, NonNegative, Positive, Share

Seed = Annotated[int, Field(ge=0, lt=2**32)]


def _automatic(ent_coef: str) -> str:
    if not re.fullmatch(r"auto(_[0.]*[1-9][\d.]*(e[-+]?\d+)?)?", ent_coef):
        raise PydanticCustomError("ent_coef", '"auto", or "auto_0.2" to start from 0.2')
    return ent_coef


@dataclass
class SB3Keywords:
    """Those that PETS takes."""

    seed: Seed | None
    device: Any
    verbose: int
    tensorboard_log: Any
    stats_window_size: Count
    monitor_wrapper: bool


@dataclass
class SACKeywords:
    """Those for which SAC's own signature does not have the right type."""

    seed: Seed | None
    tensorboard_log: Any
    stats_window_size: Count
    learning_rate: Positive | Callable[[float], float]
    learning_starts: Natural
    buffer_size: Count
    batch_size: Count
    gamma: Share
    tau: Share
    train_freq: Count | tuple[Count, TrainFrequencyUnit]
    gradient_steps: Annotated[int, Field(ge=-1)]
    ent_coef: NonNegative | Annotated[str, AfterValidator(_automatic)]
    target_entropy: Finite | Literal["auto"]
    target_update_interval: Count
    use_sde: StrictBool
    use_sde_at_warmup: StrictBool
    sde_sample_freq: Annotated[int, Field(ge=-1)]
