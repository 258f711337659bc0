"""A CSV log or a workbook as named columns. Rows are numbered as a spreadsheet shows them."""

import csv
import io
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np

from dynuq._support.files import reading
from dynuq._support.memory import check_fits
from dynuq.errors import InputError
from dynuq.formats.columns.file import Column, File
from dynuq.formats.columns.layout import Layout, matching
from dynuq.formats.files.cells import Text, gather, having, parse, rows_of_statistics
from dynuq.formats.files.header import HEADER_WITHIN, NoTableError, find_header

_BYTES_A_BYTE, _BYTES_A_CELL = 2, 50  # of memory: the text, and its numbers in the arrays made of them
_BYTES_A_BYTE_OF_XML = 6
_MAYBE_THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"
_MOST_ROWS_OF_A_NOTE = 20
_SPLIT = "Split it into several files."


def read_csv(path: Path, layout: Layout) -> list[File]:
    with reading(path, "CSV", (csv.Error,)):
        encoding = "utf-8-sig" if layout.encoding.lower() in ("utf-8", "utf8") else layout.encoding
        try:
            with path.open(encoding=encoding) as text:
                return [_read(path, text, layout, path.stem, path.stat().st_size)]
        except UnicodeError:
            raise InputError(
                f"it is not {layout.encoding} text.\nName its encoding, such as --encoding cp1252 or utf-16."
            ) from None


def read_workbook(path: Path, layout: Layout) -> list[File]:
    """Each sheet that has chosen columns is read as its CSV export would be."""
    import openpyxl  # noqa: F401  # pandas would say that it is missing in words of its own
    import pandas as pd

    with reading(path, "Excel", (zipfile.BadZipFile, zlib.error, KeyError, ValueError, OSError, SyntaxError)):
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(entry.file_size for entry in archive.infolist())
        check_fits(_BYTES_A_BYTE_OF_XML * unpacked, "reading it", _SPLIT)
        sheets, errors = [], []
        for name, sheet in pd.read_excel(path, None, header=None, dtype=object, engine="openpyxl").items():
            text = sheet.to_csv(header=False, index=False, sep="\t")
            try:
                sheets.append(_read(path, io.StringIO(text), replace(layout, sep="\t"), str(name), len(text)))
            except NoTableError as error:
                errors.append(error)
        if not sheets:
            raise errors[0]
    return [sheet for sheet in sheets if _is_a_log(sheet, layout)] or sheets[:1]


def _is_a_log(sheet: File, layout: Layout) -> bool:
    """A short sheet that names only some of the columns is a note about them, such as a list of gains."""
    found = [matching(sheet.names, pattern) for pattern in layout.input_patterns(sheet.names)]
    return all(found) or any(len(sheet.columns[own[0]].load()) > _MOST_ROWS_OF_A_NOTE for own in found if own)


def _read(path: Path, file: TextIO, layout: Layout, stem: str, size: int) -> File:
    """Without a header, columns go by their numbers, and all together by the `stem`."""
    lines = list(islice(file, HEADER_WITHIN))
    above, sep, has_header = find_header(lines, layout, stem)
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
    chosen = matching(names, *layout.input_patterns(names)) if has_header else [*filter(None, names)]
    texts = [cells.columns[names.index(name)] for name in chosen]
    fractions = any(having(text, "[.,]").any() for text in texts)
    decimal = layout.decimal or _decimal_mark(texts if fractions else cells.columns)
    if count := rows_of_statistics(texts, decimal):
        cells = cells.only(cells.rows < cells.rows[-count])

    columns: dict[str, Column] = {}
    for name, text in zip(names, cells.columns, strict=True):
        while name in columns:  # the two still match the same patterns, and are refused if one does
            name += " "
        columns[name] = _column([text], decimal, cells.rows)
    if not has_header:
        columns.setdefault(stem, _column([cells.columns[int(name)] for name in chosen], decimal, cells.rows))
    return File([path], columns, sections=cells.sections if cells.sections[0] != cells.sections[-1] else None)


def _column(texts: list[Text], decimal: str, lines: np.ndarray) -> Column:
    def numbers(text: Text) -> np.ndarray:
        values = parse(text, decimal)
        if np.isnan(values).any():
            values[having(text, "^(true|yes)$")] = 1
            values[having(text, "^(false|no)$")] = 0
        return values

    def each(convert: Callable[[Text], np.ndarray]) -> np.ndarray:
        return convert(texts[0]) if len(texts) == 1 else np.column_stack([*map(convert, texts)])

    is_text = len(texts) == 1 and bool(np.isnan(numbers(texts[0][:1])).all())
    return Column(cache(partial(each, numbers)), is_text, partial(each, _as_strings), lines)


def _as_strings(text: Text) -> np.ndarray:
    return text.fill_null("").to_numpy()


def _decimal_mark(columns: list[Text]) -> str:
    """The mark is a comma only if some number proves it: 1,5 does, but 1,500 is ambiguous."""
    proven = any(
        (having(column, r"^[-+−]?\d*,\d+(e[-+]?\d+)?$") & ~having(column, _MAYBE_THOUSANDS)).any()
        for column in columns
    )
    return "," if proven and not any(having(column, r"^[^.]*\.[^.]*$").any() for column in columns) else "."
