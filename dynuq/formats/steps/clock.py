"""Which column is a log's clock, and in which unit."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from dynuq.errors import InputError
from dynuq.formats.columns.alignment import OtherRowsError
from dynuq.formats.columns.choice import select
from dynuq.formats.columns.layout import LEROBOT_STATES, matching, plain
from dynuq.formats.columns.table import Table

SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "μs", "usec", "micros", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nsec", "nanos", "nanoseconds"), 1e-9),
    **dict.fromkeys(("min", "minutes"), 60.0),
    **dict.fromkeys(("h", "hours"), 3600.0),
}
UNIT = rf"( in)?( ?(?P<unit>{'|'.join(SECONDS)}))?"
_WHOSE = (
    "((sim|simulation|elapsed|unix|epoch|ros|header|field|log|rel|relative|abs|utc|local|date|sample) ?)*"
)
_TIME = r"(times?( ?stamps?)?|stamp|tout|clock|elapsed|zeit|uhrzeit|seconds|secs|millis|micros)"
_EPISODE_STEPS = r"(time ?|episode )?steps?|frame( (index|number|id))?"
# The names of each kind of clock, with the likeliest first. A simulated system may not keep the wall's time.
_KINDS = {
    "time": rf"{_WHOSE}{_TIME}( utc)?{UNIT}",
    "letter": rf"{_WHOSE}ts?{UNIT}",
    "date": r"date|datum",
    "count": rf"{_EPISODE_STEPS}|global step|sample( (index|number|id))?|ticks?|seq",
    "wall time": rf"(real|wall|system|sys) ?(clock ?)?({_TIME}|t){UNIT}",
    "interval": rf"(dt|delta ?t(ime)?){UNIT}",
    "maybe temperature": r"Ts?",
    "index": r"|index|index level 0|unnamed 0",
}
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

    def agrees_with(self, other: "Clock") -> bool:
        """Whether the rows that both have are less than a step apart. A count agrees with any time."""
        count = min(len(self.times), len(other.times))
        if count < 2 or (self.unit == "steps") != (other.unit == "steps"):
            return True
        apart = np.abs(self.times[:count] - other.times[:count])
        return not (apart > 0.99 * np.nanmedian(np.abs(np.diff(self.times)))).any()


def find_clock(table: Table) -> Clock | None:
    """The column of `--time`, or else the likeliest one that behaves as a clock does."""
    if table.layout.time == "none":
        return None
    if table.layout.time:
        name = select(table.file.names, [table.layout.time], "--time")[0]
        if (clock := _read(table, name)) is None:
            raise InputError(f"{name!r} holds neither numbers nor dates. Choose another --time.")
        return clock._replace(certain=True)
    in_the_state = [name for name in table.chosen.obs if clock_kind(table, name) == "time"]
    names = [name for name in (*table.chosen.others, *in_the_state) if clock_kind(table, name)]
    return _first_clock(table, sorted(names, key=lambda name: [*_KINDS].index(clock_kind(table, name))))


def find_step_counter(table: Table) -> Clock | None:
    """A count of each episode's steps, which shows the ends that a clock on the wall does not."""
    names = [name for name in table.chosen.others if re.fullmatch(_EPISODE_STEPS, words_of(table, name))]
    return None if table.layout.time else _first_clock(table, names)


def clock_kind(table: Table, name: str) -> str:
    """What kind of clock the column may be, or empty text."""
    words = name if re.fullmatch(_KINDS["maybe temperature"], name) else words_of(table, name)
    kind = next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, words)), "")
    if kind in ("", "index") and _holds_dates(table, name):
        return "date"
    return "" if kind == "index" and name in table.file.names[1:-1] else kind


def words_of(table: Table, name: str) -> str:
    """`elapsedTime_us` is "elapsed time us". `log.time` is just "time" if the state is `log.speed`."""
    group = re.match(r".*[./]", name)
    if group and table.chosen.obs[0].startswith(group[0]):
        name = name[group.end() :]
    return " ".join(re.findall(r"[^\W_]+", plain(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))))


