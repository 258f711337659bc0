"""How long a transition takes, and whether two such times are the same."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple, Self

from dynuq.errors import InputError

_TOLERANCE = 0.05  # a logger's mean step drifts by a few percent between recordings
_USUAL_UNITS = (1.0, 1e-3, 1e-6, 1e-9, 60.0, 3600.0)  # in seconds


class TimeStep(NamedTuple):
    """`unit` is "s", or "steps" for a clock that only counts, or None for one that does not say."""

    size: float
    unit: str | None

    @classmethod
    def in_seconds(cls, seconds: Any) -> Self:
        if not (isinstance(seconds, Real) and 0 < float(seconds) < math.inf):
            raise InputError(f"step_seconds must be a positive number; got {seconds!r}.")
        return cls(float(seconds), "s")

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self | None:
        size = stored.get("time_step")
        return cls(size, stored.get("time_unit")) if isinstance(size, int | float) and size > 0 else None

    def to_json(self) -> dict[str, Any]:
        return {"time_step": self.size, "time_unit": self.unit}

    @property
    def seconds(self) -> float | None:
        return self.size if self.unit == "s" else None

    def __str__(self) -> str:
        return f"{self.size:.4g} {self.unit or 'by its clock'}"


def steps_differ(first: TimeStep | None, second: TimeStep | None) -> bool:
    """Whether both are known, and cannot be the same time."""
    if first is None or second is None:
        return False
    if first.unit == second.unit:
        return not math.isclose(first.size, second.size, rel_tol=_TOLERANCE)
    known, other = (first, second) if first.unit == "s" else (second, first)
    if known.unit != "s" or other.unit or other.size % 1 == 0:  # a count says nothing of the time
        return False
    return not any(math.isclose(known.size, other.size * unit, rel_tol=_TOLERANCE) for unit in _USUAL_UNITS)
