"""A CSV log or a workbook as tables. Rows are numbered as a spreadsheet shows them."""

import csv
import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from types import MappingProxyType
from typing import TextIO

import numpy as np

from dynuq._support.files import reading
from dynuq._support.memory import check_fits
from dynuq.errors import InputError
from dynuq.formats.files.cells import Cells, Column, gather, having, parse, rows_of_statistics
from dynuq.formats.files.header import HEADER_WITHIN, NoTableError, find_header
from dynuq.formats.layout import Layout, all_matching, matching, patterns

_BYTES_A_BYTE, _BYTES_A_CELL = 2, 50  # of memory: the text, and its numbers in the arrays made of them
_BYTES_A_BYTE_OF_XML = 6
_TRUE, _FALSE = "^(true|yes)$", "^(false|no)$"
_MAYBE_THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"
_MOST_ROWS_OF_A_NOTE = 20
_SPLIT = "Split it into several files."


class CsvTable:
    """A `ColumnReader`. Without a header, columns go by their numbers, and all together by `whole`."""

    episodes: np.ndarray | None = None
    scalars: Mapping[str, float] = MappingProxyType({})

    def __init__(self, names: list[str], cells: Cells, decimal: str, whole: str | None) -> None:
        self._own_names, self._cells, self._decimal = names, cells, decimal
        self.names = [*names, whole] if whole and whole not in names else names
        self.sections = cells.sections if cells.sections[0] != cells.sections[-1] else None

    def __len__(self) -> int:
        return len(self._cells.rows)

    def numbers(self, name: str, used: np.ndarray | None = None) -> np.ndarray:
        if name not in self._own_names:
            return np.hstack([self.numbers(each, used) for each in self._own_names if each])
        values = self._parse(name)
        self._check(name, np.isfinite(values), used, "is not a finite number")
        return np.nan_to_num(values, copy=False, posinf=0, neginf=0)[:, None]

    def flags(self, name: str, used: np.ndarray | None = None) -> np.ndarray:
        values = self._parse(name)
        self._check(name, np.isin(values, (0, 1)), used, "is neither true nor false")
        return values == 1

    def labels(self, name: str, used: np.ndarray | None = None) -> np.ndarray:
        self._check(name, having(self._text(name), "."), used, "is empty")
        values = self._parse(name)
        exact = (np.abs(values if used is None else values[used]) < 2**53).all()
        return values if exact else self._text(name).fill_null("").to_numpy()

    def unchecked(self, name: str) -> np.ndarray:
        if name not in self._own_names:
            return np.column_stack([self._parse(each) for each in self._own_names if each])
        values = self._parse(name)
        mostly_numbers = 2 * np.isfinite(values).sum() >= having(self._text(name), r"[^\s]").sum()
        return values if mostly_numbers else self._text(name).fill_null("").to_numpy()

    def first_cell(self, name: str) -> object:
        return self._text(name)[0].as_py() if name in self._own_names else None

    def place(self, row: int) -> str:
        return f"row {self._cells.rows[row]}"

    def _text(self, name: str) -> Column:
        if name not in self._own_names:
            raise InputError(f"{name!r} is the whole file. Name one of its columns by its number.")
        return self._cells.columns[self.names.index(name)]

    def _parse(self, name: str) -> np.ndarray:
        values = parse(text := self._text(name), self._decimal)
        if np.isnan(values).any():
            values[having(text, _TRUE)], values[having(text, _FALSE)] = 1, 0
        return values

    def _check(self, name: str, sound: np.ndarray, used: np.ndarray | None, problem: str) -> None:
        bad = ~sound if used is None else ~sound & used
        if bad.any():
            cell = self._text(name)[row := int(bad.argmax())].as_py() or ""
            fix = f"Repair such cells ({bad.sum()} in this column), or split the log there."
            if ("," if self._decimal == "." else ".") in cell:
                fix = "Write numbers without thousands separators, and name the decimal mark with --decimal."
            what = f"{cell[:40]!r} {problem}" if cell else "the cell is empty"
            raise InputError(f"{self.place(row)}, column {name!r}: {what}.\n{fix}")


@contextmanager
def open_csv(path: Path, layout: Layout) -> Iterator[list[CsvTable]]:
    with reading(path, "CSV", (csv.Error,)):
        _check_columns_are_named(path, layout, "a CSV log")
        encoding = "utf-8-sig" if layout.encoding.lower() in ("utf-8", "utf8") else layout.encoding
        try:
            with path.open(encoding=encoding) as file:
                table = _read(file, layout, path.stem, path.stat().st_size)
        except UnicodeError:
            raise InputError(
                f"it is not {layout.encoding} text.\nName its encoding, such as --encoding cp1252 or utf-16."
            ) from None
        yield [table]


