"""A column of dates, times of day or durations as seconds. One format holds for the whole column."""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

from dynuq.errors import InputError

_DAY = 86400.0
_THREE_NUMBERS = r"^(?:[^\W\d]+\.?,? )?(\d\d?)([./-])(\d\d?)[./-](\d{4}|\d\d)\b,?(.*)$"
_TIME_OF_DAY = r"^(\d+):(\d\d)(?::(\d\d))?(\.\d+)? ?([AP]M)?$"
_DURATION = r"\d+ days? .*|[\d.]+ ?(ns|us|ms|s|sec|min|h)"


def seconds_of(name: str, cells: np.ndarray, order: str, days: np.ndarray | None = None) -> np.ndarray:
    """[B], NaN where a cell does not fit the column's format.

    Args:
        order: Of day, month and year, such as "dmy". If it is empty, the column must show it.
        days: The cells of another column, with the date of each time of day.
    """
    text = pd.Series(cells.astype(str)).str.strip().str.replace(r"(?<=:\d\d),", ".", regex=True)
    sample = text.iloc[:: max(len(text) // 20, 1)].str.upper()
    if sample.str.fullmatch(_TIME_OF_DAY).mean() > 0.5:
        if days is None:
            return _times_of_day(text.str.upper())
        text = pd.Series(days.astype(str)).str.strip().str.removesuffix(" 00:00:00") + " " + text
    elif sample.str.fullmatch(_DURATION, case=False).mean() > 0.5:
        return pd.to_timedelta(text, errors="coerce").dt.total_seconds().to_numpy()
    readings = {key: _parsed(dates) for key, dates in _with_the_year_first(text, order)}
    fewest = min(np.isnan(times).sum() for times in readings.values())
    readings = {key: times for key, times in readings.items() if np.isnan(times).sum() == fewest}
    paces = {key: _pace(times) for key, times in readings.items()}
    best, *others = sorted(paces, key=lambda key: paces[key][0])
    rivals = [key for key in others if paces[key][0] == paces[best][0] and paces[key] != paces[best]]
    if rivals and not fewest:
        raise InputError(
            f"the dates in {name!r}, such as {text.iloc[-1]!r}, can be read in two ways.\n"
            f"Give the order of day, month and year as --date-order {best} or --date-order {rivals[0]}."
        )
    return readings[best]


def _times_of_day(text: pd.Series) -> np.ndarray:
    """12:30 has hours and minutes, and 12:30.5 has minutes and seconds. Midnight is no restart."""
    fields = text.str.extract(_TIME_OF_DAY)
    first, second, third, fraction = fields[[0, 1, 2, 3]].astype(float).to_numpy().T
    if np.isnan(third).all() and not np.isnan(fraction).all():
        period, times = 3600.0, 60 * first + second
    else:
        hours = np.where(fields[4].isna(), first, first % 12 + 12 * (fields[4] == "PM").to_numpy(bool))
        period, times = _DAY, 3600 * hours + 60 * second + np.nan_to_num(third)
    steps = np.diff(times := times + np.nan_to_num(fraction))
    usual = np.median(steps[steps > 0]) if (steps > 0).any() else 0.0
    wraps = (steps < 0) & (np.abs(steps + period - usual) < usual)
    return times + period * np.append(0, wraps.cumsum())


def _with_the_year_first(text: pd.Series, order: str) -> Iterator[tuple[str, pd.Series]]:
    """The column under each order that its dates may have."""
    fields = text.str.extract(_THREE_NUMBERS) if text[:100].str.match(_THREE_NUMBERS).any() else None
    if fields is None:
        yield "", text
        return
    could_be_ymd = (fields[3].dropna().str.len() == 2).all() and not (fields[1] == ".").any()
    for key in [order] if order else ["dmy", "mdy", "ymd"] if could_be_ymd else ["dmy", "mdy"]:
        year, month, day = (fields[[0, 2, 3][key.index(part)]].str.zfill(2) for part in "ymd")
        year = year.where(year.str.len() == 4, np.where(year.fillna("") < "70", "20", "19") + year)
        yield key, (year + "-" + month + "-" + day + fields[4]).where(month.astype(float) <= 12)


def _parsed(text: pd.Series) -> np.ndarray:
    """Day and month cannot be confused here: the year comes first, or the month has a name."""
    dates = pd.to_datetime(text, errors="coerce", utc=True, format="ISO8601")
    others = dates.isna() & text.str.contains(r"^\d{4}\D\d|[^\W\d]{3}.*\d{4}|\d-[^\W\d]{3}-\d", na=False)
    seconds = _since_1970(dates)
    with warnings.catch_warnings(action="ignore"):  # of time zones that it does not know
        rest = pd.to_datetime(text[others], errors="coerce", utc=True, format="mixed", dayfirst=False)
    seconds[others.to_numpy(bool)] = _since_1970(rest)
    return seconds


def _since_1970(dates: pd.Series) -> np.ndarray:
    return np.array((dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds(), dtype=np.float64)


def _pace(times: np.ndarray) -> tuple[int, float]:
    """How many steps are far from the usual one, and that step."""
    steps = np.diff(np.unique(times[np.isfinite(times)]))
    if not len(steps):
        return 0, 0.0
    usual = float(np.quantile(steps, 0.5, method="lower"))
    return int((np.abs(steps - usual) > usual / 2).sum()), round(usual, 4)
