"""A CSV log or a workbook as tables. Rows are numbered as a spreadsheet shows them."""

import csv
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from dynuq._support.files import reading
from dynuq._support.memory import check_fits
from dynuq.errors import InputError
from dynuq.formats.header import HEADER_WITHIN, NoHeaderError, find_header, rows_of_units
from dynuq.formats.layout import Layout, matching, patterns

_BYTES_A_BYTE = 12  # memory for each byte of the file, since each cell is a Python string for a while
_FLAGS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_MAYBE_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"


class CsvTable:
    """A `ColumnReader`. Without a header, columns go by their numbers, and all together by `whole`."""

    episodes: np.ndarray | None = None

    def __init__(self, names: list[str], cells: pd.DataFrame, decimal: str, whole: str | None) -> None:
        self._own_names, self._cells, self._decimal = names, cells, decimal
        self.names = [*names, whole] if whole and whole not in names else names

    def numbers(self, name: str, used: np.ndarray | None = None) -> np.ndarray:
        if name not in self._own_names:
            return np.hstack([self.numbers(each, used) for each in self._own_names if each])
        text = self._text(name)
        return self._parse(name, text if used is None else text.where(used, "0"))[:, None]

    def flags(self, name: str) -> np.ndarray:
        text = self._text(name)
        values = self._parse(name, text.str.lower().replace(_FLAGS))
        self._check(name, text, np.isin(values, (0, 1)), "is neither true nor false")
        return values == 1

    def labels(self, name: str) -> np.ndarray:
        text = self._text(name)
        self._check(name, text, (text != "").to_numpy(), "is empty")
        values = pd.to_numeric(text.str.replace(self._decimal, "."), errors="coerce")
        self._check(name, text, ~np.isinf(values.to_numpy(float)), "is not a finite number")
        return text.to_numpy() if values.isna().any() else values.to_numpy()

    def _text(self, name: str) -> pd.Series:
        if name not in self._own_names:
            raise InputError(f"{name!r} is the whole file. Name one of its columns by its number.")
        return self._cells[self.names.index(name)].str.strip()

    def _parse(self, name: str, text: pd.Series) -> np.ndarray:
        # With a decimal comma, a point groups thousands or is a mistake. Swapping the two refuses it.
        plain = text.str.translate(str.maketrans(f"{self._decimal}.−", f".{self._decimal}-"))
        finite = np.isfinite(pd.to_numeric(plain, errors="coerce").to_numpy(float))
        self._check(name, text, finite, "is not a finite number")
        return plain.to_numpy(object).astype(np.float64)  # unlike to_numeric, exact to the last bit

    def _check(self, name: str, text: pd.Series, sound: np.ndarray, problem: str) -> None:
        if not sound.all():
            row, cell = next(iter(text[~sound].items()))
            fix = f"Repair such cells ({(~sound).sum()} in this column), or split the log there."
            if ("," if self._decimal == "." else ".") in cell:
                fix = "Write numbers without thousands separators, and name the decimal mark with --decimal."
            what = f"{cell[:40]!r} {problem}" if cell else "the cell is empty"
            raise InputError(f"row {row}, column {name!r}: {what}.\n{fix}")


@contextmanager
def open_csv(path: Path, layout: Layout) -> Iterator[list[CsvTable]]:
    with reading(path, "CSV", (csv.Error, pd.errors.EmptyDataError)):
        _check_readable(path, layout, "a CSV log")
        encoding = "utf-8-sig" if layout.encoding.lower() in ("utf-8", "utf8") else layout.encoding
        try:
            with path.open(encoding=encoding) as file:
                table = _read(file, layout, path.stem)
        except UnicodeError:
            raise InputError(
                f"it is not {layout.encoding} text.\nName its encoding, such as --encoding cp1252 or utf-16."
            ) from None
        yield [table]


@contextmanager
def open_workbook(path: Path, layout: Layout) -> Iterator[list[CsvTable]]:
    """Each sheet that has chosen columns is read as its CSV export would be."""
    import openpyxl  # noqa: F401  # pandas would say that it is missing in words of its own

    with reading(path, "Excel", (zipfile.BadZipFile, zlib.error, KeyError, ValueError, OSError, SyntaxError)):
        _check_readable(path, layout, "a workbook")
        tables, errors = [], []
        for name, sheet in pd.read_excel(path, None, header=None, dtype=object, engine="openpyxl").items():
            text = sheet.to_csv(header=False, index=False, sep="\t")
            try:
                tables.append(_read(io.StringIO(text), replace(layout, sep="\t"), str(name)))
            except NoHeaderError as error:
                errors.append(error)
        if not tables:
            raise errors[0]
        yield [table for table in tables if any(layout.first_columns(table.names))] or tables[:1]


def _check_readable(path: Path, layout: Layout, kind: str) -> None:
    if not (patterns(layout.obs) and patterns(layout.actions)):
        raise InputError(
            f"{kind} does not say what its columns are.\n"
            f"Make a dataset of it: dynuq convert LOG{path.suffix} --obs COLS --actions COLS --out data.npz."
        )
    check_fits(_BYTES_A_BYTE * path.stat().st_size, "reading it", "Split it into several files.")


def _read(file: TextIO, layout: Layout, stem: str) -> CsvTable:
    above, sep, has_header = find_header(list(islice(file, HEADER_WITHIN)), layout, stem)
    file.seek(0)
    for _ in range(above):
        file.readline()
    # This engine tells a missing cell from an empty one, and does not cut a cell short at a NUL.
    options = {"engine": "python", "dtype": object, "keep_default_na": False, "skip_blank_lines": False}
    try:
        cells = pd.read_csv(file, sep=sep, header=None, skipinitialspace=True, **options)
    except pd.errors.ParserError as error:
        raise InputError(
            f"its rows do not fit its header, which is line 1 here: {error}.\nRepair it, or check --sep."
        ) from None
    cells.index += above + 1
    if has_header:
        names = [" ".join(name.split()) for name in cells.iloc[0].fillna("")]
        names[0] = names[0].removeprefix("# ")  # as NumPy's savetxt starts a header
        cells = cells.iloc[1:]
    else:
        names = [str(k) if cells[k].fillna("").str.strip().any() else "" for k in cells]
    blank = cells.index
    for column in cells:
        blank = blank[cells.loc[blank, column].fillna("").str.strip() == ""]
    cells = cells.drop(blank)
    cells = cells.iloc[rows_of_units(cells.iloc[:3].fillna("").to_numpy().tolist()) if has_header else 0 :]
    if cells.empty:
        raise InputError("it has a header and no rows. Export the log again.")
    last = max(index for index, name in enumerate(names) if name)
    for row in cells.index[cells[last].isna()][:1]:
        raise InputError(
            f"row {row} ends before column {names[last]!r}.\nThe file may be cut off. Remove that row."
        )
    cells = cells.fillna("")
    chosen = [
        names.index(name)
        for each in patterns(layout.obs) + patterns(layout.actions)
        for name in matching(each, names)
    ]
    decimal = layout.decimal or _decimal_mark(cells[chosen] if has_header else cells)
    return CsvTable(names, cells, decimal, whole=None if has_header else stem)


def _decimal_mark(cells: pd.DataFrame) -> str:
    """The mark is a comma only if some number proves it: 1,5 does, but 1,500 is ambiguous."""
    for _, column in cells.items():
        with_comma = column[column.str.contains(",", regex=False)].str.strip()
        if not with_comma.str.fullmatch(_MAYBE_THOUSANDS).all():
            points = any(other.str.contains(".", regex=False).any() for _, other in cells.items())
            return "." if points else ","
    return "."
