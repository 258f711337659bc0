"""Where a text log's columns are named, and where its numbers begin."""

import csv
import re
from collections.abc import Sequence

from dynuq.errors import InputError
from dynuq.formats.columns.layout import Layout, matching, plain

HEADER_WITHIN = 100  # lines

_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d., ]*(e[-+]?\d+)?", re.IGNORECASE)


class NoTableError(InputError):
    """The text is no log, as a workbook's sheet of notes is not."""


def find_header(lines: list[str], layout: Layout, stem: str) -> tuple[int, str, bool]:
    """The table's first line, its separator, and whether that line is a header.

    A header is the line that has most of the chosen columns. `stem` is the name that all columns go by
    where there is none.
    """
    wanted = layout.input_patterns()
    numeric = [_share_of_numbers(_cells(line, _separator(line, layout.sep))) for line in lines]

    def merit(line: int, sep: str) -> tuple[int, int]:
        """How many of the patterns that line has as a header, and how many names."""
        names = _cells(lines[line].removeprefix("# "), sep)
        found = [pattern for pattern in wanted if matching(names, pattern)]
        named = numeric[line] < 1 and not all(map(str.isdigit, found))
        labelled = line == 0 and sep == _separator(lines[0], layout.sep) and _are_labels(names, wanted)
        if (numeric[line] > 0.5 and not (named or labelled)) or (line and not found):
            return 0, 0
        return 0 if line and len(names) == 1 else len(found), len(names)

    merits = {(line, sep): merit(line, sep) for line in range(len(lines)) for sep in layout.sep or ",;\t"}
    best, (found, width) = max(merits.items(), key=lambda item: item[1], default=((0, ","), (0, 0)))
    # A line with a few bad cells is no title, or they would go unreported.
    numbers = next((line for line, share in enumerate(numeric) if share > 0.5), None)
    if not found and numbers is not None:
        if plain(stem) in wanted or all(map(str.isdigit, wanted)):
            return numbers, _separator(lines[numbers], layout.sep), False
        if not "".join(lines[:numbers]).strip():
            raise NoTableError(
                "it has no header.\nChoose its columns by number, from 0: --obs 1,2 --actions 3."
            )
    if width < 2 and found != 1:
        raise NoTableError(
            f"no header in its first {HEADER_WITHIN} lines names the columns of --obs and --actions.\n"
            "Check those, --sep and --encoding."
        )
    return *best, True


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