@contextmanager
def open_workbook(path: Path, layout: Layout) -> Iterator[list[CsvTable]]:
    """Each sheet that has chosen columns is read as its CSV export would be."""
    import openpyxl  # noqa: F401  # pandas would say that it is missing in words of its own
    import pandas as pd

    with reading(path, "Excel", (zipfile.BadZipFile, zlib.error, KeyError, ValueError, OSError, SyntaxError)):
        _check_columns_are_named(path, layout, "a workbook")
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(entry.file_size for entry in archive.infolist())
        check_fits(_BYTES_A_BYTE_OF_XML * unpacked, "reading it", _SPLIT)
        tables, errors = [], []
        for name, sheet in pd.read_excel(path, None, header=None, dtype=object, engine="openpyxl").items():
            text = sheet.to_csv(header=False, index=False, sep="\t")
            try:
                tables.append(_read(io.StringIO(text), replace(layout, sep="\t"), str(name), len(text)))
            except NoTableError as error:
                errors.append(error)
        if not tables:
            raise errors[0]
        yield [table for table in tables if _is_a_log(table, layout)] or tables[:1]


def _is_a_log(table: CsvTable, layout: Layout) -> bool:
    """A short sheet that names only some of the columns is a note about them, such as a list of gains."""
    found = [matching(pattern, table.names) for pattern in chain(*layout.chosen(table.names))]
    return all(found) or (any(found) and len(table) > _MOST_ROWS_OF_A_NOTE)


def _check_columns_are_named(path: Path, layout: Layout, kind: str) -> None:
    if not patterns(layout.obs):
        raise InputError(
            f"{kind} does not say what its columns are.\n"
            f"Make a dataset of it: dynuq convert LOG{path.suffix} --obs COLS --actions COLS --out data.npz."
        )


def _read(file: TextIO, layout: Layout, stem: str, size: int) -> CsvTable:
    above, sep, has_header = find_header(lines := list(islice(file, HEADER_WITHIN)), layout, stem)
    lines = lines[above:]
    cells_a_byte = sum(line.count(sep) + 1 for line in lines[-10:]) / sum(map(len, lines[-10:]))
    check_fits(size * (_BYTES_A_BYTE + _BYTES_A_CELL * cells_a_byte), "reading it", _SPLIT)

    records = csv.reader(chain(lines, file), delimiter=sep, skipinitialspace=True, strict=True)
    first = next(records)
    if has_header:
        cells = gather(records, above + 2, len(first), first)
        names = [" ".join(name.split()) for name in first]
        names[0] = names[0].removeprefix("# ")  # as NumPy's savetxt starts a header
    else:
        cells = gather(chain([first], records), above + 1, len(first), ())
        names = [str(k) if having(column, ".").any() else "" for k, column in enumerate(cells.columns)]
    if not (len(cells.rows) and any(names)):
        raise NoTableError("it has a header and no rows of numbers. Export the log again.")
    last = max(index for index, name in enumerate(names) if name)
    if (short := cells.columns[last].is_null().to_numpy()).any():
        raise InputError(
            f"row {cells.rows[short.argmax()]} ends before column {names[last]!r}.\n"
            "The file may be cut off. Remove that row."
        )
    chosen = all_matching(chain(*layout.chosen(names)), names) if has_header else [*filter(None, names)]
    columns = [cells.columns[names.index(name)] for name in chosen]
    fractions = any(having(column, "[.,]").any() for column in columns)
    decimal = layout.decimal or _decimal_mark(columns if fractions else cells.columns)
    if count := rows_of_statistics(columns, decimal):
        cells = cells.only(cells.rows < cells.rows[-count])
    return CsvTable(names, cells, decimal, whole=None if has_header else stem)


def _decimal_mark(columns: list[Column]) -> str:
    """The mark is a comma only if some number proves it: 1,5 does, but 1,500 is ambiguous."""
    proven = any(
        (having(column, r"^[-+−]?\d*,\d+(e[-+]?\d+)?$") & ~having(column, _MAYBE_THOUSANDS)).any()
        for column in columns
    )
    return "," if proven and not any(having(column, r"^[^.]*\.[^.]*$").any() for column in columns) else "."