def is_even(times: np.ndarray) -> bool:
    """Whether most steps go forward by about the same time."""
    steps = np.diff(times[np.isfinite(times)])
    usual = np.median(steps) if len(steps) else 0
    return bool(usual > 0 and (np.abs(steps - usual) < 0.3 * usual).mean() >= 0.7)


def often_falls(steps: np.ndarray) -> bool:
    """A clock that starts again does not fall twice in a row."""
    falls = steps < 0
    return len(falls) > 2 and bool((falls[1:] & falls[:-1]).mean() > 0.05)


def _holds_dates(table: Table, name: str) -> bool:
    if table.file.columns[name].is_text:
        with suppress(OtherRowsError):
            cells = table.times(name)
            return cells.dtype.kind in "Mm" or bool(_DATE.match(str(cells[0])))
    return False


def _first_clock(table: Table, names: Sequence[str]) -> Clock | None:
    for name in names:
        with suppress(OtherRowsError):
            if (clock := _read(table, name)) and _ticks(clock, clock_kind(table, name)):
                return clock
    return None


def _ticks(clock: Clock, kind: str) -> bool:
    """A name that could mean something else needs values that step as those of a clock do."""
    times = clock.times[np.isfinite(clock.times)]
    if 2 * len(times) <= len(clock.times):
        return False
    if clock.certain or kind in ("time", "wall time"):
        return True
    if kind in ("maybe temperature", "index"):
        return is_even(times) or is_even(np.sort(times))
    steps = np.diff(times)
    is_a_signal = 2 * (steps == 0).sum() > len(steps) and 2 * (steps < 0).sum() > (steps > 0).sum()
    return not is_a_signal and (not often_falls(steps) or is_even(np.unique(times)))


def _read(table: Table, name: str) -> Clock | None:
    values, kind, words = table.times(name), clock_kind(table, name), words_of(table, name)
    if kind == "date" and values.dtype.kind in "iuf" and ((values > 19e6) & (values < 22e6)).all():
        values = values.astype(np.int64).astype(str)  # 20240301
    if values.dtype.kind in "Mm":
        return Clock(name, (values - np.zeros(1, values.dtype)) / np.timedelta64(1, "s"), "s", certain=True)
    if values.dtype.kind in "OUS":
        return _read_text(table, name, values)
    times = values.astype(np.float64)
    if kind == "interval":  # each row's time since the row before
        if not (times[1:] > 0).all():
            return None
        times = np.append(0, times[1:].cumsum())
    if "date" in words and 2e4 < times[0] < 8e4:  # a spreadsheet counts days from 1900
        return Clock(name, (times * 86400).round(3), "s", certain=True)
    if kind in ("count", "index") and not (times % 1 > 0).any():
        return Clock(name, times, "steps")
    if name == "timestamp" and matching(table.file.names, *LEROBOT_STATES):
        return Clock(name, times, "s")
    # The name may give the unit, and so does the size of a time that counts from 1970.
    found = re.fullmatch(_KINDS.get(kind, ""), words)
    unit = (found and found.groupdict().get("unit")) or words.rpartition(" ")[2]
    since_1970 = (scale for scale in (1, 1e-3, 1e-6, 1e-9) if 1e9 < abs(times[0]) * scale < 4e9)
    scale = SECONDS.get(unit) or next(since_1970, None)
    return Clock(name, times * scale, "s") if scale else Clock(name, times, None)


def _read_text(table: Table, name: str, cells: np.ndarray) -> Clock | None:
    from dynuq.formats.steps.dates import seconds_of

    if not any(re.search(r"\d", str(cell)) for cell in cells[:100]):
        return None
    named = [each for each in table.file.names if re.fullmatch(_KINDS["date"], words_of(table, each))]
    days = [table.times(each) for each in named if each != name and _holds_dates(table, each)]
    times = seconds_of(name, cells, table.layout.date_order, days[0] if days else None)
    is_meant = table.layout.time or table.layout.date_order or clock_kind(table, name) == "time"
    if is_meant and np.isnan(times).mean() >= 0.5:
        raise InputError(
            f"the clock {name!r} holds {str(cells[np.isnan(times)][0])[:40]!r}, which is neither a "
            "number nor a date.\nWrite it as in 2024-03-01 12:00:00, or pass --time none."
        )
    return Clock(name, times, "s", certain=True)
