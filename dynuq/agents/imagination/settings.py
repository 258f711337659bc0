"""How many rollouts an agent imagines, and how long they are."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from pydantic import Field

from dynuq._support.validation import Count, Finite, NonNegative, Share, check_fields, checked
from dynuq.agents.online.forwarded import Forwarded
from dynuq.errors import InputError

Holder = TypeVar("Holder", bound=type)

_TRUST, _LONGEST_TRUSTED = 0.3, 20


@dataclass(frozen=True, kw_only=True)
class RolloutSettings:
    """Keywords of `MBPO`, `MOPO` and `Imagination`, which keep them as attributes.

    Attributes:
        rollouts: The rollouts of one draw. By default the agent samples each of their rows twice.
        rollout_length: Their steps: a number, a function of the real steps so far, or a schedule
            `(from step, to step, first length, last length)`. By default `trust` decides, up to 20.
        trust: A rollout ends once the model expects it to be off by this share of the observations'
            standard deviation. It is 0.3 unless `rollout_length` is given, and then has no limit.
        rollout_every: Real steps after which rollouts are drawn anew, with the current policy.
        retain: The pool holds so many of the latest draws.
        elites: Rollouts use at most so many members, those with the least validation error.
        return_steps: A critic's target sums the rewards of so many imagined steps, as far as a rollout goes.
        real_ratio: The share of real transitions in each batch. By default `trust` decides, or it is a half.
        penalty: Each imagined reward is lowered by `penalty` × the model's uncertainty, as in MOPO.
        curiosity: The weight of a bonus for the members' disagreement, while rewards may mislead. Unless it
            is 0, half of the rollouts also start near rewards for as long as those are rare.
    """

    rollouts: Count | None = None
    rollout_length: Count | Sequence[int] | Callable[[int], int] | None = None
    trust: Annotated[float, Field(gt=0)] | None = None
    rollout_every: Count = 25
    retain: Count = 1
    elites: Count | None = None
    return_steps: Count = 5
    real_ratio: Share | None = None
    penalty: Finite = 0.0
    curiosity: NonNegative = 0.0

    def __post_init__(self) -> None:
        check_fields(self)
        self.length_at(0)

    @classmethod
    def taken_from(cls, keywords: dict[str, Any]) -> Self:
        """Its fields are removed from the dictionary."""
        return cls(**{name: keywords.pop(name) for name in NAMES if name in keywords})

    @classmethod
    def of(cls, agent: Any) -> Self:
        """From its attributes."""
        return cls(**{name: getattr(agent, name) for name in NAMES})

    @property
    def largest_error(self) -> float:
        return self.trust or (_TRUST if self.rollout_length is None else math.inf)

    def real_share(self, mean_length: float) -> float:
        """Of a batch. It is all of it where the model is not trusted for one step, and half at four."""
        if self.real_ratio is not None:
            return self.real_ratio
        return 3 / (2 + max(mean_length, 1)) if self.largest_error < math.inf else 0.5

    def length_at(self, real_steps: int) -> int:
        """The most steps of a rollout."""
        length = _LONGEST_TRUSTED if self.rollout_length is None else self.rollout_length
        if callable(length):
            return checked("rollout_length", length(real_steps), Count)
        if isinstance(length, int):
            return length
        if len(length) != 4 or length[0] >= length[1] or min(length[2:]) < 1:
            raise InputError(
                f"rollout_length must be a number, a function of the step, or a schedule; got {length!r}.\n"
                "A schedule is [from step, to step, first length, last length]."
            )
        return int(np.interp(real_steps, length[:2], length[2:]))


NAMES = [each.name for each in fields(RolloutSettings)]


class _Setting(Forwarded[Any]):
    def __get__(self, holder: Any, kind: type | None = None) -> Any:
        return self if holder is None else getattr(holder.imaginer.settings, self.name)

    def __set__(self, holder: Any, value: Any) -> None:
        holder.imaginer.settings = replace(holder.imaginer.settings, **{self.name: value})


def shows_rollout_settings(kind: Holder) -> Holder:
    """Makes each setting of a class's `imaginer` an attribute of that class."""
    for name in NAMES:
        setattr(kind, name, _Setting("imaginer", name))
    return kind
