"""Which column is a log's clock, and in which unit. Or else, which single number gives the time step."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from dynuq.errors import InputError
from dynuq.formats.columns import ColumnReader, OtherRowsError, select
from dynuq.formats.layout import Layout, lerobot_states, plain
from dynuq.time_step import TimeStep

_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "μs", "usec", "micros", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nsec", "nanos", "nanoseconds"), 1e-9),
    **dict.fromkeys(("min", "minutes"), 60.0),
    **dict.fromkeys(("h", "hours"), 3600.0),
}
_UNIT = rf"( in)?( ?(?P<unit>{'|'.join(_SECONDS)}))?"
_KINDS = "sim|simulation|elapsed|unix|epoch|ros|header|field|log|rel|relative|abs|utc|local|date|sample"
_TIME = r"(times?( ?stamps?)?|stamp|tout|clock|elapsed|zeit|uhrzeit|seconds|secs|millis|micros)"
_TIMES = re.compile(rf"(({_KINDS}) ?)*{_TIME}( utc)?{_UNIT}")
_WALL_TIMES = re.compile(rf"(real|wall|system|sys) ?(clock ?)?({_TIME}|t){_UNIT}")
_LETTERS = re.compile(rf"(({_KINDS}) ?)*ts?{_UNIT}")
_EPISODE_STEPS = re.compile(r"(time ?|episode )?steps?|frame( (index|number|id))?")
_COUNTS = re.compile(rf"{_EPISODE_STEPS.pattern}|global step|sample( (index|number|id))?|ticks?|seq")
_DAYS = re.compile(r"date|datum")
_INDEX = re.compile(r"|index|index level 0|unnamed 0")
_INTERVALS = re.compile(rf"(dt|delta ?t(ime)?){_UNIT}")
_PERIODS = re.compile(rf"(dt|ts|sampl(e|ing) ?(time|period|interval)|time ?step){_UNIT}")
_RATES = re.compile(r"(fs|fps|sampl(e|ing) ?(rate|freq|frequency))( hz)?")
_DATE = re.compile(r"\s*(\d{1,4}([./-])\w{1,3}\2\d{2,4}([ T,]|$)|\d+:\d\d|\d+ days? )")


class Clock(NamedTuple):
    """`times` [B] are in the `unit`, as a `TimeStep` names it. They are NaN where a row has none.

    Attributes:
        certain: Whether it is a clock even if it runs backwards, since it holds dates or was named.
    """

    name: str
    times: np.ndarray
    unit: str | None
    certain: bool = False

    @property
    def restarts(self) -> np.ndarray:
        """[B]: true before the clock goes back."""
        return np.append(np.diff(self.times) < 0, False)

    def agrees_with(self, other: "Clock") -> bool:
        """Whether the rows that both have are less than a step apart. A count agrees with any time."""
        count = min(len(self.times), len(other.times))
        if count < 2 or (self.unit == "steps") != (other.unit == "steps"):
            return True
        apart = np.abs(self.times[:count] - other.times[:count])
        return not (apart > 0.99 * np.nanmedian(np.abs(np.diff(self.times)))).any()


def find_clock(
    table: ColumnReader, layout: Layout, free: Sequence[str], state: Sequence[str] = ()
) -> Clock | None:
    """The column of `--time`, or the likeliest of the `free` ones that behaves as a clock does.

    Args:
        state: The state's columns. Fields of their struct or group go by their own names.
    """
    near = next(iter(state), "")
    if layout.without_clock:
        return None
    if layout.time:
        name = select(table.names, layout, [layout.time], "--time")[0]
        if (clock := _read(table, layout, name, near)) is None:
            raise InputError(f"{name!r} holds neither numbers nor dates. Choose another --time.")
        return clock._replace(certain=True)
    in_the_state = [name for name in state if _TIMES.fullmatch(_words(name))]
    ranks = {name: rank for name in (*free, *in_the_state) if (rank := _rank(table, name, near)) is not None}
    for name in sorted(ranks, key=ranks.__getitem__):
        with suppress(OtherRowsError):
            if (clock := _read(table, layout, name, near)) and _ticks(clock, _own(name, near)):
                return clock
    return None


def find_step_counter(table: ColumnReader, layout: Layout, free: Sequence[str], near: str) -> Clock | None:
    """A count of each episode's steps, which shows the ends that a clock on the wall does not."""
    names = [name for name in free if _EPISODE_STEPS.fullmatch(_words(_own(name, near)))]
    return None if layout.time or not names else find_clock(table, layout, names, [near])


def stated_step(table: ColumnReader, free: Sequence[str], near: str) -> tuple[str, TimeStep] | None:
    """From a number such as `dt` or `fs`, or a column that holds only one. All of them must agree."""
    numbers = dict(table.scalars)
    for name in [name for name in free if _states_a_step(_own(name, near))]:
        with suppress(OtherRowsError):
            values = table.unchecked(name)
            if values.dtype.kind in "iuf" and len(distinct := np.unique(values[np.isfinite(values)])) == 1:
                numbers[name] = distinct.item()
    steps = {}
    for name, value in numbers.items():
        words = _words(_own(name, near))
        if _RATES.fullmatch(words) and 0 < value < math.inf:
            steps[name] = TimeStep(1 / value, "s")
        elif (found := _PERIODS.fullmatch(words)) and 0 < value < math.inf:
            scale = _SECONDS.get(found["unit"])
            steps[name] = TimeStep(value * scale, "s") if scale else TimeStep(float(value), None)
    sizes = [step.size for step in steps.values()]
    if not sizes or max(sizes) > 1.01 * min(sizes):
        return None
    return min(steps.items(), key=lambda item: item[1].unit is None)


