"""A text log's cells, held compactly, without the rows that are not data."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dynuq.errors import InputError
from dynuq.formats.files.header import holds_units

Text = Any  # a column, as a ChunkedArray of strings

_AT_ONCE = 10_000  # cells that are Python strings at one time
_FOOTER, _UNITS = 12, 3  # rows at most, under the data and under a header
_NUMBER = r"^-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_STARTS_AS_A_NUMBER = r"^[-+−.,]*\d"
_SUMMARY = (
    r"^((grand |sub)?totals?|sum|summary|mean|average|avg|median|min|minimum|max|maximum|std|st\.? ?dev|"
    r"count|\w*summe|gesamt\w*|mittelwert)\b[^\d]{0,20}$"
)


class Cells(NamedTuple):
    """A cell is null if its row ends before it.

    Attributes:
        rows: [B], each row's number as a spreadsheet shows it.
        sections: [B], how often the header has come again before each row.
    """

    columns: list[Text]
    rows: np.ndarray
    sections: np.ndarray

    def only(self, kept: np.ndarray) -> "Cells":
        if kept.all():
            return self
        return Cells([column.filter(kept) for column in self.columns], self.rows[kept], self.sections[kept])


def gather(records: Iterable[Sequence[str]], first_row: int, width: int, header: Sequence[str]) -> Cells:
    """Leaves out empty rows, comments, the `header` where it comes again, and the units under each header."""
    numbered, names = enumerate(records, first_row), _tidied(header)
    chunks: list[list[Any]] = [[] for _ in range(width)]
    places = [np.zeros((0, 2), dtype=np.int32)]
    section = usual = 0
    under_header = _UNITS if header else 0
    while batch := list(islice(numbered, _AT_ONCE // width + 1)):
        kept, numbers = [], []
        for number, record in batch:
            start = next(filter(None, map(str.strip, record)), "")
            if not start:
                continue
            if header and not start[0].isdigit() and _tidied(record) == names:
                section, under_header = section + 1, _UNITS
            elif under_header and holds_units(record):
                under_header -= 1
            elif not _is_comment(record):
                under_header = 0
                # Every row may end in a separator. If only some do, they have a cell too many.
                usual = usual or max(len(record), width)
                if any(map(str.strip, record[width:])) or max(len(record), width) != usual:
                    raise InputError(
                        f"its rows do not fit its header: row {number} has {len(record)} cells, and not "
                        f"{width if len(record) > width else usual}.\nRepair it, or check --sep."
                    )
                kept.append(record if len(record) == width else [*record, *[None] * width][:width])
                numbers.append((number, section))
        places.append(np.array(numbers, dtype=np.int32).reshape(-1, 2))
        for chunk, cells in zip(chunks, zip(*kept, strict=True), strict=False):
            chunk.append(pc.utf8_trim_whitespace(pa.array(cells, pa.string())))
    rows, sections = np.concatenate(places).T
    return _without_summaries(Cells([pa.chunked_array(own, pa.string()) for own in chunks], rows, sections))


def parse(column: Text, decimal: str) -> np.ndarray:
    """[B], exact to the last bit, and NaN where a cell is no number."""
    parts = [np.zeros(0)]
    for text in column.chunks:
        if decimal == ",":  # a point then groups thousands or is a mistake, and is refused
            text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
        text = pc.replace_substring_regex(pc.replace_substring(text, "−", "-"), r"^\+([\d.])", r"\1")
        numbers = pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None).cast(pa.float64())
        parts.append(numbers.to_numpy(zero_copy_only=False))
    return np.concatenate(parts)


def having(column: Text, pattern: str) -> np.ndarray:
    """[B]: whether each cell holds a match of the regular expression, in any letter case."""
    return pc.match_substring_regex(column, pattern, ignore_case=True).fill_null(False).to_numpy()


def rows_of_statistics(columns: Sequence[Text], decimal: str) -> int:
    """How many rows at the end have no label, and hold each column's sum, mean or the like."""
    if not columns or len(columns[0]) < 2 * _FOOTER:
        return 0
    # For each number of such rows, the statistics that each of them could be.
    possible = {count: np.ones((count, 8), dtype=bool) for count in range(1, 7)}
    varying = False
    for column in columns:
        values = parse(column, decimal)
        for count in [*possible]:
            rest, last = values[:-count], values[-count:, None]
            if (spread := rest.std()) > 0:
                varying = True
                sums = (rest.sum(), rest.mean(), spread, rest.std(ddof=1))
                others = (rest.min(), rest.max(), np.median(rest), len(rest))
                possible[count] &= np.abs(last - [*sums, *others]) < 1e-3 * spread
            if not (spread >= 0 and possible[count].any(1).all()):
                del possible[count]
        if not possible:
            return 0
    # The least or the greatest value may be the last by chance, and so may the mean of a system at rest.
    telling = [count for count, own in possible.items() if own[:, :4].any() or own[:, 4:6].any(0).all()]
    moves = any(column[-1] != column[-2] for column in columns)
    return max(telling, default=0) if varying and moves else 0


def _tidied(record: Sequence[str]) -> list[str]:
    return [" ".join(cell.casefold().strip("\ufeff# ").split()) for cell in record if cell.strip()]


def _is_comment(record: Sequence[str]) -> bool:
    """Excel's #N/A and #DIV/0! are bad cells, and #3 may be a label."""
    return record[0].startswith(("#", "//")) and not re.match(r"#([A-Z/0]+[!?]?|\d+)$", record[0])


def _without_summaries(cells: Cells) -> Cells:
    """A summary has a word such as Total where the other rows have numbers, or stands in the footer."""
    if not len(cells.rows):
        return cells
    summary, footer = np.zeros((2, len(cells.rows)), dtype=bool)
    with_number = np.zeros_like(summary)
    for index, column in enumerate(cells.columns):
        numbers = having(column, _STARTS_AS_A_NUMBER)
        with_number |= numbers
        if numbers.all():
            continue
        words = having(column, _SUMMARY + r"|^(25|50|75)%$")
        if (numbers | words).all() and (numbers & ~words).mean() > 0.5:
            summary |= words
        if not words[:-_FOOTER].any() and len(pc.unique(column.filter(words))) == words.sum():
            footer |= words
        leading = numbers[: max(numbers.sum(), len(numbers) - _FOOTER)]
        if index == 0 and numbers.mean() > 0.5 and leading.all():  # the first column labels the rows
            footer |= ~numbers
    footer = np.logical_and.accumulate((footer | summary | ~with_number)[::-1])[::-1]
    return cells.only(~(summary | footer))
