"""A log's clock: its time step, where it starts again, and where rows are missing."""

import re
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dynuq.errors import InputError, warn_of_data
from dynuq.formats.layout import plain

_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "μs", "usec", "micros", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nsec", "nanos", "nanoseconds"), 1e-9),
    **dict.fromkeys(("min", "minutes"), 60.0),
    **dict.fromkeys(("h", "hours"), 3600.0),
}
_KINDS = (
    "sim|simulation|real|wall|elapsed|unix|epoch|system|sys|ros|header|field|"
    "log|rel|relative|abs|utc|date|sample"
)
_TIMES = re.compile(
    rf"(({_KINDS}) ?)*(times?( ?stamps?)?|stamp|t|ts|tout|clock|elapsed|zeit|seconds|secs|millis|micros)"
    rf"( utc)?( in)?( ?(?P<unit>{'|'.join(_SECONDS)}))?"
)
_COUNTS = re.compile(r"(time ?)?steps?|(frame|sample)( (index|number|id))?|ticks?|seq|date")
_GAP = 1.75  # usual steps: one missing row makes 2, and jitter seldom as much as this
_COARSE = 0.2  # a clock that stands still in this share of the steps ticks more slowly than the rows come


class Clock(NamedTuple):
    """`start` is the first row's time, and `steps` [B - 1] are the times between rows."""

    name: str
    start: float
    steps: np.ndarray
    in_seconds: bool

    @property
    def restarts(self) -> np.ndarray:
        """[B]: true before the clock goes back."""
        return np.append(self.steps < 0, False)

    def gaps(self, last: np.ndarray) -> np.ndarray:
        """[B]: true before a step that is too long or takes no time, but for episodes' `last` rows."""
        inside = self.steps[~last[:-1]]
        if not (inside > 0).any():
            return np.zeros_like(last)
        repeats = (self.steps == 0) & ((inside == 0).mean() < _COARSE)
        usual = np.quantile(inside[inside > 0], 0.5, method="lower")
        return np.append((self.steps > _GAP * usual) | repeats, False) & ~last

    def time_step(self, last: np.ndarray) -> float | None:
        inside = self.steps[~last[:-1]]
        return float(f"{inside.mean():.4g}") if inside.any() else None

    def agrees_with(self, other: "Clock") -> bool:
        """Whether the rows that both have are less than a step apart."""
        count = min(len(self.steps), len(other.steps))
        apart = self.start - other.start + np.append(0, self.steps[:count] - other.steps[:count]).cumsum()
        return not count or bool(np.abs(apart).max() < 0.99 * np.median(np.abs(self.steps)))

    def warn_of(self, gaps: np.ndarray) -> None:
        warn_of_data(
            f"by the clock {self.name!r}, rows are missing or repeated in {gaps.sum():,} place"
            f"{'s' * int(gaps.sum() > 1)}, first after step {gaps.argmax():,}. An episode ends at each.\n"
            "If the rows are evenly spaced all the same, pass --time none."
        )


class _BackwardsError(InputError):
    pass


def find_clock(names: Sequence[str], values_of: Callable[[str], np.ndarray]) -> Clock | None:
    """Among the columns with a clock's name. A time goes before a count."""
    for name in [name for kind in (_TIMES, _COUNTS) for name in names if kind.fullmatch(_words(name))]:
        try:
            if clock := read_clock(name, values_of(name)):
                return clock
        except _BackwardsError:
            raise
        except InputError as error:
            cause = str(error).partition("\n")[0]
            warn_of_data(f"{cause}\n{name!r} is not used as a clock, so gaps and restarts may go unnoticed.")
    return None


def read_clock(name: str, values: np.ndarray) -> Clock | None:
    """None if the values often fall twice in a row, as those of a temperature T would."""
    if values.dtype.kind in "OUS":
        values = _dates(name, values.astype(str))
    if values.dtype.kind in "Mm":
        values, unit = (values - np.zeros(1, values.dtype)) / np.timedelta64(1, "s"), 1.0
    else:
        unit = _unit(name, abs(float(values[0])))
    steps = np.diff(values.astype(np.float64 if values.dtype.kind == "f" else np.int64)).astype(np.float64)
    if not np.isfinite(steps).all():
        raise InputError(f"the clock {name!r} has no time in some rows.\nRepair them, or pass --time none.")
    if len(steps) > 2 and (steps < 0).mean() > 0.9:
        raise _BackwardsError(
            f"the clock {name!r} runs backwards.\n"
            "Put the oldest row first or, if it is no clock, pass --time none."
        )
    if len(steps) > 2 and ((steps[1:] < 0) & (steps[:-1] < 0)).mean() > 0.05:
        return None
    return Clock(name, float(values[0]) * (unit or 1.0), steps * (unit or 1.0), bool(unit))


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", plain(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))))


def _unit(name: str, first: float) -> float:
    """In seconds, by its name, or by its size if it counts from 1970. 0 if it is unknown."""
    words = _words(name)
    stated = (found["unit"] if (found := _TIMES.fullmatch(words)) else None) or words.rpartition(" ")[2]
    return _SECONDS.get(stated) or next(
        (unit for unit in (1, 1e-3, 1e-6, 1e-9) if 1e9 < first * unit < 4e9), 0.0
    )


def _dates(name: str, text: np.ndarray) -> np.ndarray:
    import pandas as pd

    with warnings.catch_warnings(action="ignore"):  # of the format that it infers
        times = pd.to_datetime(
            pd.Series(text).str.replace(",", "."), errors="coerce", utc=True, format="mixed"
        )
    if times.isna().any():
        raise InputError(
            f"the clock {name!r} holds {text[times.isna().argmax()][:40]!r}, which is neither a number nor a "
            "date.\nRepair it, or pass --time none."
        )
    return times.dt.tz_localize(None).to_numpy()
