"""How many rollouts an agent imagines, and how long they are."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from dynuq.errors import InputError

Length = int | Sequence[int] | Callable[[int], int]

_TRUST, _LONGEST_TRUSTED = 0.3, 20


@dataclass(frozen=True, kw_only=True)
class RolloutSettings:
    """Keywords of `MBPO`, `MOPO` and `Imagination`, which keep them as attributes.

    Attributes:
        rollouts: The rollouts of one draw. By default they give a third as many rows as the agent samples.
        rollout_length: Their steps: a number, a function of the real steps so far, or a schedule
            `(from step, to step, first length, last length)`. By default `trust` decides, up to 20.
        trust: A rollout ends once the model expects it to be off by this share of the observations'
            standard deviation. It is 0.3 unless `rollout_length` is given, and then has no limit.
        rollout_every: Real steps after which rollouts are drawn anew, with the current policy.
        retain: The pool holds so many of the latest draws.
        elites: Rollouts use at most so many members, those with the least validation error.
        return_steps: A critic's target sums the rewards of so many imagined steps, as far as a rollout goes.
        real_ratio: The share of real transitions in each batch.
        penalty: Each imagined reward is lowered by `penalty` × the model's uncertainty, as in MOPO.
    """

    rollouts: int | None = None
    rollout_length: Length | None = None
    trust: float | None = None
    rollout_every: int = 25
    retain: int = 1
    elites: int | None = None
    return_steps: int = 5
    real_ratio: float = 0.5
    penalty: float = 0.0

    def __post_init__(self) -> None:
        for name in ("rollouts", "rollout_every", "retain", "elites", "return_steps"):
            if not (_is_count(value := getattr(self, name)) or value is None is getattr(type(self), name)):
                raise InputError(f"{name} must be a whole number, at least 1; got {value!r}.")
        if not (isinstance(self.real_ratio, Real) and 0 <= self.real_ratio <= 1):
            raise InputError(f"real_ratio must be from 0 to 1; got {self.real_ratio!r}.")
        if not (isinstance(self.penalty, Real) and math.isfinite(self.penalty)):
            raise InputError(f"penalty must be a finite number; got {self.penalty!r}.")
        if not (self.trust is None or (isinstance(self.trust, Real) and self.trust > 0)):
            raise InputError(f"trust must be a number above 0; got {self.trust!r}.")
        self.length_at(0)

    @classmethod
    def taken_from(cls, keywords: dict[str, Any]) -> Self:
        """Its fields are removed from the dictionary."""
        return cls(**{name: keywords.pop(name) for name in NAMES if name in keywords})

    @classmethod
    def of(cls, agent: Any) -> Self:
        """From its attributes, which a callback may have changed."""
        return cls(**{name: getattr(agent, name) for name in NAMES})

    @property
    def largest_error(self) -> float:
        return self.trust or (_TRUST if self.rollout_length is None else math.inf)

    def length_at(self, real_steps: int) -> int:
        """The most steps of a rollout."""
        length: Any = _LONGEST_TRUSTED if self.rollout_length is None else self.rollout_length
        if callable(length):
            length = length(real_steps)
        elif isinstance(length, Sequence) and len(length) == 4 and _is_count(*length[2:]):
            start, end, first, last = length
            if isinstance(start, Real) and isinstance(end, Real) and start < end:
                length = int(np.interp(real_steps, length[:2], (first, last)))
        if not _is_count(length):
            raise InputError(
                f"rollout_length must be a whole number, at least 1; got {length!r}.\n"
                "A schedule is [from step, to step, first length, last length], or a function of the step."
            )
        return int(length)


NAMES = [each.name for each in fields(RolloutSettings)]


def _is_count(*values: Any) -> bool:
    return all(isinstance(value, Integral) and int(value) >= 1 for value in values)
