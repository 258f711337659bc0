"""Where a text log's columns are named, and where its numbers begin."""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

from dynuq.errors import InputError
from dynuq.formats.layout import Layout, matching, plain

HEADER_WITHIN = 100  # lines

_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d., ]*(e[-+]?\d+)?", re.IGNORECASE)


class NoTableError(InputError):
    """The text is no log, as a workbook's sheet of notes is not."""


class Start(NamedTuple):
    """The number of the header's line or, without one, of the first line of numbers."""

    line: int
    sep: str
    has_header: bool


def find_header(lines: list[str], layout: Layout, stem: str) -> Start:
    """The line and the separator under which most of the chosen columns are found.

    `stem` is the name that all columns of a file without a header go by.
    """
    wanted = [pattern for own in layout.chosen([]) for pattern in own]
    numeric = [_share_of_numbers(_cells(line, _separator(line, layout.sep))) for line in lines]

    def merit(choice: tuple[int, str]) -> tuple[int, int]:
        names = _cells(lines[choice[0]].removeprefix("# "), choice[1])
        named = numeric[choice[0]] < 1 and any(matching(each, names) for each in wanted if not each.isdigit())
        labelled = (
            choice[0] == 0 and choice[1] == _separator(lines[0], layout.sep) and _are_labels(names, wanted)
        )
        if numeric[choice[0]] > 0.5 and not (named or labelled):
            return 0, 0
        found = sum(bool(matching(pattern, names)) for pattern in wanted)
        return found * (len(names) > 1 or choice[0] == 0), len(names) * (choice[0] == 0 or found > 0)

    choices = [(line, sep) for line in range(len(lines)) for sep in layout.sep or ",;\t"]
    best = max(choices, key=merit, default=(0, ","))
    found, width = merit(best) if choices else (0, 0)
    # A line with a few bad cells is no title, or they would go unreported.
    starts = (
        Start(k, _separator(line, layout.sep), False) for k, line in enumerate(lines) if numeric[k] > 0.5
    )
    numbers = next(starts, None)
    if not found and numbers and (plain(stem) in wanted or all(map(str.isdigit, wanted))):
        return numbers
    if not found and numbers and not "".join(lines[: numbers.line]).strip():
        raise NoTableError(
            "it has no header.\nChoose its columns by number, from 0, such as --obs 1,2 --actions 3."
        )
    if width < 2 and found != 1:
        raise NoTableError(
            f"no header in its first {HEADER_WITHIN} lines names the columns of --obs and --actions.\n"
            "Check those, --sep and --encoding."
        )
    return Start(*best, has_header=True)


def holds_units(row: Sequence[str]) -> bool:
    """Whether a row under a header holds no number, but for the 1 of a column without a unit."""
    texts = [cell.strip() for cell in row if cell.strip() not in ("", "1")]
    return bool(texts) and not any(_NUMBER.fullmatch(text) for text in texts)


def _cells(line: str, sep: str) -> list[str]:
    return next(csv.reader([line], delimiter=sep, skipinitialspace=True), [])


def _share_of_numbers(cells: Sequence[str]) -> float:
    filled = [cell.strip() for cell in cells if cell.strip()]
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in filled) / max(len(filled), 1)


def _are_labels(cells: Sequence[str], wanted: Sequence[str]) -> bool:
    """Whether a first line of numbers is a header: 0, 1, 2 and so on, or names that no column's number is."""
    names = [name.strip() for name in cells if name.strip()]
    digits = [name for name in names if name.isdigit()]
    counting = any(digits == [str(first + k) for k in range(len(digits))] for first in (0, 1))
    beyond = any(name in names and not (name.isdigit() and int(name) < len(names)) for name in wanted)
    return (counting and len(digits) >= max(len(names) - 1, 2)) or beyond


def _separator(line: str, given: str) -> str:
    """Of a line of numbers. Beside a semicolon or a tab, a comma is a decimal mark."""
    return given or next((sep for sep in ";\t, " if sep in line.strip()), ",")