def tells_the_time(table: ColumnReader, name: str, near: str) -> bool:
    return _rank(table, name, near) is not None or _states_a_step(_own(name, near))


def is_even(times: np.ndarray) -> bool:
    """Whether most steps go forward by about the same time."""
    steps = np.diff(times[np.isfinite(times)])
    usual = np.median(steps) if len(steps) else 0
    return bool(usual > 0 and (np.abs(steps - usual) < 0.3 * usual).mean() >= 0.7)


def often_falls(times: np.ndarray) -> bool:
    """A clock that starts again does not fall twice in a row."""
    falls = np.diff(times) < 0
    return len(falls) > 2 and bool((falls[1:] & falls[:-1]).mean() > 0.05)


def _rank(table: ColumnReader, name: str, near: str) -> int | None:
    """Lower for a likelier clock. The time on the wall may not be that of a simulated system."""
    own = _own(name, near)
    if _TIMES.fullmatch(words := _words(own)):
        return 0
    if _LETTERS.fullmatch(words):
        return 4 if _may_be_a_temperature(own) else 1
    if _COUNTS.fullmatch(words):
        return 3
    if _WALL_TIMES.fullmatch(words) or _INTERVALS.fullmatch(words):
        return 4
    if _DAYS.fullmatch(words) or _holds_dates(table.first_cell(name)):
        return 2
    return 5 if _INDEX.fullmatch(words) and table.names.index(name) in (0, len(table.names) - 1) else None


def _holds_dates(cell: object) -> bool:
    return isinstance(cell, np.datetime64 | np.timedelta64) or bool(_DATE.match(str(cell)))


def _may_be_a_temperature(name: str) -> bool:
    return name.strip() in ("T", "Ts")


def _ticks(clock: Clock, name: str) -> bool:
    """A name that could mean something else needs values that step as those of a clock do."""
    times, words = clock.times[np.isfinite(clock.times)], _words(name)
    if 2 * len(times) <= len(clock.times):
        return False
    if clock.certain or _TIMES.fullmatch(words) or _WALL_TIMES.fullmatch(words):
        return True
    if _may_be_a_temperature(name) or _INDEX.fullmatch(words):
        return is_even(times) or is_even(np.sort(times))
    steps = np.diff(times)
    if (steps == 0).mean() > 0.5 and (steps < 0).sum() > (
        steps > 0
    ).sum() / 2:  # a signal, as a step input is
        return False
    return is_even(np.unique(times)) if often_falls(times) else True


def _read(table: ColumnReader, layout: Layout, name: str, near: str) -> Clock | None:
    values, words = table.unchecked(name), _words(_own(name, near))
    if values.size != len(values):
        raise OtherRowsError(f"the clock {name!r} has shape {values.shape}, and must have one value a row.")
    values = values.ravel()
    if _DAYS.fullmatch(words) and values.dtype.kind in "iuf" and ((values > 19e6) & (values < 22e6)).all():
        values = values.astype(np.int64).astype(str)  # 20240301
    if values.dtype.kind in "Mm":
        return Clock(name, (values - np.zeros(1, values.dtype)) / np.timedelta64(1, "s"), "s", certain=True)
    if values.dtype.kind in "OUS":
        from dynuq.formats.steps.dates import seconds_of

        if not any(re.search(r"\d", str(cell)) for cell in values[:100]):
            return None
        others = [each for each in table.names if each != name and _DAYS.fullmatch(_words(each))]
        dates = [each for each in others if _holds_dates(table.first_cell(each))]
        times = seconds_of(name, values, layout.date_order, table.unchecked(dates[0]) if dates else None)
        if np.isnan(times).mean() >= 0.5 and (layout.time or _TIMES.fullmatch(words) or layout.date_order):
            raise InputError(
                f"the clock {name!r} holds {str(values[np.isnan(times)][0])[:40]!r}, which is neither a "
                "number nor a date.\nWrite it as in 2024-03-01 12:00:00, or pass --time none."
            )
        return Clock(name, times, "s", certain=True)
    times = values.astype(np.float64)
    if _INTERVALS.fullmatch(words):  # each row's time since the row before
        if not (times[1:] > 0).all():
            return None
        times = np.append(0, times[1:].cumsum())
    if "date" in words and 2e4 < times[0] < 8e4:  # a spreadsheet counts days from 1900
        return Clock(name, (times * 86400).round(3), "s", certain=True)
    if (_COUNTS.fullmatch(words) or _INDEX.fullmatch(words)) and not (times % 1 > 0).any():
        return Clock(name, times, "steps")
    scale = 1.0 if name == "timestamp" and lerobot_states(table.names) else _scale(words, abs(times[0]))
    return Clock(name, times * scale, "s") if scale else Clock(name, times, None)


def _scale(words: str, first: float) -> float | None:
    """The seconds in a unit, by the clock's name, or by its size if it counts from 1970."""
    found = _TIMES.fullmatch(words) or _LETTERS.fullmatch(words) or _INTERVALS.fullmatch(words)
    stated = (found["unit"] if found else None) or words.rpartition(" ")[2]
    since_1970 = (unit for unit in (1, 1e-3, 1e-6, 1e-9) if 1e9 < first * unit < 4e9)
    return _SECONDS.get(stated) or next(since_1970, None)


def _states_a_step(name: str) -> bool:
    return bool(_PERIODS.fullmatch(_words(name)) or _RATES.fullmatch(_words(name)))


def _own(name: str, near: str) -> str:
    """`log.time` is just `time` beside `log.speed`."""
    group = re.match(r".*[./]", name)
    return name[group.end() :] if group and near.startswith(group[0]) else name


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", plain(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))))
